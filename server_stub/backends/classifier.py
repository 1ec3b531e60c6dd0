from collections.abc import Sequence

from edge_agent.errors import SampleError
from edge_agent.formats.wire import Info, Reply
from edge_agent.model.classifier import Classifier, load_classifier
from server_stub.backends.base import (
    Backend,
    Query,
    each,
    in_order,
    threads_per_worker,
    usable_cores,
)
from server_stub.backends.scores import Scorer
from server_stub.config import ServerSettings


def load_tflite(settings: ServerSettings) -> Backend:
    classifier = load_classifier(settings, threads=threads_per_worker(settings))
    return ClassifierBackend(classifier, settings)


class ClassifierBackend(Backend):
    """A model under the agent's own preprocessing and label code. TFLite and ONNX both end here."""

    def __init__(self, classifier: Classifier, settings: ServerSettings) -> None:
        self.classifier = classifier
        self._scorer = Scorer(classifier.labels, settings.score_tail)
        self.workers = settings.workers or usable_cores()
        self.description = f"answering with {classifier.describe()}"
        fit, features = classifier.fit, classifier.features
        self.info = Info(
            labels=list(classifier.labels),
            input_size=fit.size if fit else None,
            squash=bool(fit and fit.mode == "squash"),
            features=list(features) if features else None,
        )

    def answer(self, queries: Sequence[Query]) -> Sequence[Reply | SampleError]:
        return each(self._classify, queries)

    def _classify(self, query: Query) -> Reply:
        if isinstance(query.payload, bytes):
            probabilities = self.classifier.classify_picture(query.payload)
        else:
            values = in_order(query.payload, self.classifier.features or ())
            probabilities = self.classifier.classify_row(values)
        return self._scorer.reply(probabilities, query.score_tail)
