"""Learning through the agent, with real models, real pictures and the real server."""

import csv
import json
import shutil
import subprocess
import tarfile
import threading

import numpy as np
import pytest

from edge_agent import Agent, ConfigError
from edge_agent.config import ModelSettings
from edge_agent.learning.learner import Learner
from edge_agent.model.bundled import MODELS, bundled_models
from edge_agent.model.classifier import load_classifier
from support.agents import ROWS, clothes, coat_agent, picture, run_agent, start_agent
from support.mock_server import MockServer, reply
from support.models import build_model
from support.servers import picture_file, running_server
from support.waiting import wait_until

DIGITS = [*"0123456789", "between"]


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """The meter pictures, their labels, and a server that knows them."""
    folder = tmp_path_factory.mktemp("digits")
    with tarfile.open(MODELS / "meter-digits" / "stream.tar.xz") as archive:
        wanted = [member for member in archive if member.name < "pictures/00401"]
        for member in wanted:
            (folder / member.name).parent.mkdir(exist_ok=True)
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    truth = dict(csv.reader((folder / "labels.csv").read_text().splitlines()))
    with running_server("--answers", folder / "labels.csv") as url:
        yield folder / "pictures", truth, url


def saved_learning(folder):
    return json.loads(run_agent("status", "--json", "--state-dir", folder).stdout)["learning"]


def test_own_classes_are_learned_and_outlive_a_restart_and_another_task(digits, tmp_path):
    pictures, truth, url = digits
    task = ["--model", "mobilenet-v2", "--source", pictures, "--state-dir", tmp_path]
    asking = ["--server", url, "--cost-offload", 0.2, "--in-flight", 1, "--seed", 1]
    results = run_agent(*task, *asking, "--limit", 300, "--classes", *DIGITS).results
    asked = [result["decided_by"] == "server" for result in results]
    assert sum(asked[200:]) < sum(asked[:100]) * 0.6
    assert {result[key] for result in results for key in ("label", "local_label")} <= {*DIGITS}
    assert not {result["model_label"] for result in results} & {*DIGITS}
    learning = saved_learning(tmp_path)
    assert learning["answers"] == sum(learning["classes"].values()) == sum(asked)
    assert "answers learned" in run_agent("status", "--state-dir", tmp_path).stdout
    assert not (tmp_path / "answers.npz").stat().st_mode & 0o007

    alone = [*task, "--policy", "always-local", "--classes"]
    assert run_agent(*alone, "odd", "even", "--limit", 1).results[0]["level"] == 128
    unseen = run_agent(*alone, *DIGITS).results[300:]
    assert np.mean([result["label"] == truth[result["id"]] for result in unseen]) > 0.75


def test_what_was_saved_before_a_kill_is_there_after_it(digits, tmp_path):
    pictures, _, url = digits
    options = ["--model", "fashion-small", "--classes", *DIGITS, "--state-dir", tmp_path / "state"]
    watched = shutil.copytree(pictures, tmp_path / "in")
    with start_agent(
        *options, "--source", watched, "--watch", "--server", url, stdout=subprocess.DEVNULL
    ) as process:
        wait_until((tmp_path / "state" / "answers.npz").exists)
        process.kill()
    done = run_agent(*options, "--source", pictures, "--policy", "always-local")
    assert len({result["label"] for result in done.results}) > 5

    (tmp_path / "state" / "answers.npz").write_bytes(bytes(4096))
    done = run_agent(*options, "--source", pictures, "--policy", "always-local", "--limit", 1)
    assert done.returncode == 0 and "learning afresh" in done.stderr


def test_a_trace_keeps_the_plain_models_scores_and_always_local_its_cost(digits, tmp_path):
    pictures, truth, url = digits
    options = ["--model", "mobilenet-v2", "--source", pictures, "--limit", 120, "--in-flight", 1]
    plain = run_agent(*options, "--policy", "always-local").results
    assert "model_label" not in plain[0]
    trace, state = tmp_path / "trace.csv", tmp_path / "state"
    asking = ["--server", url, "--cost-offload", 0.3, "--record", trace, "--state-dir", state]
    results = run_agent(*options, *asking).results
    assert [result["model_label"] for result in results] == [result["label"] for result in plain]
    assert {result["local_label"] for result in results[60:]} <= {*DIGITS}
    rows = list(csv.DictReader(trace.read_text().splitlines()))
    assert [(int(row["score"]), row["prediction"]) for row in rows] == [
        (result["level"], result["label"]) for result in plain
    ]
    assert [row["label"] for row in rows] == [
        truth[result["id"]] * (result["decided_by"] == "server") for result in results
    ]
    status = json.loads(run_agent("status", "--json", "--state-dir", state).stdout)
    assert status["cost"]["always_local"]["estimate"] > 110
    assert sum(each["samples"] for each in status["offloads_over_time"]) == 120


@pytest.mark.parametrize("policy", ["hi-lcb-2d", "hedge-hi", "always-offload"])
def test_other_policies_see_the_plain_model_unless_asked(coat_server, policy):
    def levels(**options):
        with coat_agent(coat_server, **{"policy": policy} | options) as agent:
            return [agent.classify(picture(index)).level for index in range(40)]

    plain = levels(policy="always-local")
    assert levels() == plain == levels(policy="hi-bayes", learn=False)
    assert levels(learn=True) != plain


def test_a_live_frame_does_not_wait_for_an_update(coat_server, monkeypatch):
    learning, release, learn = threading.Event(), threading.Event(), Learner.learn

    def slowly(*arguments, **keywords):
        learning.set()
        release.wait()
        learn(*arguments, **keywords)

    monkeypatch.setattr(Learner, "learn", slowly)
    with coat_agent(coat_server, learn=True, repeat_seconds=0) as agent:
        try:
            assert agent.classify(picture(0), live=True).decided_by == "server"
            assert learning.wait(60)
            assert agent.classify(picture(1), live=True).decided_by == "server"
        finally:
            release.set()
    assert agent.status()["learning"]["answers"] == 2


def test_rows_are_learned_from_their_columns():
    """The server goes by a rule of its own, which the model knows nothing of."""
    rows = list(csv.DictReader(ROWS.read_text().splitlines()))
    column = next(name for name in rows[0] if "texture" in name)
    middle = np.median([float(row[column]) for row in rows])

    def by_texture(row):
        return "rough" if float(row[column]) > middle else "smooth"

    def answer(handler):
        reply({"label": by_texture(rows[int(handler.headers["X-Sample-Id"])])})(handler)

    options = {"model": "breast-cancer-logistic", "classes": ["rough", "smooth"]}
    with MockServer(answer) as server, coat_agent(server.url, **options) as agent:
        results = [agent.classify(row, str(number)) for number, row in enumerate(rows)]
    assert np.mean([each.local_label == each.label for each in results[60:]]) > 0.85


def test_a_graph_without_inner_layers_learns_from_its_outputs(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(
        build_model(labels="rgb", normalisation=(0, 255))
    )
    kinds = {"red": "warm", "orange": "warm", "blue": "cold", "cyan": "cold", "green": "plant"}

    def answer(handler):
        reply({"label": kinds[handler.headers["X-Sample-Id"]]})(handler)

    with MockServer(answer) as server, coat_agent(server.url, model=model, learn=True) as agent:
        results = [agent.classify(picture_file(colour), colour) for colour in [*kinds] * 5]
    assert [result.local_label for result in results[-5:]] == [*kinds.values()]


def check_features(settings, sample):
    plain, examined = load_classifier(settings), load_classifier(settings, features=True)
    probabilities, finer, features = examined.examine_prepared(examined.prepare(sample))
    assert np.array_equal(probabilities, plain.classify_picture(sample))
    assert finer == pytest.approx(probabilities, abs=0.01)
    assert len(features) == sum(examined.view_sizes()) <= 3584 and features.any()


@pytest.mark.parametrize("name", sorted(bundled_models().keys() - {"breast-cancer-logistic"}))
def test_reading_inner_layers_changes_no_output(name):
    check_features(ModelSettings(model=name), picture_file("brown"))


def test_nor_does_it_for_other_peoples_models(shared_data):
    sample = next((shared_data / "images" / "imagenette").glob("**/*.[jJ]*[gG]")).read_bytes()
    for path in sorted((shared_data / "models").glob("*.tflite")):
        for mean, std in (((), ()), ((127.5,), (127.5,)), ((0,), (255,)), ((114,), (58,))):
            try:
                check_features(ModelSettings(model=str(path), mean=mean, std=std), sample)
                break
            except ConfigError:
                continue
        else:
            pytest.fail(f"{path.name} did not load")


def test_some_of_the_models_classes_narrow_its_answers():
    coat = clothes()[0][clothes()[1].argmax()]
    options = {"model": "mobilenet-v2", "policy": "always-local", "learn": False}
    with Agent(classes=["Goldfish", "sweatshirt", "volcano"], **options) as agent:
        assert agent.classify(coat).label == "sweatshirt"


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"classes": ["cat, dog"]}, "two names or more"),
        ({"classes": ["cat", " "]}, "none of them empty"),
        ({"classes": [*map(str, range(201))]}, "at most 200"),
        ({"classes": ["cat", "coat"], "learn": "no"}, "lacks cat.*remove --no-learn"),
    ],
)
def test_classes_that_cannot_work_are_refused(options, remedy):
    with pytest.raises(ConfigError, match=remedy):
        Agent(model="fashion-small", policy="always-local", **options)


def test_the_meters_demo_shows_the_offloads_falling():
    done = run_agent("--demo", "meters", "--limit", 400, "--seed", 1, "--in-flight", 1)
    table = {line[:12].strip(): line.split()[-3:] for line in done.stderr.splitlines()}
    first, last = (float(table[name][0].rstrip("%")) for name in ("1 to 100", "201 to 400"))
    assert done.returncode == 0 and len(done.results) == 400 and last < first * 0.6
    assert float(table["all"][2]) < 0.2
    assert "remove --demo" in run_agent("--demo", "meters", "--model", "mobilenet-v2").stderr
