"""The files in models/, loaded as the agent loads them, do what their cards say."""

import csv
import re

import numpy as np
import pytest
from PIL import Image

from edge_agent.config import ModelSettings
from edge_agent.model.bundled import MODELS, bundled_models
from edge_agent.model.classifier import load_classifier

COST_FP, COST_FN, COST_OFFLOAD = 0.7, 1.0, 0.1


def load(name):
    return load_classifier(ModelSettings(model=name))


def card_accuracy(name):
    card = (MODELS / name / "README.md").read_text(encoding="utf-8")
    return float(re.search(r"\| Accuracy \| (0\.\d+)", card)[1])


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def samples():
    with np.load(MODELS / "fashion-samples" / "samples.npz", allow_pickle=False) as archive:
        return archive["images"], archive["labels"]


@pytest.fixture(scope="module")
def coat_scores(samples):
    pictures = [Image.fromarray(image) for image in samples[0]]
    scores = {}
    for name in ("fashion-small", "fashion-large"):
        model = load(name)
        assert model.labels == ("other", "coat")
        scores[name] = np.array([model.classify_picture(picture)[1] for picture in pictures])
    return scores


def test_everything_fits_in_twelve_megabytes():
    assert sum(path.stat().st_size for path in MODELS.glob("*/*")) < 12e6


@pytest.mark.parametrize("name", bundled_models())
def test_a_model_needs_no_options_and_is_the_file_on_its_card(name):
    assert "softmax" in load(name).describe()
    card = (MODELS / name / "README.md").read_text(encoding="utf-8")
    assert f"| Size | {bundled_models()[name].stat().st_size:,} bytes" in card


def test_the_samples_are_distinct_images_and_a_third_are_coats(samples):
    images, labels = samples
    assert (images.shape, images.dtype, labels.dtype) == ((3000, 28, 28), np.uint8, np.uint8)
    assert len({image.tobytes() for image in images}) == 3000
    assert np.bincount(labels).tolist() == [2000, 1000]


def test_the_demo_pair_has_the_accuracy_on_its_cards(samples, coat_scores):
    for name, scores in coat_scores.items():
        assert np.mean((scores > 0.5) == samples[1]) == pytest.approx(card_accuracy(name), abs=0.01)


def test_offloading_only_doubtful_samples_beats_both_extremes(samples, coat_scores):
    def error_costs(scores):
        says_coat = scores >= COST_FP / (COST_FP + COST_FN)
        return np.where(samples[1], COST_FN * ~says_coat, COST_FP * says_coat)

    small = coat_scores["fashion-small"]
    local, offloaded = error_costs(small), error_costs(coat_scores["fashion-large"]) + COST_OFFLOAD
    mixed = np.where((small > 0.2) & (small < 0.75), offloaded, local)
    assert mixed.mean() < 0.8 * min(local.mean(), offloaded.mean())
    assert len(np.unique(small)) > 128


def test_the_logistic_model_has_the_accuracy_on_its_card():
    name = "breast-cancer-logistic"
    model, rows = load(name), read_rows(MODELS / name / "rows.csv")
    scores = [model.classify_row([float(row[column]) for column in model.features]) for row in rows]
    answers = np.array(model.labels)[np.argmax(scores, axis=1)]
    accuracy = np.mean(answers == [row["label"] for row in rows])
    assert accuracy == pytest.approx(card_accuracy(name), abs=0.01)


def test_mobilenet_has_the_usual_thousand_labels():
    labels = load("mobilenet-v2").labels
    assert len(labels) == 1000
    assert labels[0] == "tench, Tinca tinca"
    assert labels[-1] == "toilet tissue, toilet paper, bathroom tissue"


def test_mobilenet_recognises_photos_by_name(shared_data):
    folder, model = shared_data / "images" / "fullsize", load("mobilenet-v2")
    rows = read_rows(folder / "labels.csv")[::4]
    scores = [model.classify_picture((folder / row["file"]).read_bytes()) for row in rows]
    answers = [model.labels[best].partition(",")[0] for best in np.argmax(scores, axis=1)]
    assert np.mean(np.array(answers) == [row["name"] for row in rows]) > 0.72
