"""A TensorFlow Lite model, of images or of rows, loaded exactly as the agent loads its own."""

from edge_agent.model.classifier import load_classifier
from server_stub.backends.base import Backend, threads_per_worker
from server_stub.backends.classifier import ClassifierBackend
from server_stub.config import ServerSettings


def load_tflite(settings: ServerSettings) -> Backend:
    classifier = load_classifier(settings, threads=threads_per_worker(settings))
    return ClassifierBackend(classifier, settings)
