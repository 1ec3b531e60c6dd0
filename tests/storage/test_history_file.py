"""The history's file: its bound, its privacy, and what a bad disk does to it."""

import random
import resource
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from edge_agent.records import Entry, Verdict
from edge_agent.storage import batch
from edge_agent.storage.batch import Content, Record
from edge_agent.storage.history import History
from support.agents import coat_agent, picture
from support.mock_server import MockServer
from support.waiting import wait_until


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.sqlite"


@pytest.fixture
def opened(path):
    histories = []

    def open_history(max_bytes=2e6):
        for history in histories:
            history.database.close()
        histories.append(History(path, max_bytes))
        histories[-1].write()
        return histories[-1]

    yield open_history
    for history in histories:
        history.database.close()


def add(history, name, *, waits=False, size_bytes=20_000):
    entry = Entry(str(name), "cat", decided_by="fallback", waiting=waits)
    history.add(Record(entry, Content(bytes(size_bytes)), stake=1.0))
    history.write()


def disk_bytes(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


def ids(history):
    return [entry.id for entry in history.after(0, 10_000)]


def test_the_oldest_go_first_then_corrections_and_waiting_samples_last(path, opened):
    history = opened()
    add(history, "waiting", waits=True)
    add(history, "corrected")
    history.correct(history.find("corrected"), Verdict("dog", None))
    for number in range(300):
        add(history, number)
        assert disk_bytes(path) <= 2e6
    kept = ids(history)
    assert kept == ["waiting", "corrected", *map(str, range(302 - len(kept), 300))]
    assert len(kept) > 70
    for number in range(150):
        add(history, f"w{number}", waits=True)
    waiting, totals = history.status()
    assert ids(history) == [f"w{number}" for number in range(150 - waiting, 150)]
    assert waiting + totals.dropped == 151


def test_a_lower_limit_gives_the_disk_back(path, opened):
    history = opened()
    for number in range(100):
        add(history, number)
    assert ids(opened(500_000))[-1] == "99" and disk_bytes(path) <= 500_000


@pytest.mark.parametrize("seed", range(5))
def test_every_waiting_sample_is_still_waiting_or_answered_or_counted(opened, seed):
    rng, history, added, by_person = random.Random(seed), opened(400_000), 0, 0
    for step in range(150):
        chosen, action = history.waiting(1, 0), rng.random()
        if action < 0.7:
            add(history, step, waits=(waits := rng.random() < 0.7))
            added += waits
        elif action < 0.85 and chosen:
            verdict = rng.choice([Verdict("dog", None), None])
            assert history.answer_late(chosen[0], verdict, 0)
            assert not history.answer_late(chosen[0], verdict, 0)
        elif action < 0.9 and chosen:
            by_person += bool(history.correct(chosen[0], Verdict("dog", None)))
        elif action > 0.95:
            history = opened(400_000)
        waiting, totals = history.status()
        assert waiting == len(history.waiting(1000, 0))
        assert waiting + totals.answered_late + totals.dropped + by_person == added


def test_a_full_disk_holds_entries_back_and_counts_what_memory_cannot_hold(opened, monkeypatch):
    monkeypatch.setattr(batch, "MAX_UNWRITTEN_BYTES", 100_000)
    history, limits = opened(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        for number in range(8):
            add(history, number, waits=True)
        waiting, totals = history.status()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (waiting, totals.dropped) == (5, 3) and "history.sqlite" in totals.problem
    history.write()
    assert history.status()[1].problem is None
    history = opened()
    assert ids(history) == [*"01234"] and history.status()[1].dropped == 3


def test_waiting_samples_are_rescued_from_a_damaged_file(path, opened):
    history = opened()
    for number in range(20):
        add(history, number, waits=number < 5)
    history.database.close()
    with closing(sqlite3.connect(path)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'by_id'"
        (page,) = connection.execute(query).fetchone()
    with path.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(b"\xff" * 4096)
    add(history := opened(), "new")
    assert "damaged" in history.status()[1].problem
    history.write()
    assert ids(history) == [*"01234", "new"] and history.status()[0] == 5
    assert history.content(history.find("4")).picture == bytes(20_000)


@pytest.mark.parametrize("seed", range(12))
def test_no_damage_stops_classification_or_the_history(tmp_path, path, seed):
    rng = random.Random(seed)
    with MockServer() as server:
        for run in range(2):
            with coat_agent(server.url, state_dir=tmp_path, learn=True) as agent:
                for index in range(5):
                    agent.classify(picture(index), f"{run}-{index}")
                    agent.history()
                assert agent.history()[0].id == f"{run}-4"
            content = bytearray(path.read_bytes())
            start = rng.randrange(len(content)) * (seed > 0)
            content[start : start + 8192] = rng.randbytes(8192)
            path.write_bytes(content[:start] if seed % 4 == 3 else content)


def test_the_files_are_private_and_a_newer_format_is_left_alone(tmp_path, path, opened):
    add(history := opened(), "a")
    assert {file.stat().st_mode & 0o027 for file in tmp_path.iterdir()} == {0}
    history.database.close()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    add(history := opened(), "b")
    assert "a newer release" in history.status()[1].problem and path.read_bytes() == before


def test_a_history_of_the_first_format_opens_whole(tmp_path, caplog):
    state = shutil.copytree(Path(__file__).parent / "states/history-1", tmp_path / "state")
    with (
        MockServer() as server,
        MockServer() as phone,
        coat_agent(server.url, state_dir=state, learn=True, webhook=phone.url) as agent,
    ):
        wait_until(lambda: agent.status()["learning"]["answers"] == 3 and phone.posts)
        entries = [(entry.id, entry.decided_by, entry.has_picture) for entry in agent.history()]
    assert sorted(entries) == [
        ("p0", "server", True),
        ("p1", "person", True),
        ("p2", "server", True),
    ]
    assert agent.status()["learning"]["classes"] == {"coat": 2, "other": 1}
    assert not caplog.records
