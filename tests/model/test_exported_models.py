"""Models as other tools export them."""

import json
import re

import numpy as np
import pytest
from PIL import Image

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.formats.wire import Reply
from edge_agent.model.labels import parse_labels
from edge_agent.pipeline.local_model import LocalModel
from edge_agent.records import Sample
from support.models import COLOURS, build_model, load_model

YOLO = {"task": "classify", "imgsz": [4, 4], "names": dict(enumerate(COLOURS)), "end2end": False}


def test_an_ultralytics_classifier_brings_its_names_and_its_scaling(tmp_path):
    content = build_model(files={"temp_meta.txt": str(YOLO)}, locales={"temp_meta.txt": ""})
    model = load_model(tmp_path, content)
    assert model.labels == COLOURS
    probabilities = model.classify_picture(Image.new("RGB", (4, 4), (0, 255, 0)))
    assert probabilities[1] == pytest.approx(np.e / (np.e + 2), abs=1e-4)


def test_the_scaling_of_a_yolov5_classifier_is_not_guessed(tmp_path):
    files = {"meta.txt": str({"stride": 32, "names": YOLO["names"]})}
    with pytest.raises(ConfigError, match="--mean"):
        load_model(tmp_path, build_model(files=files, locales={"meta.txt": ""}))


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(YOLO, indent=2),
        "task: classify\nnames:\n  1: green\n  0: red\n  2: blue\nargs:\n  half: false\n",
        "nc: 3\nnames: ['red', 'green', 'blue']\n",
    ],
)
def test_a_label_file_may_be_an_exporters_settings(text):
    assert tuple(parse_labels(text)) == COLOURS


def test_a_spectrogram_model_gets_one_reason_and_no_values_to_try(tmp_path):
    content = build_model((1, 49, 10, 1), np.ones((3, 490)), quantized=("int8", 0.5847, 83))
    with pytest.raises(ConfigError, match=r"spans -123 to 25\.7.*sound") as refusal:
        load_model(tmp_path, content)
    assert "--mean" not in str(refusal.value)


@pytest.mark.parametrize("given", [{}, {"mean": (1,)}, {"mean": (900,), "std": (1,)}])
@pytest.mark.parametrize(("scale", "zero_point"), [(0.5847, 83), (0.0187, -14), (0.009, 0)])
def test_every_suggested_scaling_is_accepted(tmp_path, given, scale, zero_point):
    content = build_model(quantized=("int8", scale, zero_point))
    with pytest.raises(ConfigError) as refusal:
        load_model(tmp_path, content, **given)
    suggested = re.findall(r"--mean (\S+) --std (\S+) \(", str(refusal.value))
    assert bool(suggested) == (scale < 0.5)
    for values in suggested:
        mean, std = (tuple(map(float, part.split(","))) for part in values)
        load_model(tmp_path, content, mean=mean, std=std)


IDS = ("/m/06fvc", "/m/038hg", "/m/01g5v")


def with_two_files(first, second, locales=("", "en")):
    files = {"first.txt": "\n".join(first), "second.txt": "\n".join(second)}
    return build_model(
        normalisation=(0, 255), files=files, locales=dict(zip(files, locales, strict=True))
    )


@pytest.mark.parametrize(
    ("first", "second", "locales", "expected"),
    [
        (IDS, COLOURS, ("", "en"), COLOURS),
        (IDS, COLOURS, ("", ""), COLOURS),
        ("RGB", COLOURS, ("", "en-GB"), COLOURS),
        (IDS, ("red", "", "blue"), ("", "en"), ("red", IDS[1], "blue")),
        (IDS, ("red", "green"), ("", "en"), IDS),
        (COLOURS, ("rouge", "vert", "bleu"), ("", "fr"), COLOURS),
        (("rot", "grün", "blau"), COLOURS, ("de", "en"), ("rot", "grün", "blau")),
    ],
)
def test_names_replace_ids_but_not_other_names(tmp_path, first, second, locales, expected):
    assert load_model(tmp_path, with_two_files(first, second, locales)).labels == expected


def local_model(folder, content, **settings):
    (folder / "model.tflite").write_bytes(content)
    return LocalModel(Settings(model=str(folder / "model.tflite"), **settings))


TWO_FILES = with_two_files(IDS, COLOURS)
YOLO_JSON = build_model(files={"metadata.json": json.dumps(YOLO)})


@pytest.mark.parametrize(
    ("content", "green"), [(TWO_FILES, IDS[1]), (YOLO_JSON, "1")], ids=["ids", "yolo"]
)
def test_an_id_still_means_its_class_to_the_user_and_the_server(tmp_path, content, green):
    model = local_model(tmp_path, content, positive=(green,))
    assert model.task.positive_labels == ("green",)
    reading = model.observe(Sample("1", Image.new("RGB", (4, 4), "red"))).reading
    verdict = model.task.judge(reading, Reply(green))
    assert (reading.local_label, verdict.label, verdict.positive) == ("red", "green", True)


@pytest.mark.parametrize(
    ("content", "green", "saved_by_0_1_0"),
    [
        (TWO_FILES, IDS[1], ("e801c50bba092be4", "4994ce5bfa2862dc")),
        (YOLO_JSON, "1", ("486b71e95c678c93", "a4e70ca123f8570a")),
    ],
    ids=["ids", "yolo"],
)
def test_names_leave_the_fingerprints_of_saved_states_alone(
    tmp_path, content, green, saved_by_0_1_0
):
    for positive in (green, "green"):
        model = local_model(tmp_path, content, positive=(positive,))
        assert (model.classifier.fingerprint, model.task.fingerprint) == saved_by_0_1_0
