"""Keeps the events that an output has yet to send, so that they survive a restart."""

from collections.abc import Container, Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from edge_agent.records import Alert, Event, Revised, VisitEnded, VisitStarted
from edge_agent.storage.database import Database, DatabaseError

PICTURES_SHARE = 0.25
"""An output's pictures take at most this much of the file. Further events are kept without."""
_decode = msgspec.json.Decoder(VisitStarted | VisitEnded | Revised | Alert).decode


class Outbox:
    """Mirrors the outputs' queues. An event that is sent between two calls is never written."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored: dict[str, set[bytes]] = {}

    def restore(self, outputs: Container[str]) -> list[tuple[str, Event]]:
        """What an earlier run left for these outputs, the oldest first. The rest is deleted."""
        restored = []
        query = "SELECT output, event, picture FROM unsent ORDER BY rowid"
        with suppress(DatabaseError), self._database.reading() as connection:
            for output, event, picture in connection.execute(query).fetchall():
                self._stored.setdefault(output, set()).add(event)
                restored.append((output, replace(_decode(event), picture=picture)))
        for output in [name for name in self._stored if name not in outputs]:
            self.mirror(output, [])
        return [each for each in restored if each[0] in outputs]

    def mirror(self, output: str, unsent: Iterable[Event]) -> bool:
        """Return whether they are stored. What the disk refuses is tried at the next call."""
        stored = self._stored.get(output, set())
        pictures, room_bytes = {}, PICTURES_SHARE * self._database.max_file_bytes
        for event in unsent:
            room_bytes -= len(event.picture or b"")
            pictures[msgspec.json.encode(event.fields())] = (
                event.picture if room_bytes > 0 else None
            )
        if pictures.keys() == stored:
            return True
        with suppress(DatabaseError):
            with self._database.writing(durable=True) as connection:
                gone = [(output, event) for event in stored - pictures.keys()]
                connection.executemany("DELETE FROM unsent WHERE output = ? AND event = ?", gone)
                new = [(output, *each) for each in pictures.items() if each[0] not in stored]
                connection.executemany("INSERT OR IGNORE INTO unsent VALUES (?, ?, ?)", new)
            self._stored[output] = set(pictures)
            return True
        return False
