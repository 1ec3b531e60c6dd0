"""The local model at work: a sample in, its reading out. Any thread may call it."""

from typing import cast

from msgspec import Struct

from edge_agent.config import Settings
from edge_agent.errors import SampleError
from edge_agent.link.pricing import Pricing
from edge_agent.model.classifier import Region, load_classifier
from edge_agent.model.task import Reading, Task, is_binary
from edge_agent.records import Row, Sample
from edge_agent.repeat import Scene


class Observation(Struct, frozen=True):
    """A sample after the local model. Without a reading, the sample holds an error."""

    sample: Sample
    reading: Reading | None = None
    scene: Scene | None = None
    """Live frames only: what an unchanged scene is recognised by."""


class Observer:
    """Loads the model, and settles the task and the prices that fit it."""

    def __init__(self, settings: Settings) -> None:
        self.region = cast(Region, settings.region) or None
        self.classifier = load_classifier(settings, region=self.region)
        self._squashes = settings.resize == "squash"
        labels = self.classifier.labels
        self.pricing = Pricing(settings, is_binary(labels, settings.positive))
        self.task = Task(labels, settings.positive, settings.label_map, self.pricing.costs)

    def observe(self, sample: Sample, live: bool = False) -> Observation:
        payload, scene = sample.payload, None
        if payload is None:
            return Observation(sample)
        try:
            if isinstance(payload, Row):
                probabilities = self.classifier.classify_row(payload.values)
            else:
                prepared = self.classifier.prepare(payload)
                probabilities = self.classifier.classify_prepared(prepared)
                scene = Scene(prepared, probabilities) if live else None
                if self._squashes and prepared.mode == "RGB":
                    sample = Sample(sample.id, payload, squashed=prepared)
        except SampleError as error:
            return Observation(Sample(sample.id, error=str(error)))
        return Observation(sample, self.task.read(probabilities), scene)
