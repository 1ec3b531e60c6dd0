"""Classes from a folder of examples or from the server, through real agents."""

import csv
import io
import logging
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image

from edge_agent import Agent
from edge_agent.errors import ConfigError, NotYetError
from edge_agent.pipeline.example_folder import find_examples
from edge_agent.records import Sample
from support.agents import run_agent
from support.mock_server import MockServer, refusing_url, reply

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "grey": (99,) * 3}


def swatch(colour, seed=99):
    noise = np.random.default_rng(seed).integers(-25, 25, (32, 32, 3))
    return Image.fromarray((COLOURS[colour] + noise).astype(np.uint8))


def fill(root, *colours, count=3):
    for colour in colours:
        (root / colour).mkdir(parents=True, exist_ok=True)
        for seed in range(count):
            swatch(colour, seed).save(root / colour / f"{seed}.png")
    return root


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def answers(agent):
    return agent.local_model.student.answers_by_class()


def serving(*labels):
    return MockServer(reply({"label": labels[-1], "channel_cost": 0.1}), info={"labels": labels})


@pytest.mark.parametrize(
    ("files", "counts"),
    [
        (
            ["b/1.jpg", "a/x/1.JPG", "a/y/2.png", "a/.DS_Store", "a/v.mp4", "z.jpg"],
            {"a": 2, "b": 1},
        ),
        (["train/a/1.jpg", "train/b/1.jpg", "Val/a/1.jpg", "test/1.jpg"], {"a": 2, "b": 1}),
        (["set/train/a/1.jpg", "set/train/b/1.jpg", "__MACOSX/set/c/._1.jpg"], {"a": 1, "b": 1}),
        (["train/1.jpg", "bus/old/1.jpg"], {"bus": 1, "train": 1}),
        (["train/E\u0301 a/1.jpg", "val/é_a/1.jpg", "val/b/1.jpg"], {"b": 1, "É a": 2}),
    ],
)
def test_folders_as_people_make_them(tmp_path, files, counts):
    found = find_examples(touch(tmp_path, *files)).by_class
    assert {name: len(paths) for name, paths in found.items()} == counts


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ([], {}, "cannot read the examples"),
        (["1.jpg"], {}, "one subfolder of pictures for each class"),
        (["a/1.jpg"], {}, "only the class a"),
        (["a/1.jpg", "b/1.jpg", "c/notes.txt"], {}, "no pictures of c"),
        (["a/1.jpg", "b/1.jpg"], {}, "no example of a, b can be read"),
        (["a/1.jpg", "b/1.jpg"], {"classes": ["c", "d"]}, "no pictures of c, d"),
        (["a/1.jpg", "b/1.jpg"], {"learn": False}, "remove --no-learn"),
        (["a/1.jpg", "b/1.jpg"], {"model": "breast-cancer-logistic"}, "reads rows"),
    ],
)
def test_unusable_examples_are_refused(tmp_path, files, options, words):
    with pytest.raises(ConfigError, match=words):
        Agent(examples=touch(tmp_path / "pics", *files), policy="always-local", **options)


def test_what_is_learned_follows_the_folder_across_restarts(tmp_path, caplog):
    pics = touch(fill(tmp_path / "pics", "red", "green"), "red/broken.jpg")
    caplog.set_level(logging.INFO)

    def restart(colour):
        caplog.clear()
        with Agent(examples=pics, policy="always-local", state_dir=tmp_path / "state") as agent:
            assert agent.classify(swatch(colour)).label == colour
            return answers(agent)

    assert restart("red") == {"red": 3, "green": 3}
    assert "(6 new); leave-one-out accuracy 1.000" in caplog.text
    assert "broken.jpg" in caplog.text
    shutil.copy(pics / "red/0.png", pics / "red/copy.png")
    assert restart("green") == {"red": 3, "green": 3}
    assert "(0 new)" in caplog.text
    swatch("green", 7).save(pics / "red/misfiled.png")
    assert restart("red") == {"red": 4, "green": 3}
    (pics / "red/misfiled.png").rename(pics / "green/misfiled.png")
    fill(pics, "blue")
    assert restart("blue") == {"red": 3, "green": 4, "blue": 3}
    assert "(4 new)" in caplog.text


def test_a_folder_beyond_the_room_is_shared_evenly_and_outlasts_the_server(tmp_path):
    pics = fill(fill(tmp_path / "pics", "red", count=260), "green", "blue")
    options = {"model": "fashion-small", "examples": pics, "state_dir": tmp_path / "state"}
    with Agent(policy="always-local", **options) as agent:
        assert answers(agent) == {"red": 250, "green": 3, "blue": 3}
        student = agent.local_model.student
        (seen,) = agent.local_model.revise([agent.local_model.observe(Sample("1", swatch("blue")))])
        for _ in range(500):
            student.learner.learn(seen.question.samples, {"blue": 1})
    swatch("red", 1000).save(pics / "red/new.png")
    with Agent(policy="always-local", **options) as agent:
        assert agent.local_model.student.learner.knowledge.answers == 256 + 500 + 1


def test_the_servers_classes_outlast_an_outage_and_grow(tmp_path):
    def run(url):
        options = {"policy": "always-offload", "deadline": 60, "state_dir": tmp_path}
        with Agent(server=url, **options) as agent:
            result = agent.classify(swatch("red"))
        return result.label, answers(agent)

    with refusing_url() as down:
        with pytest.raises(NotYetError, match="cannot ask the server for its classes"):
            run(down)
        with serving("green", "red") as server:
            assert run(server.url) == ("red", {"red": 1})
        assert run(down) == ("red", {"red": 1})
        assert not list(tmp_path.glob("set-aside*"))
    with serving("red", "green", "blue") as server:
        assert run(server.url) == ("blue", {"red": 1, "blue": 1})
    with serving("cat", "dog", "fox") as server:
        assert run(server.url) == ("fox", {"fox": 1})
    with serving("red", "green", "blue") as server:
        assert run(server.url) == ("blue", {"red": 1, "blue": 2})


def test_a_server_with_other_classes_is_refused(tmp_path):
    with serving("cat", "dog") as server:
        pics = fill(tmp_path, "red", "green", "blue", count=1)
        done = run_agent("--examples", pics, "--source", pics, "--server", server.url)
    assert done.returncode == 78
    (line,) = done.stderr.splitlines()
    assert "the server's classes are cat, dog, and the agent's are blue, green, red" in line


def test_a_group_keeps_the_models_classes_whichever_the_server_lists():
    with serving("tench", "beagle") as server:
        options = {"positive": "dog", "policy": "always-offload", "deadline": 60}
        with Agent(server=server.url, **options) as agent:
            assert agent.classify(swatch("red")).positive


def test_a_named_model_never_answers_with_a_class_that_only_it_has():
    with serving("ok", "dent", "scratch") as server:
        options = {"model": "mobilenet-v2", "policy": "always-offload", "learn": True}
        with Agent(server=server.url, deadline=60, **options) as agent:
            said = {agent.classify(swatch(colour)).local_label for colour in COLOURS}
    assert said <= {"ok", "dent", "scratch"}


def test_ninety_examples_of_steel_defects_are_enough(shared_data, tmp_path):
    with zipfile.ZipFile(shared_data / "streams" / "neu_steel.zip") as archive:
        rows = list(csv.DictReader(io.StringIO(archive.read("labels.csv").decode())))[:290]
        pictures = [archive.read(f"pictures/{row['id']}") for row in rows]
    for row, picture in zip(rows[:90], pictures, strict=False):
        (tmp_path / row["label"]).mkdir(exist_ok=True)
        (tmp_path / row["label"] / row["id"]).write_bytes(picture)
    with Agent(examples=tmp_path, policy="always-local") as agent:
        said = [agent.classify(picture).label for picture in pictures[90:]]
    assert np.mean(np.array(said) == [row["label"] for row in rows[90:]]) >= 0.95
