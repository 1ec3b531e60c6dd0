"""What was learned outlives stops, crashes and damage."""

import errno
import json
import random
import shutil
import signal
import subprocess
import threading
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from edge_agent import Agent, ConfigError
from edge_agent.link import clock
from edge_agent.pipeline import upkeep
from edge_agent.storage.state import StateFolder
from edge_agent.storage.store import FORMAT, DamagedError, Store
from support.agents import coat_agent, fill_folder, picture, run_agent, start_agent
from support.mock_server import MockServer, held
from support.waiting import wait_until

FIXTURES = Path(__file__).parent / "states"


@pytest.fixture
def server():
    with MockServer() as server:
        yield server


def learn(server, folder, samples, **options):
    """Return the policy's curve from before and after."""
    options = {"policy": "hi-bayes", "learn": False} | options
    with coat_agent(server.url, state_dir=folder, **options) as agent:
        before = agent.status()["levels"]["curve"]
        for index in range(samples):
            agent.classify(picture(index))
        return before, agent.status()["levels"]["curve"]


def samples_saved(folder):
    return Store(folder / "state.json").read()["ledger"]["samples"]


def test_learning_and_counts_carry_on_through_other_prices_and_policies(server, tmp_path):
    fresh, learned = learn(server, tmp_path, 40)
    assert learned != fresh
    learn(server, tmp_path, 5, policy="always-offload")
    resumed, _ = learn(server, tmp_path, 1, cost_fn=50, cost_offload=3)
    assert resumed["mean"] == pytest.approx(learned["mean"], abs=0.02)
    assert (
        json.loads(run_agent("status", "--json", "--state-dir", tmp_path).stdout)["samples"] == 46
    )


@pytest.mark.parametrize(
    "change", [{"model": "fashion-large"}, {"resize": "crop"}, {"positive": "other"}], ids=str
)
def test_another_model_or_task_sets_the_state_aside(server, tmp_path, caplog, change):
    fresh, _ = learn(server, tmp_path, 9)
    before, _ = learn(server, tmp_path, 2, **change)
    assert before == fresh
    assert "set aside" in caplog.text
    assert (samples_saved(tmp_path), samples_saved(tmp_path / "set-aside.1")) == (2, 9)
    learn(server, tmp_path, 1)
    assert samples_saved(tmp_path) == 10


@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2] + b"\0" * 999,
        lambda b: b"",
        lambda b: b.replace(b'"samples":7', b'"samples":8'),
    ],
    ids=["torn", "empty", "one digit"],
)
def test_a_damaged_file_gives_way_to_the_copy_before_it(server, tmp_path, damage):
    learn(server, tmp_path, 4)
    learn(server, tmp_path, 3)
    previous = Store(tmp_path / "state.previous.json").read()["ledger"]["samples"]
    (tmp_path / "state.json").write_bytes(damage((tmp_path / "state.json").read_bytes()))
    learn(server, tmp_path, 1)
    assert 4 <= previous < 7 and samples_saved(tmp_path) == previous + 1


def test_with_no_good_copy_it_starts_afresh(server, tmp_path, caplog):
    (tmp_path / "state.json").write_bytes(b"\0" * 4096)
    learn(server, tmp_path, 1)
    assert samples_saved(tmp_path) == 1 and "damaged" in caplog.text


def test_the_reader_gives_the_truth_or_nothing_whatever_the_bytes(tmp_path):
    rng, store, content = (
        random.Random(0),
        Store(tmp_path / "s.json"),
        {"a": [1.5, "é"], "b": {"c": 2}},
    )
    store.write(content)
    good, refused = store.path.read_bytes(), 0
    for _ in range(3000):
        at = rng.randrange(len(good))
        junk = rng.choice(
            [rng.randbytes(rng.randrange(4)), b"[" * 5000, b"9" * 5000, b"null", b"\0"]
        )
        store.path.write_bytes(good[:at] + junk + good[at + rng.choice([0, 1, 5, 999]) :])
        try:
            assert store.read() == content
        except (DamagedError, ConfigError):
            refused += 1
    assert refused > 2500


def test_a_newer_format_is_refused_and_left_alone(server, tmp_path):
    learn(server, tmp_path, 1)
    newer = (tmp_path / "state.json").read_bytes().replace(b'"format":1', b'"format":99')
    (tmp_path / "state.json").write_bytes(newer)
    with pytest.raises(ConfigError, match="newer edge-agent"):
        learn(server, tmp_path, 1)
    assert (tmp_path / "state.json").read_bytes() == newer


@pytest.fixture
def eager_saves(monkeypatch):
    for name in ("TICK_S", "FIRST_SAVE_S", "SAVE_INTERVAL_S"):
        monkeypatch.setattr(upkeep, name, 0.01)


def test_the_saved_status_is_of_the_same_moment_as_the_saved_learning(tmp_path, eager_saves):
    with Agent(model="fashion-small", policy="always-local", state_dir=tmp_path) as agent:
        while not (saved := Store(tmp_path / "state.json").read()):
            agent.classify(picture())
    assert saved["status"]["samples"] == saved["ledger"]["samples"] > 0


def test_two_agents_cannot_share_a_folder(server, tmp_path):
    with (
        coat_agent(server.url, state_dir=tmp_path),
        pytest.raises(ConfigError, match="another agent"),
    ):
        coat_agent(server.url, state_dir=tmp_path)


def test_a_full_disk_keeps_the_last_good_state(server, tmp_path, caplog, eager_saves, monkeypatch):
    def full(descriptor):
        tries.append(descriptor)
        raise OSError(errno.ENOSPC, "No space left on device")

    learn(server, tmp_path, 3)
    tries = []
    with coat_agent(server.url, state_dir=tmp_path) as agent, monkeypatch.context() as disk:
        disk.setattr("os.fsync", full)
        assert [agent.classify(picture()).decided_by for _ in range(3)] == ["server"] * 3
        wait_until(lambda: len(tries) > 2)
        assert samples_saved(tmp_path) == 3
    assert caplog.text.count("cannot save") == 1
    assert samples_saved(tmp_path) == 6


@pytest.mark.parametrize(("stop", "answers"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_a_signal_finishes_or_falls_back_what_is_in_flight_then_saves(tmp_path, stop, answers):
    release = threading.Event()
    arguments = ["--model", "fashion-small", "--source", fill_folder(tmp_path / "in", 99)]
    arguments += ["--policy", "always-offload", "--state-dir", tmp_path / "state", "--deadline", 50]
    with MockServer(held(release)) as server:
        process = start_agent(*arguments, "--server", server.url, stdout=subprocess.PIPE)
        wait_until(lambda: len(server.posts) == 8)
        process.send_signal(stop)
        if answers:
            release.set()
        results = [json.loads(line) for line in process.communicate()[0].splitlines()]
        release.set()
    assert process.returncode == 0
    assert (
        len({result["id"] for result in results})
        == len(results)
        == samples_saved(tmp_path / "state")
    )
    in_flight = {post.headers["X-Sample-Id"] for post in server.posts}
    endings = {result["decided_by"] for result in results if result["id"] in in_flight}
    assert in_flight <= {result["id"] for result in results}
    assert endings == {"server" if answers else "fallback"}


def test_after_kill_9_a_watched_folder_goes_on_where_it_was(server, tmp_path):
    folder, state, output = fill_folder(tmp_path / "in", 20), tmp_path / "state", tmp_path / "out"
    arguments = ["--model", "fashion-small", "--source", folder, "--watch", "--server", server.url]
    arguments += ["--state-dir", state, "--output", output]
    process = start_agent(*arguments)
    wait_until(lambda: (state / "state.json").exists() and samples_saved(state) == 20)
    process.kill()
    process.wait()
    shutil.copy(folder / "0000.png", folder / "new.png")
    assert run_agent(*arguments, "--limit", 1).returncode == 0
    ids = [json.loads(line)["id"] for line in output.read_text().splitlines()]
    assert len(ids) == len(set(ids)) == samples_saved(state) == 21


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_released_format_opens_whole(server, tmp_path, caplog, monkeypatch, version):
    folder = shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "state")
    saved = Store(folder / "state.json").read()
    assert len(saved["policies"]) == 9
    for name, state in saved["policies"].items():
        options = {
            "policy": name,
            "thresholds": 0.9 if name == "fixed" else None,
            "state_dir": folder,
        }
        with Agent(model="fashion-small", server=server.url, cost_offload=0.1, **options) as agent:
            build = partial(agent.settings.build_policy, name, agent.local_model.task.costs, None)
            assert agent.status()["samples"] == saved["ledger"]["samples"] > 0
        with closing(StateFolder(folder, saved["identity"])) as opened:
            assert json.loads(json.dumps(opened.restored(build).state())) == state
    shown = json.loads(run_agent("status", "--json", "--state-dir", folder).stdout)
    assert shown.items() >= (saved["status"] | {"live": False}).items()
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: 60.0, time=lambda: 0.0))
    with coat_agent(server.url, budget="5000/month", state_dir=folder) as agent:
        assert agent.status()["budget"][0]["used"] == saved["ledger"]["offloads"] > 0
    assert not caplog.records
