"""The local model at work: a sample in, its reading out. Any thread may call it."""

from typing import cast

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from edge_agent.config import Settings
from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.escaping import first_few
from edge_agent.learning.metric import Features
from edge_agent.learning.student import Question, Student
from edge_agent.link.pricing import Pricing
from edge_agent.model.classes import ChosenClasses
from edge_agent.model.classifier import load_classifier
from edge_agent.model.features import row_features
from edge_agent.model.outputs import Probabilities
from edge_agent.model.task import Task, is_binary
from edge_agent.records import Reading, Row, Sample, Verdict


class Observation(Struct, frozen=True, gc=False):
    """A sample after the local model. Without a reading, the sample holds an error."""

    sample: Sample
    reading: Reading | None = None
    probabilities: Probabilities | None = None
    features: Features | None = None
    """What the learner takes. A row's features are made later, for many rows at once."""
    question: Question | None = None
    """What the learner needs in order to learn from this sample's answer."""
    corrected: Verdict | None = None
    """A person's answer, where one was given for this very sample."""


class LocalModel:
    """Loads the model, and settles the task, the prices and the learner that fit it."""

    def __init__(self, settings: Settings) -> None:
        learns = settings.learns
        classifier = load_classifier(settings, region=settings.region, features=learns)
        self.classifier, self._squashes = classifier, settings.resize == "squash"
        labels, ids = classifier.labels, classifier.class_ids
        chosen = self._chosen = (
            ChosenClasses(settings.classes, labels, ids) if settings.classes else None
        )
        if chosen and chosen.new and not learns:
            raise ConfigError(
                f"the model lacks {first_few(chosen.new)}, so it has to learn: remove --no-learn"
            )
        if chosen:
            labels, ids = chosen.labels, ()
        self.pricing = Pricing(settings, is_binary(labels, settings.positive))
        costs = self.pricing.costs
        positive, label_map = settings.positive, settings.label_map
        self.task = Task(
            labels, positive, label_map, costs, ids, learning=learns, own_classes=bool(chosen)
        )
        self.student = None
        if learns:
            sizes, rows = classifier.view_sizes(), bool(classifier.features)
            self.student = Student(self.task, sizes, rows=rows, own_classes=bool(chosen))

    def read(self, sample: Sample) -> Observation:
        """One sample through the model and the learner."""
        return self.revise([self.observe(sample)])[0]

    def observe(self, sample: Sample) -> Observation:
        payload, features = sample.payload, None
        if payload is None:
            return Observation(sample)
        try:
            if isinstance(payload, Row):
                probabilities = finer = self.classifier.classify_row(payload.values)
            else:
                prepared = self.classifier.prepare(payload)
                if self.student:
                    probabilities, finer, features = self.classifier.examine_prepared(prepared)
                else:
                    probabilities = finer = self.classifier.classify_prepared(prepared)
                if self._squashes and prepared.mode == "RGB":
                    sample = replace(sample, squashed=prepared)
        except SampleError as error:
            return Observation(replace(sample, payload=None, error=str(error)))
        model_label = self.classifier.labels[probabilities.argmax()] if self.student else None
        if self._chosen:
            chosen = self._chosen.read(probabilities)
            finer = chosen if finer is probabilities else self._chosen.read(finer)
            probabilities = chosen
        reading = self.task.read(probabilities, model_label)
        return Observation(sample, reading, finer, features)

    def revise(self, observations: list[Observation]) -> list[Observation]:
        """The observations as the learner sees them now. Many at once take little longer."""
        read = [each for each in observations if each.reading] if self.student else []
        if not (self.student and read):
            return observations
        if self.classifier.features:
            features = row_features([cast(Row, each.sample.payload).values for each in read])
        else:
            features = np.array([each.features for each in read])
        readings = cast(list[Reading], [each.reading for each in read])
        probabilities = np.array([each.probabilities for each in read])
        revised = zip(read, self.student.revise(readings, probabilities, features), strict=True)
        known = self.student.corrected
        answered = (
            Observation(
                each.sample,
                reading,
                question=question,
                corrected=known.get(question.features.tobytes()) if known else None,
            )
            for each, (reading, question) in revised
        )
        return [next(answered) if each.reading else each for each in observations]
