"""What the agent expects of an output, and how a slow one is kept from stalling it."""

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import ClassVar, TypeAlias

from msgspec.structs import replace

from edge_agent.records import Outcome, Picture, Row
from edge_agent.system.logs import WarnOnce

CLOSE_TIMEOUT_S = 3.0
MAX_QUEUED_BYTES = 64_000_000

Claim: TypeAlias = Callable[[int, bool], bool]
"""Takes a number of bytes and whether they are urgent, and spends them if the budget allows."""


class Output(ABC):
    """Somewhere that outcomes are written. Only one thread at a time writes or flushes."""

    name: str
    needs_payload: ClassVar[bool] = False

    def __init__(self) -> None:
        self._dropped = 0
        self._warn = WarnOnce(__name__)

    @property
    def dropped(self) -> int:
        return self._dropped

    def wants(self, outcome: Outcome) -> bool:
        """Whether `write` should be called with this outcome."""
        return True

    @abstractmethod
    def write(self, outcome: Outcome) -> None: ...

    def flush(self) -> bool:
        """Return False if results were lost, so that a watched folder offers them again."""
        return True

    def close(self) -> None:
        self.flush()

    def stop_waiting(self) -> None:  # noqa: B027
        """Hear, from any thread, that the agent is stopping and cannot wait for ever."""

    def count_drop(self) -> None:
        self._warn("the %s output cannot keep up: dropping results", self.name, cause="full")
        self._dropped += 1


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

    def __init__(self, output: Output, capacity: int, max_bytes: int = MAX_QUEUED_BYTES) -> None:
        super().__init__()
        self.name = output.name
        self._output = output
        self._capacity = capacity
        self._max_bytes = max_bytes
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[tuple[Outcome, int]] = deque()
        """Each outcome with its size in bytes. The first stays until it has been written."""
        self._queued_bytes = 0
        self._closing = False
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._consume, name=output.name, daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._dropped + self._output.dropped

    def wants(self, outcome: Outcome) -> bool:
        return self._output.wants(outcome)

    def write(self, outcome: Outcome) -> None:
        if self._failure:
            raise self._failure
        # Only what is counted towards the bound is held.
        payload = outcome.sample.payload if self._output.needs_payload else None
        outcome = replace(outcome, sample=replace(outcome.sample, payload=payload, squashed=None))
        size_bytes = len(outcome.sample.id) + payload_bytes(payload)
        with self._changed:
            is_heavy = self._queue and self._queued_bytes + size_bytes > self._max_bytes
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
            self._dropped += len(self._queue)
            self._queue.clear()

    def _consume(self) -> None:
        try:
            while self._write_next():
                if not self._queue:
                    self._output.flush()
            self._output.close()
        except Exception as error:
            self._failure = error

    def _write_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._queue or self._closing)
            if not self._queue:
                return False
            outcome, size_bytes = self._queue[0]
        self._output.write(outcome)
        with self._changed:
            if self._queue:
                self._queue.popleft()
                self._queued_bytes -= size_bytes
        return True
