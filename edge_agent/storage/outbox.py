"""Keeps the events that an output has yet to send, so that they survive a restart."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from edge_agent.records import Alert, Event, Revised, VisitEnded, VisitStarted
from edge_agent.storage.database import Database, DatabaseError

_decode = msgspec.json.Decoder(VisitStarted | VisitEnded | Revised | Alert).decode


class Outbox:
    """Mirrors the outputs' queues. An event that is sent between two calls is never written."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored: dict[str, set[bytes]] = {}

    def restore(self, output: str) -> list[Event]:
        """What an earlier run left for the output of this name, the oldest first."""
        query = "SELECT event, picture FROM unsent WHERE output = ? ORDER BY rowid"
        with suppress(DatabaseError), self._database.reading() as connection:
            rows = connection.execute(query, (output,)).fetchall()
            self._stored[output] = {event for event, _ in rows}
            return [replace(_decode(event), picture=picture) for event, picture in rows]
        return []

    def mirror(self, output: str, unsent: Iterable[Event]) -> None:
        """What the disk refuses is tried again at the next call."""
        stored = self._stored.get(output, set())
        pictures = {msgspec.json.encode(event.fields()): event.picture for event in unsent}
        if pictures.keys() == stored:
            return
        with suppress(DatabaseError):
            with self._database.writing(durable=True) as connection:
                gone = [(output, event) for event in stored - pictures.keys()]
                connection.executemany("DELETE FROM unsent WHERE output = ? AND event = ?", gone)
                new = [(output, *each) for each in pictures.items() if each[0] not in stored]
                connection.executemany("INSERT OR IGNORE INTO unsent VALUES (?, ?, ?)", new)
            self._stored[output] = set(pictures)
