"""What may wait for what: a slow output or disk holds up the source, and nothing else."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_agent import Agent
from edge_agent.outputs.base import Output
from edge_agent.pipeline import reporter, upkeep
from edge_agent.sources import watch
from edge_agent.sources.base import TICK_S
from edge_agent.storage.store import Store
from edge_agent.system import systemd
from support.agents import coat_agent, fill_folder, picture
from support.mock_server import MockServer, held, trickle
from support.waiting import wait_until


class Stall:
    """A call that blocks until the test releases it."""

    def __init__(self):
        self.entered, self.released = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.entered.set()
        assert self.released.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()


class Scripted(Output):
    name = "scripted"

    def __init__(self, on_write=lambda outcome: None):
        super().__init__()
        self.on_write, self.works, self.ids = on_write, True, []

    def write(self, outcome):
        self.on_write(outcome)
        self.ids.append(outcome.result.id)

    def flush(self):
        return self.works


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


@pytest.fixture(autouse=True)
def eager_saves(monkeypatch):
    for name in ("TICK_S", "FIRST_SAVE_S", "SAVE_INTERVAL_S"):
        monkeypatch.setattr(upkeep, name, 0.01)


def test_close_waits_for_a_call_under_way(tmp_path, pool):
    class SlowPath(os.PathLike):
        def __fspath__(self):
            stall()
            return str(fill_folder(tmp_path / "in", 1) / "0000.png")

    agent = Agent(model="fashion-small", policy="always-local", output=tmp_path / "out")
    with Stall() as stall:
        call = pool.submit(agent.classify, SlowPath(), "slow")
        stall.entered.wait()
        closing = pool.submit(agent.close)
        with pytest.raises(RuntimeError, match="stopped"):
            wait_until(lambda: not agent.classify(picture()))
        assert not closing.done()
    closing.result()
    assert json.loads((tmp_path / "out").read_text().splitlines()[-1])["id"] == call.result().id


def test_close_ends_a_run_on_another_thread(tmp_path, pool):
    agent = Agent(
        model="fashion-small", policy="always-local", source=fill_folder(tmp_path, 1), watch=True
    )
    running = pool.submit(agent.run)
    wait_until(lambda: agent.status()["samples"])
    agent.close()
    assert running.result(60) is None


def test_callbacks_may_wait_for_other_futures_and_may_close_the_agent(caplog):
    release, follow_ups = threading.Event(), []
    with MockServer(held(release)) as server, coat_agent(server.url) as agent:

        def follow_up(_):
            follow_ups.append(agent.submit(picture()).result())

        first = agent.submit(picture())
        for future in [first, *(agent.submit(picture()) for _ in range(7))]:
            future.add_done_callback(follow_up)
        release.set()
        for _ in range(200):
            agent.submit(picture()).add_done_callback(follow_up)
        wait_until(lambda: len(follow_ups) == 208)
        release.clear()
        agent.submit(picture()).add_done_callback(lambda _: follow_ups.append(agent.close()))
        release.set()
        wait_until(lambda: len(follow_ups) == 209)
    assert not caplog.records


def test_loading_models_leaves_standard_error_alone():
    program = """if True:
        import sys, threading, time
        from edge_agent import Agent
        load = lambda: Agent(model="mobilenet-v2", policy="always-local").close()
        threads, count = [threading.Thread(target=load) for _ in range(4)], 0
        [thread.start() for thread in threads]
        while any(thread.is_alive() for thread in threads):
            print(count := count + 1, file=sys.stderr)
            time.sleep(0.002)
        print("done", count, file=sys.stderr)
    """
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    *lines, last = done.stderr.splitlines()
    assert last == f"done {len(lines)}" and all(map(str.isdigit, lines))


def test_every_waiter_is_answered_though_an_output_raises():
    release = threading.Event()
    with MockServer(held(release)) as server, pytest.raises(ZeroDivisionError):  # noqa: SIM117
        with coat_agent(server.url, repeat_seconds=600) as agent:
            agent.add_output(Scripted(lambda outcome: 1 / 0))
            futures = [agent.submit(picture(), live=True) for _ in range(3)]
            release.set()
            answers = [future.result(60).decided_by for future in futures]
    assert answers == ["server", "repeat", "repeat"]


def test_a_stalled_output_holds_up_neither_deadlines_nor_the_status_nor_saving(tmp_path, pool):
    with (
        MockServer(trickle()) as server,
        coat_agent(server.url, deadline=1, state_dir=tmp_path) as agent,
    ):
        futures = [agent.submit(picture()) for _ in range(3)]
        with Stall() as stall:
            agent.add_output(Scripted(stall))
            assert [future.result(60).reason for future in futures] == ["timeout"] * 3
            assert stall.entered.wait(60)
            source = pool.submit(agent.classify, b"")
            wait_until(lambda: agent.status()["samples"] == 4)
            saved = Store(tmp_path / "state.json")
            wait_until(lambda: (saved.read() or {}).get("ledger", {}).get("samples") == 4)
            assert not source.done()


@pytest.mark.parametrize("slow", ["the disk", "the estimates"])
def test_local_answers_wait_for_neither(slow, tmp_path, monkeypatch, pool):
    options = {"policy": "fixed", "thresholds": (0, 0.5), "budget": "9/day", "state_dir": tmp_path}
    with MockServer() as server, coat_agent(server.url, **options) as agent, Stall() as stall:
        if slow == "the disk":
            monkeypatch.setattr(os, "fsync", stall)
        else:
            total = reporter.total
            monkeypatch.setattr(reporter, "total", lambda period: stall() or total(period))
        futures = [agent.submit(picture(index), live=True) for index in range(8)]
        assert stall.entered.wait(60)
        coat = next(
            n for n, f in enumerate(futures) if f.done() and f.result().decided_by == "local"
        )
        assert pool.submit(agent.classify, picture(coat)).result(30).decided_by == "local"
        if slow == "the disk":
            assert pool.submit(agent.status).result(30)["budget"]


def test_a_watched_file_whose_result_was_lost_is_tried_again(tmp_path, monkeypatch, pool):
    monkeypatch.setattr(watch, "QUIET_S", 0.01)
    options = {"source": fill_folder(tmp_path / "in", 3), "watch": True, "state_dir": tmp_path}
    output = Scripted(lambda outcome: setattr(output, "works", len(output.ids) >= 4))
    with Agent(model="fashion-small", policy="always-local", **options) as agent:
        agent.add_output(output)
        pool.submit(agent.run)
        wait_until(lambda: len(output.ids) == 7)
    assert sorted(output.ids[4:]) == ["0000.png", "0001.png", "0002.png"]


def test_an_output_that_hangs_on_the_last_result_starves_the_watchdog(tmp_path, pool, monkeypatch):
    feeds = []
    monkeypatch.setattr(systemd.Watchdog, "feed", lambda _: feeds.append(True))
    options = {"source": fill_folder(tmp_path / "in", 1), "watch": True}
    with (
        MockServer(held(release := threading.Event())) as server,
        coat_agent(server.url, **options) as agent,
        Stall() as stall,
    ):
        agent.add_output(Scripted(stall))
        pool.submit(agent.run)
        wait_until(lambda: server.posts and len(feeds) > 3)
        release.set()
        stall.entered.wait()
        fed = len(feeds)
        time.sleep(4 * TICK_S)
        assert len(feeds) <= fed + 1
