from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from edge_agent.errors import ConfigError, SampleError
from edge_agent.model.runtime import Quantization
from support.models import COLOURS, build_model, load_model

PIXEL = np.array([250, 120, 10])
PICTURE = Image.new("RGB", (9, 5), tuple(PIXEL.tolist()))
IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
UNIT = {"mean": (0,), "std": (255,)}


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum()


def row_model(steps, outputs=2, **options):
    return build_model((1, 2), np.eye(2)[:outputs], steps, features=["a", "b"], **options)


def test_quantization_saturates():
    quantization = Quantization(1 / 255, -128, np.dtype("int8"))
    assert quantization.quantize([0, 1, 1.2, -3]).tolist() == [-128, 127, 127, -128]


@pytest.mark.parametrize(
    ("model", "settings", "inputs"),
    [
        ({"quantized": ("int8", 1 / 255, -128)}, {}, PIXEL / 255),
        ({"quantized": ("uint8", 1 / 128, 128)}, {}, PIXEL / 127.5 - 1),
        ({"quantized": ("uint8", 1 / 128, 128), "normalisation": (0, 1)}, {}, PIXEL / 127.5 - 1),
        ({"quantized": ("int8", 1 / 127, 0)}, UNIT, PIXEL / 255),
        ({"quantized": ("int16", 1 / 32767, 0)}, UNIT, PIXEL / 255),
        (
            {"quantized": ("int8", 0.0186, -14)},
            IMAGENET,
            (PIXEL - IMAGENET["mean"]) / IMAGENET["std"],
        ),
        ({}, IMAGENET, (PIXEL - IMAGENET["mean"]) / IMAGENET["std"]),
        ({"normalisation": (127.5, 127.5)}, {}, PIXEL / 127.5 - 1),
        ({"signature": (-1, 4, 4, 3)}, UNIT, PIXEL / 255),
        ({"shape": (1, 3, 4, 4), "weights": np.eye(3).repeat(16, 1) / 16}, UNIT, PIXEL / 255),
    ],
)
def test_pixels_reach_the_model_normalised(tmp_path, model, settings, inputs):
    classifier = load_model(tmp_path, build_model(**model, labels=COLOURS), **settings)
    assert classifier.classify_picture(PICTURE) == pytest.approx(softmax(inputs), abs=0.003)


@pytest.mark.parametrize(
    "steps",
    [
        (),
        ("softmax", "reshape"),
        ("softmax", "quantize"),
        ("softmax", "quantize", "dequantize"),
        ("log_softmax",),
        ("exp", "divide"),
    ],
)
@pytest.mark.parametrize("logits", [(10.9, 3.7), (0.7, 0.3), (1, 0)])
def test_every_ending_gives_the_same_probabilities(tmp_path, steps, logits):
    probabilities = load_model(tmp_path, row_model(steps)).classify_row(logits)
    assert probabilities == pytest.approx(softmax(logits), abs=0.004)


@pytest.mark.parametrize("steps", [("sigmoid",), ()])
def test_one_output_is_the_second_of_two_classes(tmp_path, steps):
    classifier = load_model(tmp_path, row_model(steps, 1, labels=["well", "ill"]))
    assert classifier.classify_row([2, 0]) == pytest.approx(softmax([0, 2]))
    assert classifier.classify_row([-1e4, 0]) == pytest.approx([1, 0])


@pytest.mark.parametrize(
    ("content", "settings", "reason"),
    [
        (b"<html>", {}, "not a TensorFlow Lite model"),
        (build_model()[:200], {}, "cut short"),
        (build_model(), {}, r"--mean 127.5 --std 127.5 \(-1 to 1\)"),
        (build_model(quantized=("int8", 0.0186, -14)), {}, "does not say how to normalise"),
        (build_model(quantized=("int16", 1 / 32767, 0)), {}, "does not say how to normalise"),
        (build_model(quantized=("uint8", 1 / 128, 128)), UNIT, "its input spans -1 to 0.99"),
        (build_model(quantized=("int8", 1 / 255, -128)), IMAGENET, "leave both out"),
        (build_model(), {"mean": (0.5,), "std": (0.5,)}, "--mean 127.5 --std 127.5"),
        (build_model(), {"mean": (127.5,)}, "go together"),
        (build_model(), {"mean": (1, 2), "std": (255,)}, "one number or three"),
        (build_model((1, 1, 1, 3), signature=(-1, -1, -1, 3)), UNIT, "no fixed size"),
        (build_model((1, 3, 4, 4, 3)), UNIT, "its input has shape"),
        (build_model(labels=["a", "b", "c", "d"]), UNIT, "3 classes but there are 4 labels"),
        (build_model(steps=["sigmoid"]), UNIT, "multi-label"),
        (build_model(steps=["tanh"]), UNIT, "neither probabilities nor logits"),
        (build_model(steps=["relu"]), UNIT, "embedding"),
        (
            build_model(weights=np.ones((6, 48)), steps=["reshape"], output_shape=(1, 2, 3)),
            UNIT,
            "detector",
        ),
        (build_model(renumber={"softmax": 127}), UNIT, "cannot load it"),
        # A split with one operand crashes LiteRT; tflite-runtime happens to notice it.
        (build_model((1, 3), renumber={"softmax": 49}), {}, "crashes the runtime|split.cc"),
        (row_model((), 1), {}, "regression"),
        (row_model(("softmax",), 1), {}, "always 1"),
        (row_model(()), UNIT, "rows, not images"),
        (build_model((1, 3)), {}, "model.features.txt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_are_one_line_with_the_reason(tmp_path, capfd, content, settings, reason):
    with pytest.raises(ConfigError, match=reason) as refusal:
        load_model(tmp_path, content, **settings)
    assert "\n" not in str(refusal.value)
    # Under emulation, qemu itself reports the trial's crash.
    assert [line for line in capfd.readouterr().err.splitlines() if line[:5] != "qemu:"] == []


def test_a_damaged_file_never_takes_the_process_down(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(60):
        content = bytearray(row_model(("softmax",)))
        content[rng.integers(8, len(content) - 150)] ^= 1 << int(rng.integers(8))
        try:
            load_model(tmp_path, bytes(content))
        except ConfigError:
            refused += 1
    assert refused > 5


def test_names_come_from_numbers_or_from_beside_the_model(tmp_path):
    (tmp_path / "model.features.txt").write_text("x\ny\nz\n")
    classifier = load_model(tmp_path, build_model((1, 3)))
    assert (classifier.labels, classifier.features) == (("0", "1", "2"), ("x", "y", "z"))


@pytest.mark.parametrize("row", [[1], [1, np.nan], [1, 1e300], [3e37, 0]])
def test_a_bad_row_or_output_fails_that_sample(tmp_path, row):
    classifier = load_model(tmp_path, build_model((1, 2), 100 * np.eye(2), (), features="ab"))
    with pytest.raises(SampleError):
        classifier.classify_row(row)
    assert classifier.classify_row([0, 0]).tolist() == [0.5, 0.5]


def test_eight_threads_get_the_same_answers_as_one(tmp_path):
    classifier = load_model(tmp_path, row_model(("softmax",)))
    rows = np.random.default_rng(0).normal(size=(2000, 2)).tolist()
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(classifier.classify_row, rows))
    assert np.array_equal(together, [classifier.classify_row(row) for row in rows])


def test_the_fingerprint_follows_the_preprocessing(tmp_path):
    choices = [UNIT, UNIT, IMAGENET, UNIT | {"resize": "crop"}]
    assert len({load_model(tmp_path, build_model(), **s).fingerprint for s in choices}) == 3
