"""Entries on their way into the history, gathered so that an SD card is written seldom."""

import math
import sqlite3
import threading
import time
from typing import NamedTuple

import msgspec
from msgspec import Struct

from edge_agent.records import Entry, VisitEnded

ENTRY_BYTES = 500
MAX_UNWRITTEN_BYTES = 16_000_000
"""While the disk refuses them, entries are held in memory up to this size."""
SAME_SAMPLE_S = 60.0
"""A visit's sample is the entry with its id, if that is no older. Ids recur in later runs."""


class Content(Struct, omit_defaults=True):
    """What is stored of a sample, so that it can be shown, asked about and learned."""

    picture: bytes | None = None
    row: dict[str, float] | None = None
    is_frame: bool = False
    is_familiar: bool = False
    scene_s: float | None = None


class Record(NamedTuple):
    """An entry on its way into the history."""

    entry: Entry
    content: Content
    features: bytes | None = None
    stake: float = 0.0

    @property
    def size_bytes(self) -> int:
        sample_bytes = len(self.content.picture or b"") + 100 * len(self.content.row or ())
        return ENTRY_BYTES + len(self.entry.id) + sample_bytes + len(self.features or b"")


class Batch:
    """Any thread may add to it. One at a time takes from it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.items: list[Record | VisitEnded] = []
        self.size_bytes = self.waiting = self.visits = 0
        self.dropped = 0
        """Waiting samples that found no room here, and that the file has yet to count."""

    def add(self, item: Record | VisitEnded) -> None:
        waits = isinstance(item, Record) and item.entry.waiting
        with self._lock:
            # The second half of the room is for waiting samples alone.
            if self.size_bytes > MAX_UNWRITTEN_BYTES / (1 if waits else 2):
                self.dropped += waits
            else:
                self.items.append(item)
                self._count(item, 1)

    def oldest(self, max_bytes: float) -> list[Record | VisitEnded]:
        """They stay here until `remove` says that they are written."""
        count = size_bytes = 0
        while count < len(self.items) and size_bytes <= max_bytes:
            count, size_bytes = count + 1, size_bytes + _size_bytes(self.items[count])
        return self.items[:count]

    def remove(self, count: int, dropped: int) -> None:
        with self._lock:
            for item in self.items[:count]:
                self._count(item, -1)
            del self.items[:count]
            self.dropped -= dropped

    def _count(self, item: Record | VisitEnded, sign: int) -> None:
        self.size_bytes += sign * _size_bytes(item)
        if isinstance(item, Record):
            self.waiting += sign * item.entry.waiting
            self.visits += sign * (item.entry.visit is not None)


def _size_bytes(item: Record | VisitEnded) -> int:
    return item.size_bytes if isinstance(item, Record) else ENTRY_BYTES


def _is_known_file(connection: sqlite3.Connection, entry: Entry) -> bool:
    """A folder may be classified again. A file must not wait twice, or once it is answered."""
    same = "id = ? AND time = ? AND"
    if entry.decided_by == "server":
        update = f"UPDATE entries SET waits = 0, entry = ?, stake = 0 WHERE {same} waits"
        return (
            connection.execute(update, (msgspec.json.encode(entry), entry.id, entry.time)).rowcount
            > 0
        )
    query = f"SELECT 1 FROM entries WHERE {same} (waits OR before IS NOT NULL OR stake = 0)"
    return entry.waiting and bool(connection.execute(query, (entry.id, entry.time)).fetchone())


def insert(connection: sqlite3.Connection, item: Record | VisitEnded) -> None:
    if isinstance(item, VisitEnded):
        update = "UPDATE entries SET visit_end = ? WHERE visit_end = 9e999 AND visit = ?"
        connection.execute(update, (item.time, item.visit))
        return
    entry, content = item.entry, msgspec.msgpack.encode(item.content)
    visit = (entry.visit, math.inf) if entry.visit else (None, None)
    query = "SELECT number, waits FROM entries WHERE id = ? AND time BETWEEN ? AND ?"
    times_s = entry.time - SAME_SAMPLE_S, entry.time
    if same := entry.visit and connection.execute(query, (entry.id, *times_s)).fetchall():
        number, waits = max(same)
        update = "UPDATE entries SET visit = ?, visit_end = ? WHERE number = ?"
        connection.execute(update, (*visit, number))
        if item.content.picture and not waits:  # A visit's picture is the larger.
            connection.execute("UPDATE samples SET content = ? WHERE number = ?", (content, number))
        return
    is_photo = item.content.picture and not (item.content.is_frame or entry.visit)
    if is_photo and _is_known_file(connection, entry):
        return
    since_s = time.time() if entry.waiting and item.content.is_frame else None
    number = connection.execute(
        "INSERT INTO entries (id, time, entry, stake, waits, waits_since, visit, visit_end) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            entry.id,
            entry.time,
            msgspec.json.encode(entry),
            item.stake,
            entry.waiting,
            since_s,
            *visit,
        ),
    ).lastrowid
    connection.execute("INSERT INTO samples VALUES (?, ?, ?)", (number, item.features, content))
