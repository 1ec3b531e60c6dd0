import csv
import hashlib
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edge_agent import Agent, ConfigError
from edge_agent.model.images import open_picture
from edge_agent.outputs import base, training_set
from edge_agent.outputs.training_set import TrainingSet
from edge_agent.records import Row
from support.agents import coat_agent, fill_folder, picture
from support.mock_server import MockServer, reply
from support.outcomes import classify_clothes, outcome
from support.servers import picture_file
from support.waiting import wait_until


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def rows(folder):
    (path,) = files(folder)
    with path.open(newline="") as file:
        return list(csv.reader(file))


def test_offloaded_pictures_are_filed_under_the_servers_label(coat_server, tmp_path):
    options = {"policy": "fixed", "thresholds": 0.8, "keep_dir": tmp_path}
    with Agent(model="fashion-small", server=coat_server, **options) as agent:
        results = classify_clothes(agent, 60)
    offloaded = {(r.label, r.id) for r in results if r.decided_by == "server"}
    assert 0 < len(offloaded) < 60
    assert {(p.parent.name, p.stem.rpartition("-")[0]) for p in files(tmp_path)} == offloaded
    with Image.open(files(tmp_path)[0]) as image:
        assert image.size == (28, 28)


NAMES = st.text() | st.sampled_from(["..", "../../x", "/x", ".", "a/b", "a\0", "é" * 400, "=1"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sets(NAMES, min_size=2, max_size=2), NAMES)
def test_names_stay_inside_the_folder_and_apart(tmp_path_factory, labels, sample_id):
    root = tmp_path_factory.mktemp("keep")
    output = TrainingSet(root / "a" / "b", 1e6, None, None)
    for label in labels:
        output.write(outcome(sample_id, label, picture_file()))
    assert [path.parents[1] for path in files(root)] == [root / "a" / "b"] * 2
    assert all(
        open_picture(p.read_bytes()).getcolors() == [(1024, (255, 0, 0))] for p in files(root)
    )


def test_rows_keep_their_numbers_and_run_no_formula(tmp_path):
    row = Row([-1.5], ["Size", "=note"], ["-1,5", "x;=1+1"])
    for sample_id in ("@SUM(A1)", "-7"):  # A restart between the two.
        TrainingSet(tmp_path, 1e6, ["size"], None).write(outcome(sample_id, "+cmd", row))
    assert rows(tmp_path) == [
        ["sample_id", "Size", "'=note", "server_label"],
        ["'@SUM(A1)", "-1.5", "x;'=1+1", "'+cmd"],
        ["-7", "-1.5", "x;'=1+1", "'+cmd"],
    ]


@pytest.mark.parametrize("payload", [picture_file(), Row([1.0], ["a", "b"], [1, "x" * 2000])])
def test_the_cap_holds_across_restarts_and_room_is_noticed(tmp_path, payload, monkeypatch, caplog):
    monkeypatch.setattr(training_set, "RECOUNT_S", 0)
    for run in range(3):
        output = TrainingSet(tmp_path, 30_000, ["a"], None)
        for n in range(20):
            output.write(outcome(f"{run}-{n}", payload=payload))
    assert 20_000 < sum(-(-p.stat().st_size // 4096) * 4096 for p in tmp_path.rglob("*")) <= 30_000
    assert output.dropped == 20 and caplog.text.count("its cap") == 3
    for path in files(tmp_path):
        path.unlink()
    wait_until(lambda: output.write(outcome(payload=payload)) or files(tmp_path))


def test_a_full_disk_is_said_once_and_leaves_no_torn_file(tmp_path, caplog):
    pictures, table = (TrainingSet(tmp_path / name, 1e6, ["a"], None) for name in ("p", "t"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        for n in range(5):
            pictures.write(outcome(n, payload=picture_file()))
            table.write(outcome(n, payload=Row([1.0], ["a"], [1])))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (pictures.dropped, table.dropped, caplog.text.count("not keeping")) == (5, 3, 2)
    assert files(tmp_path / "p") == []
    assert rows(tmp_path / "t")[1:] == [["0", "1.0", "coat"], ["1", "1.0", "coat"]]


def test_kept_samples_cannot_feed_the_source(tmp_path):
    (tmp_path / "a.png").write_bytes(picture_file())
    with pytest.raises(ConfigError, match="outside the source"):
        Agent(
            model="fashion-small", policy="always-local", source=tmp_path, keep_dir=tmp_path / "k"
        )


class Stuck(base.Output):
    name, needs_payload = "stuck", True

    def __init__(self):
        super().__init__()
        self.released, self.written = threading.Event(), []

    def write(self, outcome):
        self.released.wait()
        self.written.append(outcome.result.id)


@pytest.mark.parametrize(("capacity", "max_bytes"), [(3, 10**6), (100, 3500)])
def test_a_slow_consumer_gets_a_bounded_queue(capacity, max_bytes):
    queued = base.Queued(stuck := Stuck(), capacity, max_bytes)
    for n in range(10):
        queued.write(outcome(n, payload=bytes(1000)))
    stuck.released.set()
    queued.close()
    assert (stuck.written, queued.dropped) == (["0", "1", "2"], 7)


def test_a_dead_consumer_does_not_hold_up_the_end(monkeypatch):
    monkeypatch.setattr(base, "CLOSE_TIMEOUT_S", 0.05)
    queued = base.Queued(stuck := Stuck(), 3)
    for n in range(10):
        queued.write(outcome(n))
    queued.close()
    assert queued.dropped == 10
    stuck.released.set()


def test_a_sample_is_kept_privately_under_what_the_server_said_whatever_the_prices(tmp_path):
    doubtful = reply({"label": "Other", "scores": {"Other": 0.9, "Coat": 0.1}})
    options = {"cost_fn": 20, "cost_offload": 0.1, "keep_dir": tmp_path / "kept"}
    with MockServer(doubtful) as server, coat_agent(server.url, **options) as agent:
        assert agent.classify(picture()).label == "coat"
    (path,) = files(tmp_path)
    assert path.parent.name == "other"
    assert not any(p.stat().st_mode & 0o007 for p in (path, path.parent, tmp_path / "kept"))


def test_agents_that_share_a_folder_keep_each_file_whole(tmp_path):
    def keep(agent_number):
        output = TrainingSet(tmp_path, 1e8, ["a"], None)
        for n in range(100):
            output.write(outcome(n, payload=picture_file((n, agent_number % 2, 0))))
            output.write(outcome(n, payload=Row([1.0], ["a"], [1])))
        return output.dropped

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(keep, range(4))) == [0] * 4
    pictures, (table,) = files(tmp_path / "coat"), tmp_path.glob("*.csv")
    assert len(pictures) == 200 and len(table.read_text().splitlines()) == 401
    assert all(hashlib.sha256(p.read_bytes()).hexdigest()[:12] in p.name for p in pictures)


def test_a_folder_waits_for_its_samples_to_be_kept(tmp_path, monkeypatch):
    monkeypatch.setattr("edge_agent.outputs.QUEUED_RESULTS", 0)
    options = {"source": fill_folder(tmp_path / "in", 30), "keep_dir": tmp_path / "kept"}
    with MockServer() as server, coat_agent(server.url, **options) as agent:
        agent.run()
    assert len(files(tmp_path / "kept")) == 30
