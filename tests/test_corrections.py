"""A person's answers, from Python and from the command line."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

from edge_agent import Agent, ConfigError
from edge_agent.pipeline import archive
from support.agents import clothes, coat_agent, fill_folder, picture, run_agent
from support.mock_server import MockServer, refusing_url, reply
from support.outcomes import lines_of
from support.servers import picture_file
from support.waiting import wait_until


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "TICK_S", 0.02)
    return tmp_path / "state"


@pytest.fixture
def server():
    with MockServer() as always_coat:
        yield always_coat


def learned(agent):
    return agent.status()["learning"]["classes"]


def changes_in(path):
    return [(e["was"], e["label"], e["decided_by"]) for e in lines_of(path, "revised")]


@pytest.mark.parametrize("has_history", [True, False])
def test_a_correction_replaces_the_servers_answer_until_it_is_undone(
    tmp_path, state, server, has_history
):
    options = {"state_dir": state if has_history else None, "events": tmp_path / "events"}
    with coat_agent(server.url, learn=True, **options) as agent:
        agent.classify(picture(), "a")
        entry = agent.correct("a", " OTHER ")
        assert (entry.label, entry.positive, entry.was) == ("other", False, "coat")
        assert agent.history() == [entry] and entry.decided_by == "person"
        assert learned(agent) == {"other": 1}
        again = agent.classify(picture(), "b")
        assert (again.label, again.reason, len(server.posts)) == ("other", "corrected", 1)

        assert agent.correct("a", None).decided_by == "server"
        assert learned(agent) == {"coat": 1}
        assert agent.classify(picture(), "c").decided_by == "server"
    assert changes_in(options["events"]) == [
        ("coat", "other", "person"),
        ("other", "coat", "server"),
    ]


def test_an_unknown_id_and_an_impossible_class_are_refused(server):
    with coat_agent(server.url) as agent:
        agent.classify(picture(), "a")
        with pytest.raises(LookupError, match="'b'"):
            agent.correct("b", "coat")
        with pytest.raises(ConfigError, match="add 'hat' to --classes"):
            agent.correct("a", "hat")
        for label in ("", "two\nlines", "x" * 201):
            with pytest.raises(ConfigError, match="one line"):
                agent.correct("a", label)


def test_a_person_alone_teaches_own_classes_and_can_name_a_new_one(state):
    images, is_coat = clothes()
    names = np.where(is_coat, "coat", "shirt").tolist()
    options = {"model": "fashion-small", "policy": "always-local", "state_dir": state}
    options["classes"] = ["coat", "shirt", "hat"]
    with Agent(**options) as agent:
        for index in range(60):
            agent.classify(images[index], str(index))
        for _ in range(25):
            (offered,) = agent._archive.corrections.entries("useful", 1)
            agent.correct(offered.id, names[int(offered.id)])
        assert agent.status()["learning"]["answers"] == 25
        agent.classify(np.full((28, 28), 255, np.uint8), "blank")
        agent.correct("blank", "blank page")
    with Agent(**options) as agent:
        assert agent.classify(np.full((28, 28), 250, np.uint8)).label == "blank page"
        right = [agent.classify(images[index]).label == names[index] for index in range(60, 260)]
    assert np.mean(right) > 0.75


def test_corrections_are_learned_again_if_a_crash_lost_the_learners_file(state, server):
    with coat_agent(server.url, learn=True, state_dir=state) as agent:
        agent.classify(picture(), "a")
        agent.correct("a", "other")
    for _ in range(2):
        with coat_agent(server.url, learn=True, state_dir=state) as agent:
            assert agent.status()["learning"]["answers"] <= 2 and learned(agent) == {"other": 1}
        (state / "answers.npz").unlink()


def test_a_folder_of_examples_leaves_corrections_alone(tmp_path, state):
    (tmp_path / "examples").mkdir()
    for name in "abc":
        fill_folder(tmp_path / "examples" / name, 2)
    options = {"model": "fashion-small", "policy": "always-local", "state_dir": state}
    options |= {"examples": tmp_path / "examples", "history_mb": 0}
    with Agent(**options) as agent:
        agent.classify(picture(9), "x")
        agent.correct("x", "b")
    with Agent(**options) as agent:
        assert agent.classify(picture(9)).reason == "corrected"
    assert not list(state.glob("history*"))


def test_a_corrected_scene_is_not_asked_about_again(state, server):
    rng = np.random.default_rng(0)

    texture = rng.integers(0, 50, (120, 160, 3))

    def look(brightness=100):
        frame = (brightness + texture + rng.integers(0, 4, texture.shape)).astype(np.uint8)
        return agent.classify(frame, live=True)

    with coat_agent(server.url, state_dir=state, repeat_seconds=1e-9) as agent:
        agent.correct(look().id, "other")
        assert {look().label for _ in range(5)} == {"other"} and len(server.posts) == 1
        assert look(brightness=200).decided_by == "server"


def test_a_person_outranks_a_late_answer(state, server):
    with refusing_url() as url, coat_agent(url, state_dir=state) as agent:
        for name in "ab":
            agent.classify(picture(), name)
            agent.correct(name, "other")
        assert agent.status()["waiting"] == 0
        assert agent.correct("b", None).waiting
    with coat_agent(server.url, state_dir=state) as agent:
        wait_until(lambda: agent.status()["waiting"] == 0)
        assert [(e.id, e.decided_by) for e in agent.history()] == [("b", "server"), ("a", "person")]


def test_the_command_corrects_a_running_agent_and_a_stopped_one(tmp_path, state, server):
    options = {"state_dir": state, "learn": True, "events": tmp_path / "events"}
    with coat_agent(server.url, **options) as agent:
        agent.classify(picture(), "a\x1b[2J")
        agent.history()
        done = run_agent("correct", "a\x1b[2J", "--state-dir", state, "Other")
        assert done.stdout.endswith(
            r"a\x1b[2J  other (negative, by person, was coat, a visit)" + "\n"
        )
        wait_until(lambda: learned(agent) == {"other": 1})
    assert run_agent("correct", "a\x1b[2J", "--undo", "--state-dir", state).returncode == 0
    assert "coat (positive, by server," in run_agent("history", "--state-dir", state).stdout
    with coat_agent(server.url, **options) as agent:
        assert learned(agent) == {"coat": 1}
    assert len(changes_in(options["events"])) == 2

    for arguments, message in [(["b", "coat"], "has no 'b'"), (["a"], "or else --undo")]:
        refused = run_agent("correct", *arguments, "--state-dir", state)
        assert refused.returncode == 78 and message in refused.stderr
    shutil.rmtree(state)
    state.mkdir()
    assert "holds no history" in run_agent("history", "--state-dir", state).stderr


@pytest.mark.parametrize("model", ["mobilenet-v2", "fashion-small"])
def test_a_stored_picture_is_small_and_keeps_its_proportions(state, server, model):
    server.respond = reply({"label": "other"})  # A visit would have a larger picture.
    with coat_agent(server.url, model=model, state_dir=state, region=(0, 0, 1, 0.5)) as agent:
        agent.classify(picture_file(size=(1600, 1600), format="JPEG", comment=b"private"), "a")
        stored = agent._archive.corrections.picture("a", agent.history()[0].entry)
    assert Image.open(io.BytesIO(stored)).size == (448, 224) and b"private" not in stored


@pytest.mark.parametrize(("last", "expected"), [("hat", "hat"), (None, None)])
def test_the_last_word_on_a_sample_holds_after_every_restart(state, last, expected):
    options = {"model": "fashion-small", "policy": "always-local", "state_dir": state}
    options["classes"] = ["coat", "shirt", "hat"]
    with Agent(**options) as agent:
        for name, label in [("a", "shirt"), ("b", last)]:
            agent.classify(picture(), name)
            agent.correct(name, label)
    for _ in range(3):
        with Agent(**options) as agent:
            result = agent.classify(picture())
            assert (result.label if result.reason == "corrected" else None) == expected


def test_an_untaught_device_offers_even_what_its_model_is_sure_of(state):
    options = {"classes": ["cat", "fox", "empty"], "policy": "always-local", "state_dir": state}
    with Agent(**options) as agent:
        assert agent.classify(picture_file("grey")).level > 240
        assert len(agent._archive.corrections.entries("useful", 5)) == 1


def test_a_new_class_reaches_similar_photos_and_no_others(shared_data):
    folders = sorted(
        path for path in (shared_data / "images/imagenette").iterdir() if path.is_dir()
    )
    taught, other = (sorted(folder.iterdir()) for folder in (folders[0], folders[9]))
    with Agent(model="mobilenet-v2", policy="always-local", learn=True) as agent:
        for photo in taught[:3]:
            agent.correct(agent.classify(photo).id, "my catch")
        follows, strays = (
            sum(agent.classify(photo).label == "my catch" for photo in photos[3:23])
            for photos in (taught, other)
        )
    assert follows >= 16 and strays <= 2


def test_a_correction_is_learned_after_earlier_ones_have_left_the_history(state, server):
    with coat_agent(server.url, learn=True, state_dir=state, history_mb=0.2) as agent:
        agent.classify(picture(), "old")
        for label in ("other", None):
            agent.correct("old", label)
        for index in range(1, 150):
            agent.classify(picture(index), str(index))
        assert "old" not in [entry.id for entry in agent.history(1000)]
        agent.correct("149", "other")
        assert agent.classify(picture(149)).reason == "corrected"
