#!/usr/bin/env python3
"""Build the demo on Fashion-MNIST: is this a coat, or another piece of clothing?

Writes the device's model, the server's model and the held-out samples, then prints the figures
of their cards. Needs scripts/requirements-models.txt and Debian's dataset-fashion-mnist.
"""

import argparse
import gzip
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from building.model_files import MODELS_DIR, convert_to_int8, predict_levels
from keras import layers

from edge_agent.training.saving import save_model

SEED = 0
SIDE = 28
LABELS = ("other", "coat")
COAT = 4
OTHER_CLOTHES = (0, 1, 2, 3, 6)  # T-shirt, trousers, pullover, dress, shirt
OTHERS_PER_COAT = 2
BATCH_SIZE = 64
CALIBRATION_IMAGES = 500
COST_FP, COST_FN = 0.7, 1.0


def read_split(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """The images and Fashion-MNIST class numbers of `train` or `t10k`."""

    def read_idx(name: str, header_bytes: int) -> np.ndarray:
        content = gzip.decompress((folder / f"{split}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header_bytes)

    return read_idx("images-idx3", 16).reshape(-1, SIDE, SIDE), read_idx("labels-idx1", 8)


def draw_mix(classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffled indices of every coat and of a draw from the other clothes."""
    coats = np.flatnonzero(classes == COAT)
    others = rng.permutation(np.flatnonzero(np.isin(classes, OTHER_CLOTHES)))
    return rng.permutation(np.concatenate([coats, others[: OTHERS_PER_COAT * len(coats)]]))


def normalised(convolution: keras.Layer) -> list[keras.Layer]:
    return [convolution, layers.BatchNormalization(momentum=0.9), layers.ReLU(6.0)]


def conv(channels: int, size: int, stride: int = 1) -> list[keras.Layer]:
    return normalised(layers.Conv2D(channels, size, stride, "same", use_bias=False))


def separable(channels: int, stride: int) -> list[keras.Layer]:
    """MobileNet's block: filter each channel alone, then mix the channels."""
    depthwise = layers.DepthwiseConv2D(3, stride, "same", use_bias=False)
    return [*normalised(depthwise), *conv(channels, 1)]


def small_body() -> list[keras.Layer]:
    """A MobileNet kept tiny on purpose, so that the server has something to add."""
    return [*conv(4, 3, 2), *separable(8, 2), *separable(8, 2), layers.GlobalAveragePooling2D()]


def large_body() -> list[keras.Layer]:
    return [
        *conv(16, 3),
        layers.MaxPooling2D(),
        *conv(48, 3),
        *conv(48, 3),
        layers.MaxPooling2D(),
        *conv(64, 3),
        *conv(64, 3),
        layers.Flatten(),
        layers.Dropout(0.4),
    ]


def augment(images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Mirror half of the images, and shift each by up to a pixel."""
    padded = np.pad(images, ((0, 0), (1, 1), (1, 1)))
    padded[::2] = padded[::2, :, ::-1]
    windows = np.lib.stride_tricks.sliding_window_view(padded, (SIDE, SIDE), axis=(1, 2))
    return windows[np.arange(len(images)), *rng.integers(3, size=(2, len(images)))]


def to_input(images: np.ndarray) -> np.ndarray:
    return images[..., None].astype(np.float32) / 255


def train(body: list[keras.Layer], epochs: int, images: np.ndarray, classes: np.ndarray) -> bytes:
    """Train on the demo's class mix, drawn afresh each epoch, and return the int8 graph."""
    rng = np.random.default_rng(SEED)
    mixes = [draw_mix(classes, rng) for _ in range(epochs)]
    network = keras.Sequential(
        [keras.Input((SIDE, SIDE, 1)), *body, layers.Dense(len(LABELS), activation="softmax")]
    )
    rate = keras.optimizers.schedules.CosineDecay(3e-3, sum(map(len, mixes)) // BATCH_SIZE)
    network.compile(
        keras.optimizers.AdamW(rate, weight_decay=0.05),
        "sparse_categorical_crossentropy",
        jit_compile=False,
    )
    for mix in mixes:
        inputs, is_coat = to_input(augment(images[mix], rng)), classes[mix] == COAT
        network.fit(inputs, is_coat.astype(np.int32), BATCH_SIZE, shuffle=False, verbose=2)
    return convert_to_int8(network, to_input(images[mixes[0][:CALIBRATION_IMAGES]]))


def report(small: np.ndarray, large: np.ndarray, is_coat: np.ndarray) -> None:
    """Print accuracy and cost per sample against the true labels, given both models' levels."""

    def answer(levels: np.ndarray) -> np.ndarray:
        return levels / 256 >= COST_FP / (COST_FP + COST_FN)

    def error_cost(says_coat: np.ndarray) -> np.ndarray:
        return COST_FP * (says_coat & ~is_coat) + COST_FN * (~says_coat & is_coat)

    for name, levels in (("small", small), ("large", large)):
        print(f"{name}: accuracy {np.mean((levels > 128) == is_coat):.4f}")
    confident = np.mean((small < 8) | (small >= 248))
    print(f"small: {len(np.unique(small))} levels in use, {confident:.1%} in the outer 8 a side")
    server_errors = error_cost(answer(large))
    for price in (0.1, 0.3):
        cost, low, high = min(
            (np.where(sent, server_errors + price, error_cost(small >= high)).mean(), low, high)
            for low in range(257)
            for high in range(low, 257)
            for sent in [(low <= small) & (small < high)]
        )
        print(
            f"offload at {price}: always-local {error_cost(answer(small)).mean():.4f}, "
            f"always-offload {server_errors.mean() + price:.4f}, best thresholds {cost:.4f} "
            f"({low} and {high}, offloading {np.mean((low <= small) & (small < high)):.1%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--output", type=Path, default=MODELS_DIR, help="default: models/")
    args = parser.parse_args()
    # Sums split over threads round differently from one core count to the next.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.experimental.enable_op_determinism()

    images, classes = read_split(args.data, "t10k")
    held_out = draw_mix(classes, np.random.default_rng(SEED))
    images, is_coat = images[held_out], classes[held_out] == COAT
    samples_path = args.output / "fashion-samples" / "samples.npz"
    samples_path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(samples_path, images=images, labels=is_coat.astype(np.uint8))

    training = read_split(args.data, "train")
    levels = []
    for name, body, epochs in (("small", small_body, 4), ("large", large_body, 20)):
        keras.utils.set_random_seed(SEED)
        path = args.output / f"fashion-{name}" / "model.tflite"
        save_model(path, train(body(), epochs, *training), LABELS)
        levels.append(predict_levels(path, images)[:, 1])
    report(*levels, is_coat)


if __name__ == "__main__":
    main()
