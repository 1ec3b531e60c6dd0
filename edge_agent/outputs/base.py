"""What the agent expects of an output, and how a slow one is kept from stalling it."""

import logging
import threading
from abc import ABC, abstractmethod
from collections import deque
from typing import ClassVar

from msgspec.structs import replace

from edge_agent.records import Outcome, Picture, Row, Sample

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 3.0
MOST_QUEUED_BYTES = 64_000_000


class Output(ABC):
    """The agent calls one method at a time, so none of them should be slow."""

    name: str
    dropped: int = 0
    needs_payload: ClassVar[bool] = False

    def wants(self, outcome: Outcome) -> bool:
        """What it does not want takes no room in its queue."""
        return True

    @abstractmethod
    def write(self, outcome: Outcome) -> None: ...

    def flush(self) -> bool:
        """Return False if results were lost, so that a watched folder offers them again."""
        return True

    def close(self) -> None:
        self.flush()

    def hurry(self) -> None:  # noqa: B027
        """Hear, from any thread, that the agent is stopping and cannot wait for ever."""

    def count_drop(self) -> None:
        if not self.dropped:
            log.warning("the %s output cannot keep up: dropping results", self.name)
        self.dropped += 1


def payload_bytes(payload: "Picture | Row | None") -> int:
    """About how much memory it holds."""
    if payload is None:
        return 0
    if isinstance(payload, bytes):
        return len(payload)
    if isinstance(payload, Row):
        return 100 * len(payload.cells) + sum(len(c) for c in payload.cells if isinstance(c, str))
    return 4 * payload.width * payload.height


class Queued(Output):
    """Runs an output on its own thread. What does not fit the queue is dropped, and counted."""

    def __init__(self, output: Output, capacity: int, most_bytes: int = MOST_QUEUED_BYTES) -> None:
        self.name = output.name
        self._output = output
        self._capacity = capacity
        self._most_bytes = most_bytes
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[tuple[Outcome, int]] = deque()
        """The first stays in it until it has been written."""
        self._queued_bytes = 0
        self._dropped_inside = 0
        self._closing = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._consume, name=output.name, daemon=True)
        self._thread.start()

    def write(self, outcome: Outcome) -> None:
        if self._failure:
            raise self._failure
        if not self._output.wants(outcome):
            return
        # Only what is counted towards the bound is held.
        payload = outcome.sample.payload if self._output.needs_payload else None
        outcome = replace(outcome, sample=Sample(outcome.sample.id, payload))
        size_bytes = len(outcome.sample.id) + payload_bytes(payload)
        with self._changed:
            is_heavy = self._queue and self._queued_bytes + size_bytes > self._most_bytes
            if is_heavy or len(self._queue) >= self._capacity:
                self.count_drop()
            else:
                self._queue.append((outcome, size_bytes))
                self._queued_bytes += size_bytes
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(CLOSE_TIMEOUT_S)
        with self._changed:
            self.dropped += len(self._queue)
            self._queue.clear()

    def _consume(self) -> None:
        try:
            while self._write_next():
                if not self._queue:
                    self._output.flush()
                    self._take_count()
            self._output.close()
            self._take_count()
        except Exception as error:
            self._failure = error

    def _write_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            if not self._queue:
                return False
            outcome, size_bytes = self._queue[0]
        self._output.write(outcome)
        self._take_count()
        with self._changed:
            if self._queue:
                self._queue.popleft()
                self._queued_bytes -= size_bytes
        return True

    def _take_count(self) -> None:
        if lost := self._output.dropped - self._dropped_inside:
            with self._changed:
                self.dropped += lost
                self._dropped_inside += lost
