"""Nothing is lost to an outage: samples wait in the history, and events in the outbox."""

import io
import json
import math
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from PIL import Image

from edge_agent import Agent
from edge_agent.link import breaker
from edge_agent.pipeline import archive, late_answers
from edge_agent.records import Sample
from edge_agent.sources import Source
from edge_agent.storage.database import DatabaseError
from edge_agent.storage.history import History
from support.agents import ROWS, coat_agent, fill_folder, picture, run_agent, start_agent
from support.mock_server import MockServer, refusing_url, reply
from support.outcomes import lines_of
from support.waiting import wait_until

COAT, OTHER = ({"label": label, "channel_cost": 0.25} for label in ("coat", "other"))


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(archive, "TICK_S", 0.02)
    monkeypatch.setattr(breaker, "MAX_BACKOFF_S", 0.02)
    monkeypatch.setattr(late_answers, "MAX_PAUSE_S", 0.0)


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def asked_ids(server):
    return [post.headers["X-Sample-Id"] for post in server.posts]


def fall_back(state, count, **options):
    with refusing_url() as url, coat_agent(url, state_dir=state, **options) as agent:
        return [agent.classify(picture(index), f"p{index}") for index in range(count)]


def test_files_that_fell_back_are_answered_after_a_restart_though_they_have_gone(tmp_path, state):
    folder, output, events = fill_folder(tmp_path / "in", 12), tmp_path / "out", tmp_path / "events"
    options = ["--model", "fashion-small", "--policy", "always-offload", "--state-dir", state]
    options += ["--source", folder, "--output", output, "--events", events]
    with refusing_url() as url:
        assert "12 waiting" in run_agent(*options, "--server", url).stderr
    shutil.rmtree(folder)
    fill_folder(folder, 1).joinpath("0000.png").rename(folder / "new.png")
    with MockServer() as server:
        run_agent(*options, "--server", server.url)
    results = lines_of(output)
    assert sorted(asked_ids(server)) == sorted(result["id"] for result in results)
    assert [result["decided_by"] for result in results] == ["fallback"] * 12 + ["server"]
    history = run_agent("history", "--json", "--state-dir", state).results
    assert {(e["label"], e["decided_by"], "waiting" in e) for e in history} == {
        ("coat", "server", False)
    }
    changed = {result["id"] for result in results if result["label"] != "coat"}
    revised = lines_of(events, "revised")
    assert changed and sorted(event["id"] for event in revised) == sorted(changed)
    assert {(e["was"], e["label"], e["positive"]) for e in revised} == {("other", "coat", True)}


def test_the_most_valuable_are_asked_first_and_half_the_budget_is_left_to_live_samples(state):
    results = fall_back(state, 30, cost_fn=5, cost_offload=0.1)
    chances = {r.id: (r.level + 0.5) / 256 for r in results}
    stakes = {r.id: 1 - chances[r.id] if r.positive else 5 * chances[r.id] for r in results}
    options = {"state_dir": state, "cost_fn": 5, "cost_offload": 0.1, "budget": "10/hour"}
    with MockServer() as server, coat_agent(server.url, **options) as agent:
        wait_until(lambda: agent.status()["waiting"] == 25)
        assert agent.classify(picture(), "live").decided_by == "server"
    assert asked_ids(server) == [*sorted(stakes, key=lambda id: -stakes[id])[:5], "live"]
    assert agent.status()["history"]["late_cost"] == pytest.approx(0.5)


def test_a_late_answer_teaches_the_learner(state):
    fall_back(state, 8, learn=True)
    with MockServer() as server, coat_agent(server.url, state_dir=state, learn=True) as agent:
        wait_until(lambda: agent.status()["learning"]["answers"] == 8)
        assert agent.status()["waiting"] == 0 and len(server.posts) == 8


def test_a_sample_that_the_server_chokes_on_is_dropped_and_holds_up_nothing(state):
    fall_back(state, 10)

    def respond(handler):
        is_poison = handler.headers["X-Sample-Id"] == asked_ids(server)[0]
        (reply({"error": "no"}, 500) if is_poison else reply())(handler)

    with MockServer(respond) as server, coat_agent(server.url, state_dir=state) as agent:
        wait_until(lambda: agent.status()["waiting"] == 0)
    assert agent.status()["history"]["answered_late"] == 9
    assert agent.status()["history"]["dropped"] == 1


def test_a_server_that_fails_every_sample_costs_none_of_them_its_place(state):
    fall_back(state, 3)
    with (
        MockServer(script=[reply({}, 502)] * 30) as server,
        coat_agent(server.url, state_dir=state) as agent,
    ):
        wait_until(lambda: agent.status()["waiting"] == 0)
    assert agent.status()["history"]["answered_late"] == 3


@pytest.mark.parametrize("options", [{"budget": "0/day"}, {}])
def test_a_sample_that_the_budget_or_the_server_refused_does_not_wait(state, options):
    with (
        MockServer(reply({}, 400)) as server,
        coat_agent(server.url, state_dir=state, **options) as agent,
    ):
        assert agent.classify(picture()).decided_by == "fallback"
        assert [entry.waiting for entry in agent.history()] == [False]


def test_a_late_picture_is_cut_to_its_region_just_once(state):
    stripes = np.zeros((40, 80, 3), np.uint8)
    stripes[:, 40:60] = 255
    options = {"state_dir": state, "region": (0.5, 0, 1, 1)}
    with refusing_url() as url, coat_agent(url, **options) as agent:
        agent.classify(stripes)
    with MockServer() as server, coat_agent(server.url, **options):
        sent = np.asarray(Image.open(io.BytesIO(wait_until(lambda: server.posts)[0].body)))
    assert np.array_equal(sent, stripes[:, 40:, 0])


def test_a_late_row_has_the_servers_columns_and_no_text_is_stored(state):
    header, first = ([*line.split(",")] for line in ROWS.read_text().splitlines()[:2])
    row = dict(zip(header, first, strict=True)) | {"age": "41", "patient": "A. Private"}
    options = {"model": "breast-cancer-logistic", "policy": "always-offload", "state_dir": state}
    with refusing_url() as url, Agent(server=url, **options) as agent:
        label = agent.classify(row).label
    assert b"Private" not in (state / "history.sqlite").read_bytes()
    with (
        MockServer(reply({"label": label}), info={"features": ["age"]}) as server,
        Agent(server=server.url, **options),
    ):
        assert json.loads(wait_until(lambda: server.posts)[0].body) == {"features": {"age": 41}}


class Film(Source):
    """Five frames a second of a plain scene, with something moving in the given seconds."""

    def __init__(self, seconds, *visits):
        super().__init__()
        self.seconds, self.visits = seconds, visits

    def __iter__(self):
        for frame in range(5 * self.seconds):
            pixels = np.zeros((120, 160, 3), np.uint8)
            is_visited = any(first <= frame / 5 < last for first, last in self.visits)
            pixels[40:80, 11 * frame % 120 :][:, :40] = 255 * is_visited
            name = f"{'dog' if is_visited else 'empty'}-{frame}"
            yield Sample(
                name, Image.fromarray(pixels), captured_at_s=1e9 + frame / 5, is_frame=True
            )


def by_name(handler):
    reply(COAT if handler.headers["X-Sample-Id"].startswith("dog") else OTHER)(handler)


def test_each_visit_of_an_outage_is_told_once_and_few_frames_wait(tmp_path, state):
    options = {"state_dir": state, "events": tmp_path / "events", "positive": "coat"}
    options |= {"cost_fp": 1000, "cost_offload": 0.1, "in_flight": 1}  # Alone, it says negative.
    with refusing_url() as url, coat_agent(url, **options) as agent:
        agent.run(Film(120, (20, 55), (80, 84)))
    assert 39 <= agent.status()["waiting"] <= 45 and not lines_of(options["events"])
    with (
        MockServer(by_name) as server,
        MockServer() as phone,
        coat_agent(server.url, webhook=phone.url, **options) as agent,
    ):
        agent.run(Film(0))
    ended = lines_of(options["events"], "visit_ended")
    assert sorted((e["first"], e["seconds"]) for e in ended) == [("dog-100", 34), ("dog-400", 3)]
    assert [event["late"] for event in lines_of(options["events"], "visit_started")] == [True] * 2
    assert [Image.open(io.BytesIO(post.body)).size for post in phone.posts] == [(160, 120)] * 2


def test_a_visit_that_was_told_during_the_outage_is_not_told_again(tmp_path, state):
    options = {"state_dir": state, "events": tmp_path / "events", "positive": "coat"}
    options |= {"cost_fn": 1000, "cost_offload": 0.1}  # The device alone always says positive.
    with refusing_url() as url, coat_agent(url, **options) as agent:
        agent.run(Film(30, (0, 30)))
    with MockServer(by_name) as server, coat_agent(server.url, **options) as agent:
        agent.run(Film(0))
        visits = [entry for entry in agent.history() if entry.visit]
        assert [(visit.decided_by, visit.has_picture) for visit in visits] == [("server", True)]
    assert 30 <= len(server.posts) <= 31
    assert [event["type"] for event in lines_of(options["events"])] == [
        "visit_started",
        "visit_ended",
    ]


def test_waiting_samples_and_unsent_events_survive_a_kill(tmp_path, state):
    options = ["--model", "fashion-small", "--policy", "always-offload", "--state-dir", state]
    options += ["--cost-fn", 1000, "--cost-offload", 0.1]
    watching = ["--source", fill_folder(tmp_path / "in", 3), "--watch", "--output", tmp_path / "o"]

    def stored():
        listing = run_agent("history", "--json", "--state-dir", state).results
        return len(listing) == 3 and b"visit_started" in (state / "history.sqlite-wal").read_bytes()

    with refusing_url() as url:
        arguments = [*options, *watching, "--server", url, "--webhook", url]
        with start_agent(*arguments, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(stored)
            finally:
                process.send_signal(signal.SIGKILL)
    for posts in (1, 0):
        with MockServer() as server, MockServer() as phone:
            again = {"state_dir": state, "webhook": phone.url}
            with coat_agent(server.url, **again) as agent:
                wait_until(lambda: agent.status()["history"]["answered_late"] == 3)
            assert len(phone.posts) == posts and len(server.posts) == 3 * posts
            for post in phone.posts:
                assert parse_qs(urlsplit(post.path).query)["type"] == ["visit_started"]
                assert Image.open(io.BytesIO(post.body)).size == (28, 28)


@pytest.mark.parametrize("status", [404, 408, 502])
def test_a_proxy_whose_server_is_away_loses_no_sample(state, status):
    with (
        MockServer(reply({}, status)) as server,
        coat_agent(server.url, state_dir=state) as agent,
    ):
        for index in range(4):
            agent.classify(picture(index))
        wait_until(lambda: len(server.posts) > 30)
        server.respond = reply()
        wait_until(lambda: agent.status()["history"]["answered_late"] == 4)


def test_an_answer_that_cannot_be_stored_is_not_bought_again(state, monkeypatch):
    fall_back(state, 3)
    refusals, answer_late = [], History.answer_late

    def refuse_at_first(*arguments):
        refusals.append(True)
        if len(refusals) < 10:
            raise DatabaseError("the disk is full")
        return answer_late(*arguments)

    monkeypatch.setattr(History, "answer_late", refuse_at_first)
    with MockServer() as server, coat_agent(server.url, state_dir=state) as agent:
        wait_until(lambda: agent.status()["waiting"] == 0)
    assert len(server.posts) == 3
    assert json.loads(run_agent("status", "--json", "--state-dir", state).stdout)["waiting"] == 0


def test_a_folder_that_is_run_again_waits_once_and_a_person_still_wins(tmp_path, state):
    options = {"state_dir": state, "source": fill_folder(tmp_path / "in", 3)}
    for _ in range(3):
        with refusing_url() as url, coat_agent(url, **options) as agent:
            agent.run()
            agent.correct("0001.png", "other")
        assert agent.status()["waiting"] == 2


def test_a_watched_file_is_stored_before_it_is_marked_as_done(tmp_path, state, monkeypatch):
    monkeypatch.setattr(archive, "TICKS_PER_WRITE", math.inf)
    options = {"state_dir": state, "source": fill_folder(tmp_path / "in", 3), "watch": True}
    stored = []

    def count_stored(*_, **__):
        with closing(sqlite3.connect(state / "history.sqlite")) as connection:
            stored.extend(connection.execute("SELECT waiting FROM totals").fetchone())

    with refusing_url() as url, coat_agent(url, limit=3, in_flight=1, **options) as agent:
        monkeypatch.setattr(agent._source, "done", count_stored)
        agent.run()
    assert stored == [1, 2, 3]


def test_samples_lost_with_the_whole_file_are_counted(state):
    fall_back(state, 5)
    (state / "history.sqlite").write_bytes(b"not a database" * 100)
    with refusing_url() as url, coat_agent(url, state_dir=state) as agent:
        wait_until(lambda: agent.status()["history"]["dropped"] == 5)
        assert agent.status()["history"]["problem"] is None
