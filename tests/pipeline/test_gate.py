import io

import numpy as np
import pytest
from PIL import Image

from edge_agent.config import ModelSettings
from edge_agent.model.classifier import load_classifier
from edge_agent.pipeline.gate import RepeatGate, Scene


def scene(level=100, probability=0.5, mode="RGB"):
    prepared = Image.new("L", (96, 96), level).convert(mode)
    return Scene(prepared, np.float32([probability, 1 - probability]))


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_an_answer_is_repeated_for_ten_seconds(mode):
    gate = RepeatGate()
    assert gate.recall(scene(mode=mode), 0) is None
    gate.remember(scene(mode=mode), "cat", 5)
    assert [gate.recall(scene(103, 0.55, mode), now) for now in (5, 14.9, 15)] == ["cat"] * 2 + [
        None
    ]


def test_an_age_of_zero_repeats_nothing():
    gate = RepeatGate(0)
    gate.remember(scene(), "cat", 5)
    assert gate.recall(scene(), 5) is None


def test_a_change_of_either_picture_or_output_ends_it():
    assert not scene(130).is_like(scene())
    assert not scene(probability=0.9).is_like(scene())
    red, green = (Image.new("RGB", (96, 96), colour) for colour in ("red", "lime"))
    assert not Scene(red, np.ones(1)).is_like(Scene(green, np.ones(1)))


def test_a_late_failure_does_not_forget_a_newer_scene():
    gate, old, new = RepeatGate(), ["pending"], ["pending"]
    gate.remember(scene(), old, 0)
    gate.remember(scene(), new, 1)
    gate.forget(old)
    assert gate.recall(scene(), 2) is new
    gate.forget(new)
    assert gate.recall(scene(), 2) is None


@pytest.mark.parametrize("noise", [2, 12])
def test_a_noisy_photo_is_a_repeat_until_something_small_enters_it(noise):
    from matplotlib.cbook import get_sample_data

    model, random = load_classifier(ModelSettings(model="mobilenet-v2")), np.random.default_rng(0)
    with get_sample_data("grace_hopper.jpg") as file:
        view = np.asarray(Image.open(file).resize((320, 240)), np.float32)

    def see(view):
        pixels = view * random.uniform(0.98, 1.02) + random.normal(0, noise, view.shape)
        file = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG")
        prepared = model.prepare(file.getvalue())
        return Scene(prepared, model.classify_prepared(prepared))

    first = see(view)
    assert all(see(view).is_like(first) for _ in range(25))
    for top, left in random.integers(0, 230, (10, 2)):
        entered = view.copy()
        spot = entered[top : top + 10, left : left + 10]
        spot += 80 if spot.mean() < 128 else -80
        assert not see(entered).is_like(first)
