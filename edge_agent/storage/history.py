"""The answers that matter, with their samples. history.sql explains the tables."""

import math
import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from edge_agent.records import Entry, Verdict, VisitEnded, revised
from edge_agent.status.document import HistoryStatus
from edge_agent.status.review import View
from edge_agent.storage.batch import Batch, Content, Record, insert
from edge_agent.storage.database import Database, DatabaseError
from edge_agent.storage.salvage import salvage

HISTORY_FILE = "history.sqlite"
MAX_BATCH_BYTES = 2_000_000
MAX_ASKED_FROM = 8
"""A late question is about one of this many, the most valuable."""

_SCHEMA = Path(__file__).with_suffix(".sql").read_text("utf-8")
_VIEWS = {
    "newest": "number < ? ORDER BY number DESC",
    "visits": "visit_end IS NOT NULL AND number < ? ORDER BY number DESC",
    "useful": "stake > 0 AND before IS NULL AND +number < ? ORDER BY stake DESC, number DESC",
}
_encode, _decode = msgspec.json.encode, msgspec.json.Decoder(Entry).decode


class Amendment(NamedTuple):
    """An entry that a person has answered, or whose correction was undone."""

    number: int
    entry: Entry
    untold: Entry | None
    """The entry as it was last announced, if the agent has yet to hear of this change."""


class History:
    """`add` only gathers entries, and `write` stores them. Any thread may call it.

    The agent gives `max_bytes` and a description of its `task`. Another process may read and
    correct meanwhile. `waiting` is the last count known, in case the file proves unreadable.
    Apart from `add`, `write` and `status`, a call can raise DatabaseError.
    """

    def __init__(
        self, path: Path | None, max_bytes: float | None = None, task: bytes = b"", waiting: int = 0
    ) -> None:
        self.database = Database(path, _SCHEMA, max_bytes, self._prepare)
        self._task, self._max_batch_bytes = task, min(MAX_BATCH_BYTES, (max_bytes or 0) / 50)
        self._batch, self._writing = Batch(), threading.Lock()
        self._waiting, self._totals = waiting, HistoryStatus()
        self._has_opened = self._needs_sync = False

    @property
    def is_due(self) -> bool:
        """Whether much has gathered, or a visit, which a crash would have announced twice."""
        is_much = self._batch.size_bytes > self._max_batch_bytes
        return (is_much or self._batch.visits > 0) and not self.database.problem

    @property
    def holds_waiting(self) -> bool:
        return self._batch.waiting > 0 and not self.database.problem

    def add(self, item: Record | VisitEnded) -> None:
        self._batch.add(item)

    def write(self, *, durable: bool = True) -> None:
        """What the disk refuses stays gathered. Only waiting samples are worth a sync."""
        with self._writing, suppress(DatabaseError):
            while self._batch.items or self._batch.dropped:
                self._write_some()
            with self.database.reading() as connection:
                self._read_totals(connection)
                if durable and self._needs_sync:
                    connection.execute("PRAGMA wal_checkpoint")
                    self._needs_sync = False

    def status(self) -> tuple[int, HistoryStatus]:
        """How many samples are waiting, and what became of the others. It never reads the disk."""
        dropped, problem = self._totals.dropped + self._batch.dropped, self.database.problem
        totals = replace(self._totals, dropped=dropped, problem=problem)
        return self._waiting + self._batch.waiting, totals

    def task(self) -> bytes:
        """The description that the agent last gave."""
        with self.database.reading() as connection:
            return bytes(connection.execute("SELECT task FROM totals").fetchone()[0])

    def entries(self, view: View, limit: int, before: int | None = None) -> list[Entry]:
        return self._select(f"{_VIEWS[view]} LIMIT ?", before or math.inf, limit)

    def after(self, number: int, limit: int) -> list[Entry]:
        return self._select("number > ? ORDER BY number LIMIT ?", number, limit)

    def find(self, id: str, number: int | None = None) -> Entry | None:
        """The newest entry with this id, or the one with this number too."""
        condition = "id = ? AND number = coalesce(?, number) ORDER BY number DESC LIMIT 1"
        return next(iter(self._select(condition, id, number)), None)

    def content(self, entry: Entry) -> Content:
        """It is empty if the entry has gone or is damaged."""
        with suppress(msgspec.DecodeError):
            return msgspec.msgpack.decode(self._stored("content", entry) or b"", type=Content)
        return Content()

    def features(self, entry: Entry) -> bytes | None:
        return self._stored("features", entry)

    def waiting(
        self, limit: int, min_age_s: float, between_s: tuple[float, float] | None = None
    ) -> list[Entry]:
        """The most valuable first. A camera's frames are left alone for `min_age_s`."""
        condition = "waits AND coalesce(abs(? - waits_since) >= ?, 1)"
        condition += " AND time BETWEEN ? AND ?" if between_s else ""
        condition += " ORDER BY stake DESC, number LIMIT ?"
        return self._select(condition, time.time(), min_age_s, *(between_s or ()), limit)

    def answer_late(self, entry: Entry, verdict: Verdict | None, cost: float) -> Entry | None:
        """End the wait, and return the entry unless a person was first. No verdict drops it."""
        now = replace(entry, waiting=False)
        if verdict:
            now = replace(revised(now, verdict, "server"), reason="late", cost=cost)
        with self.database.writing(durable=False) as connection:
            update = "UPDATE entries SET entry = ?, waits = 0, stake = stake * ? "
            update += "WHERE number = ? AND id = ? AND waits"
            values = _encode(now), not verdict, entry.entry, entry.id
            ended = connection.execute(update, values).rowcount
            if not ended and entry in self.waiting(MAX_ASKED_FROM, 0):
                # A damaged index would have the server paid for it again and again.
                raise msgspec.ValidationError("an entry is listed as waiting, and does not wait")
            connection.execute(
                "UPDATE totals SET answered_late = answered_late + ?, dropped = dropped + ?, "
                "late_cost = late_cost + ?",
                (ended * bool(verdict), ended * (not verdict), cost),
            )
            self._read_totals(connection)
        return now if ended else None

    def has_visit(self, from_s: float, until_s: float) -> bool:
        return bool(self._select("visit_end >= ? AND time <= ? LIMIT 1", from_s, until_s))

    def correct(self, entry: Entry, verdict: Verdict | None) -> Entry:
        """Put a person's answer above the others, or with None take it away again."""
        with self.database.writing(durable=True) as connection:
            query = "SELECT entry, before FROM entries WHERE number = ?"
            if not (stored := connection.execute(query, (entry.entry,)).fetchone()):
                raise LookupError(f"{entry.id!r:.80} has left the history")
            now = _decode(before := stored[1] or stored[0])
            if verdict:
                now = revised(replace(now, waiting=False), verdict, "person")
            connection.execute(
                "UPDATE entries SET untold = coalesce(untold, entry), entry = ?, before = ?, "
                "waits = ?, correction = 1 + (SELECT coalesce(max(correction), 0) FROM entries "
                "WHERE correction IS NOT NULL) WHERE number = ?",
                (_encode(now), before if verdict else None, now.waiting, entry.entry),
            )
            self._read_totals(connection)
        return replace(now, entry=entry.entry, visit=entry.visit)

    def corrections(self, limit: int, *, untold: bool) -> list[Amendment]:
        """The newest of those that the agent has yet to hear of, or else of all, oldest first."""
        query = "SELECT correction, untold, number, entry, visit FROM entries WHERE "
        query += (
            f"{'untold' if untold else 'correction'} IS NOT NULL ORDER BY correction DESC LIMIT ?"
        )
        with self.database.reading() as connection:
            rows = connection.execute(query, (limit,)).fetchall()[::-1]
            return [Amendment(int(r[0]), _entry(*r[2:]), r[1] and _decode(r[1])) for r in rows]

    def mark_told(self, correction: Amendment) -> None:
        """A change that came meanwhile is still untold, and is now a change from this one."""
        update = "UPDATE entries SET untold = CASE WHEN correction != ? THEN ? END WHERE number = ?"
        with self.database.writing(durable=False) as connection:
            entry = correction.entry
            connection.execute(update, (correction.number, _encode(entry), entry.entry))

    def _select(self, condition: str, *values: object) -> list[Entry]:
        with self.database.reading() as connection:
            query = f"SELECT number, entry, visit FROM entries WHERE {condition}"
            return [_entry(*row) for row in connection.execute(query, values).fetchall()]

    def _stored(self, column: str, entry: Entry) -> bytes | None:
        with self.database.reading() as connection:
            query = f"SELECT {column} FROM samples WHERE number = ?"
            found = connection.execute(query, (entry.entry,)).fetchone()
        return found[0] if found and isinstance(found[0], bytes) else None

    def _write_some(self) -> None:
        """A transaction stays small, since the log holds all of it."""
        items, dropped = self._batch.oldest(self._max_batch_bytes), self._batch.dropped
        self._needs_sync |= self._batch.waiting > 0
        with self.database.writing(durable=False) as connection:
            for item in items:
                insert(connection, item)
            connection.execute("UPDATE totals SET dropped = dropped + ?", (dropped,))
            self._evict(connection)
        self._batch.remove(len(items), dropped)

    def _evict(self, connection: sqlite3.Connection) -> None:
        oldest = "SELECT number FROM entries ORDER BY waits, before IS NOT NULL, number LIMIT 1"
        while self.database.is_over_size(connection):
            if not connection.execute(f"DELETE FROM entries WHERE number = ({oldest})").rowcount:
                return

    def _read_totals(self, connection: sqlite3.Connection) -> None:
        query = "SELECT waiting, answered_late, late_cost, dropped FROM totals"
        row = connection.execute(query).fetchone()
        self._waiting, answered, cost, dropped = msgspec.convert(row, tuple[int, int, float, int])
        self._totals = HistoryStatus(answered, cost, dropped)

    def _prepare(self, connection: sqlite3.Connection, damaged: Path | None) -> None:
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if damaged:
                salvage(damaged, connection)
                totals = self._totals
                connection.execute(
                    "UPDATE totals SET answered_late = ?, late_cost = ?, "
                    "dropped = ? + max(? - waiting, 0)",
                    (totals.answered_late, totals.late_cost, totals.dropped, self._waiting),
                )
            if not self._has_opened:
                connection.execute("UPDATE entries SET visit_end = time WHERE visit_end = 9e999")
            # Corrections made for other classes or another model are not learned again.
            update = "UPDATE totals SET task = :task WHERE task IS NOT :task"
            if connection.execute(update, {"task": self._task}).rowcount:
                connection.execute(
                    "UPDATE entries SET correction = NULL WHERE correction > 0 AND untold IS NULL"
                )
            was_over_size = self.database.is_over_size(connection)
            self._evict(connection)
        if was_over_size:  # The limit was lowered.
            connection.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
        self._has_opened = True
        self._read_totals(connection)


def _entry(number: int, stored: bytes, visit: int | None) -> Entry:
    return replace(_decode(stored), entry=number, visit=visit)
