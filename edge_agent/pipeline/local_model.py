"""The local model at work: a sample in, its reading out. Any thread may call it."""

from msgspec import Struct
from msgspec.structs import replace

from edge_agent.config import Settings
from edge_agent.errors import SampleError
from edge_agent.link.pricing import Pricing
from edge_agent.model.classifier import load_classifier
from edge_agent.model.task import Task, is_binary
from edge_agent.pipeline.gate import Scene
from edge_agent.records import Reading, Row, Sample


class Observation(Struct, frozen=True):
    """A sample after the local model. Without a reading, the sample holds an error."""

    sample: Sample
    reading: Reading | None = None
    scene: Scene | None = None
    """What the gate compares. Only a live frame has it."""


class LocalModel:
    """Loads the model, and settles the task and the prices that fit it."""

    def __init__(self, settings: Settings) -> None:
        self.classifier = load_classifier(settings, region=settings.region)
        self._squashes = settings.resize == "squash"
        labels, ids = self.classifier.labels, self.classifier.class_ids
        self.pricing = Pricing(settings, is_binary(labels, settings.positive))
        self.task = Task(labels, settings.positive, settings.label_map, self.pricing.costs, ids)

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
                    sample = replace(sample, squashed=prepared)
        except SampleError as error:
            return Observation(replace(sample, payload=None, error=str(error)))
        return Observation(sample, self.task.read(probabilities), scene)
