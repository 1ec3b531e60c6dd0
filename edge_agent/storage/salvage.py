"""Rescues from a damaged history what nothing else could replace."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from edge_agent.records import Entry

_FAULTS = (sqlite3.Error, msgspec.DecodeError, TypeError, UnicodeError)


def salvage(damaged: Path, new: sqlite3.Connection) -> None:
    """Copy the waiting samples, corrections and unsent events that can still be read."""
    with suppress(*_FAULTS), closing(sqlite3.connect(damaged)) as old:
        # This lets SQLite read a file that is shorter than its header says.
        old.execute("PRAGMA writable_schema = ON")
        # A scan stops at the first bad page, so there is one from each end.
        for direction in ("ASC", "DESC"):
            query = "SELECT * FROM entries NOT INDEXED WHERE waits OR before IS NOT NULL"
            with suppress(*_FAULTS):
                for row in old.execute(f"{query} ORDER BY number {direction}"):
                    with suppress(*_FAULTS):
                        _copy(row, old, new)
        new.executemany("INSERT INTO unsent VALUES (?, ?, ?)", old.execute("SELECT * FROM unsent"))


def _copy(row: tuple[object, ...], old: sqlite3.Connection, new: sqlite3.Connection) -> None:
    for cell in row:
        if isinstance(cell, bytes):
            msgspec.json.decode(cell, type=Entry)
    new.execute(f"INSERT INTO entries VALUES ({', '.join('?' * len(row))})", row)
    samples = old.execute("SELECT * FROM samples WHERE number = ?", row[:1])
    new.executemany("INSERT INTO samples VALUES (?, ?, ?)", samples)
