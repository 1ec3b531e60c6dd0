"""Traces of the bundled models on their held-out samples, for `reproduce.py`."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_agent.config import ModelSettings
from edge_agent.formats.tables import load_table
from edge_agent.lab.trace import Trace
from edge_agent.model.bundled import MODELS
from edge_agent.model.classifier import load_classifier
from edge_agent.policy import to_level


def bundled_traces() -> dict[str, Trace]:
    with np.load(MODELS / "fashion-samples" / "samples.npz") as samples:
        images, labels = samples["images"], samples["labels"]
    model = load_classifier(ModelSettings(model="fashion-small"))
    upright, upside_down = (
        np.array([model.classify_picture(Image.fromarray(image)) for image in batch])
        for batch in (images, images[:, ::-1])
    )
    return {
        "coats": _binary(upright, labels),
        "breast cancer": _breast_cancer(),
        "coats upside down (out of distribution)": _binary(upside_down, labels),
        "coats, by top probability": _by_top_probability(upright, labels),
        "coats upside down, by top probability": _by_top_probability(upside_down, labels),
    }


def _breast_cancer() -> Trace:
    name = "breast-cancer-logistic"
    model = load_classifier(ModelSettings(model=name))
    probabilities, labels = [], []
    table = load_table(MODELS / name / "rows.csv", ["label", *(model.features or ())])
    label, *features = table.places
    for _, cells in table:
        probabilities.append(model.classify_row(table.numbers(cells, features)))
        labels.append(model.labels.index(cells[label]))
    return _binary(np.array(probabilities), np.array(labels))


def _levels(probabilities: NDArray[np.floating]) -> NDArray[np.uint8]:
    return np.array([to_level(value) for value in probabilities.tolist()], np.uint8)


def _binary(probabilities: NDArray[np.floating], labels: NDArray[np.integer]) -> Trace:
    return Trace(_levels(probabilities[:, 1]), labels.astype(float))


def _by_top_probability(probabilities: NDArray[np.floating], labels: NDArray[np.integer]) -> Trace:
    predicted = probabilities.argmax(axis=1)
    right = (predicted == labels).astype(float)
    return Trace(_levels(probabilities.max(axis=1)), right, predicted=predicted)
