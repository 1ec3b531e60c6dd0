#!/usr/bin/env python3
"""Convert timm's ImageNet MobileNetV2 to a full-int8 TFLite model that takes plain pixels.

Needs scripts/requirements-models.txt and access to huggingface.co. With --evaluate it also prints
the figures of the model's card.
"""

import argparse
import csv
import json
from importlib.resources import files
from pathlib import Path

import keras
import numpy as np
from building.model_files import MODELS_DIR, convert_to_int8, predict_levels
from huggingface_hub import hf_hub_download
from keras import layers
from PIL import Image
from safetensors.numpy import load_file

from edge_agent.training.saving import save_model

SEED = 0
SIDE = 224
WEIGHTS_REPO = "timm/mobilenetv2_100.ra_in1k"
WEIGHTS_REVISION = "5afa12513b048c79b9147a5d210e9bdc50035481"
LABELS_REPO = "microsoft/resnet-50"
LABELS_REVISION = "34c2154c194f829b11125337b98c8f5f9965ff19"
PIXEL_MEAN = 255 * np.array([0.485, 0.456, 0.406], np.float32)
PIXEL_STD = 255 * np.array([0.229, 0.224, 0.225], np.float32)
BATCH_NORM_EPSILON = 1e-5
STAGES = ((2, 2), (3, 2), (4, 2), (3, 1), (3, 2), (1, 1))  # blocks, and the first one's stride
CALIBRATION_CROPS = 300
CALIBRATION_PHOTOS = {
    "skimage.data": (
        "astronaut.png",
        "camera.png",
        "chelsea.png",
        "coffee.png",
        "motorcycle_left.png",
        "rocket.jpg",
    ),
    "sklearn.datasets.images": ("china.jpg", "flower.jpg"),
}


def build_network(weights: dict[str, np.ndarray]) -> keras.Model:
    """timm's network in Keras, with each batch normalisation folded into its convolution."""

    def convolve(x, conv: str, norm: str, stride: int = 1, activation: str | None = "relu6"):
        gain = weights[f"{norm}.weight"] / np.sqrt(
            weights[f"{norm}.running_var"] + BATCH_NORM_EPSILON
        )
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        kernel = weights[f"{conv}.weight"].transpose(2, 3, 1, 0) * gain
        if stride == 2:  # here PyTorch pads the top and left, TensorFlow the bottom and right
            x = layers.ZeroPadding2D(((1, 0), (1, 0)))(x)
        options = {"strides": stride, "padding": "valid" if stride == 2 else "same"}
        if conv.endswith("conv_dw"):
            layer = layers.DepthwiseConv2D(len(kernel), activation=activation, **options)
            kernel = kernel.swapaxes(2, 3)
        else:
            layer = layers.Conv2D(len(bias), len(kernel), activation=activation, **options)
        x = layer(x)
        layer.set_weights([kernel, bias])
        return x

    # The mean goes before the padding, whose zeros stand for it. The std folds into the kernel.
    weights = weights | {"conv_stem.weight": weights["conv_stem.weight"] / PIXEL_STD[:, None, None]}
    pixels = keras.Input((SIDE, SIDE, 3))
    x = convolve(pixels - PIXEL_MEAN, "conv_stem", "bn1", stride=2)
    x = convolve(x, "blocks.0.0.conv_dw", "blocks.0.0.bn1")
    x = convolve(x, "blocks.0.0.conv_pw", "blocks.0.0.bn2", activation=None)
    for stage, (blocks, stride) in enumerate(STAGES, start=1):
        for block in range(blocks):
            name = f"blocks.{stage}.{block}"
            y = convolve(x, f"{name}.conv_pw", f"{name}.bn1")
            y = convolve(y, f"{name}.conv_dw", f"{name}.bn2", stride=1 if block else stride)
            y = convolve(y, f"{name}.conv_pwl", f"{name}.bn3", activation=None)
            x = x + y if block else y
    classifier = layers.Dense(len(weights["classifier.bias"]), activation="softmax")
    scores = classifier(layers.GlobalAveragePooling2D()(convolve(x, "conv_head", "bn2")))
    classifier.set_weights([weights["classifier.weight"].T, weights["classifier.bias"]])
    return keras.Model(pixels, scores)


def read_labels() -> list[str]:
    config = Path(hf_hub_download(LABELS_REPO, "config.json", revision=LABELS_REVISION))
    names = json.loads(config.read_bytes())["id2label"]
    return [names[str(index)] for index in range(len(names))]


def calibration_crops() -> np.ndarray:
    """Random crops of the sample photos that ship in scikit-image and scikit-learn."""
    photos = [
        Image.open(files(package) / name).convert("RGB")
        for package, names in CALIBRATION_PHOTOS.items()
        for name in names
    ]
    rng = np.random.default_rng(SEED)
    crops = []
    for index in range(CALIBRATION_CROPS):
        photo = photos[index % len(photos)]
        size = rng.uniform(0.4, 1, 2) * photo.size
        corner = rng.uniform(0, photo.size - size)
        crops.append(photo.resize((SIDE, SIDE), box=(*corner, *(corner + size))))
    return np.array(crops)


def evaluate(network: keras.Model, path: Path, labels: list[str], folder: Path) -> None:
    """Print top-1 accuracy before and after quantization, on photos squashed to fit."""
    with (folder / "labels.csv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    photos = np.array(
        [Image.open(folder / row["file"]).convert("RGB").resize((SIDE, SIDE)) for row in rows]
    )
    truth = np.array([row["name"] for row in rows])
    names = np.array([label.partition(",")[0] for label in labels])
    exact = network.predict(photos.astype(np.float32), verbose=0).argmax(axis=1)
    quantized = predict_levels(path, photos).argmax(axis=1)
    print(
        f"{folder.name}: {len(rows)} photos, int8 {np.mean(names[quantized] == truth):.3f}, "
        f"float {np.mean(names[exact] == truth):.3f}, agreement {np.mean(quantized == exact):.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=MODELS_DIR, help="default: models/")
    parser.add_argument(
        "--evaluate",
        type=Path,
        nargs="+",
        default=[],
        metavar="FOLDER",
        help="photos with a labels.csv, whose columns `file` and `name` give each one's class",
    )
    args = parser.parse_args()
    weights = hf_hub_download(WEIGHTS_REPO, "model.safetensors", revision=WEIGHTS_REVISION)
    network, labels = build_network(load_file(weights)), read_labels()
    path = args.output / "mobilenet-v2" / "model.tflite"
    save_model(path, convert_to_int8(network, calibration_crops()), labels)
    for folder in args.evaluate:
        evaluate(network, path, labels, folder)


if __name__ == "__main__":
    main()
