"""Puts answers back into the order of their samples, since offloads end in any."""

from collections import OrderedDict
from collections.abc import Iterator

from msgspec.structs import replace

from edge_agent.events.visits import Sighting
from edge_agent.records import payload_bytes

MAX_WAITING = 10_000
"""Past this, the answer that holds up the rest is no longer waited for."""
MAX_WAITING_BYTES = 64_000_000
"""Past this, further sightings wait without their pictures."""


class InOrder:
    """Holds each sighting until those of all earlier samples have come."""

    def __init__(self) -> None:
        self._waiting: OrderedDict[int, Sighting | None] = OrderedDict()
        self._waiting_bytes = 0

    @property
    def is_half_full(self) -> bool:
        return 2 * len(self._waiting) > MAX_WAITING or 2 * self._waiting_bytes > MAX_WAITING_BYTES

    def expect(self, sequence: int) -> None:
        """Give a sample its place, behind all that were expected before."""
        self._waiting[sequence] = None

    def add(self, sequence: int, seen: Sighting) -> Iterator[Sighting]:
        """The sightings whose turn has now come."""
        if sequence in self._waiting:
            if self._waiting_bytes > MAX_WAITING_BYTES and sequence != next(iter(self._waiting)):
                seen = replace(seen, picture=None)
            self._waiting[sequence] = seen
            self._waiting_bytes += payload_bytes(seen.picture)
        while self._waiting:
            if not next(iter(self._waiting.values())) and len(self._waiting) <= MAX_WAITING:
                return
            if due := self._waiting.popitem(last=False)[1]:
                self._waiting_bytes -= payload_bytes(due.picture)
                yield due
