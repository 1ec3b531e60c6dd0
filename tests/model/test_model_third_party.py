import csv

import numpy as np
import pytest
from PIL import Image, ImageOps

from edge_agent.config import ModelSettings
from edge_agent.errors import ConfigError
from edge_agent.model.classifier import load_classifier
from edge_agent.model.images import open_picture

IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}


def load(shared_data, name, labels=None, **settings):
    folder = shared_data / "models"
    model, labels = str(folder / f"{name}.tflite"), labels and folder / f"{labels}_labels.txt"
    return load_classifier(ModelSettings(model=model, labels=labels, **settings))


def answer(classifier, path):
    return classifier.labels[classifier.classify_picture(path.read_bytes()).argmax()]


@pytest.mark.parametrize(
    ("name", "settings", "least"),
    [
        ("mobilenet_v1_0.25_224_quant", {}, 0.35),
        ("mobilenet_v1_0.25_224_float_meta", {}, 0.35),
        ("mobilenet_v2_1.0_224_quant", {}, 0.6),
        ("mobilenet_v2_1.0_224_quant_nometa", {"labels": "coral_imagenet"}, 0.6),
        ("mobilenet_v2_nchw_from_pytorch", IMAGENET | {"labels": "imagenet_1001"}, 0.6),
    ],
)
def test_imagenet_models(shared_data, name, settings, least):
    classifier, folder = load(shared_data, name, **settings), shared_data / "images/fullsize"
    rows = list(csv.DictReader((folder / "labels.csv").read_text().splitlines()))[::16]
    right = [answer(classifier, folder / row["file"]).split(",")[0] == row["name"] for row in rows]
    assert np.mean(right) >= least


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("cifar10_resnet8_int8", {}),
        ("cifar10_resnet56_uint8_logits", {"mean": (125.3, 123, 113.9), "std": (51.6, 50.8, 51.3)}),
    ],
)
def test_cifar_models(shared_data, name, settings):
    classifier = load(shared_data, name, "cifar10", **settings)
    paths = sorted(shared_data.glob("images/cifar10/*/*"))[::20]
    assert np.mean([answer(classifier, path) == path.parent.name for path in paths]) >= 0.65


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("cifar10_early_exit_resnet56", "2 outputs"),
        ("coco_ssd_mobilenet_v1_detector", "detector"),
        ("mobilenet_v1_0.25_128_quant_edgetpu", "Edge TPU"),
        ("person_detect_gray_wont_load", "cannot load"),
        ("sine_regression_int8", "regression"),
        ("text_classifier", "text"),
    ],
)
def test_unsupported_models(shared_data, name, reason):
    with pytest.raises(ConfigError, match=f"tflite: .*{reason}"):
        load(shared_data, f"unsupported/{name}")


@pytest.mark.filterwarnings("ignore:Palette images")
def test_every_format_is_its_upright_rgb_equivalent(shared_data):
    pytest.importorskip("pi_heif").register_heif_opener()
    for path in (shared_data / "images/formats").iterdir():
        image = ImageOps.exif_transpose(Image.open(path))
        if image.mode == "I;16":
            image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
        if image.has_transparency_data:
            page = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(page, image.convert("RGBA"))
        difference = np.asarray(open_picture(path.read_bytes()), np.int16) - image.convert("RGB")
        assert np.abs(difference).max() <= 1, path.name
