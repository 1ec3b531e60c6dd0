"""What the agent expects of an output, and how a slow one is kept from stalling it."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import ClassVar, TypeAlias

from msgspec.structs import replace

from edge_agent.records import Event, Outcome, payload_bytes
from edge_agent.system.access import is_on_local_network
from edge_agent.system.logs import WarnOnce

CLOSE_TIMEOUT_S = 3.0
MAX_QUEUED_BYTES = 64_000_000

Claim: TypeAlias = Callable[[int, bool], bool]
"""Takes a number of bytes and whether they are urgent, and spends them if the budget allows."""


class Output:
    """Somewhere that outcomes or events are written. One thread at a time writes or flushes."""

    name: str
    needs_payload: ClassVar[bool] = False
    takes_events: tuple[type[Event], ...] = ()

    def __init__(self) -> None:
        self._dropped = 0
        self._warn = WarnOnce(__name__)

    @property
    def dropped(self) -> int:
        return self._dropped

    @property
    def complaint(self) -> str:
        """Why it last had trouble, in the words of the log."""
        return self._warn.latest

    def wants(self, outcome: Outcome) -> bool:
        """Whether `write` should be called with this outcome."""
        return True

    def write(self, outcome: Outcome) -> None:
        raise NotImplementedError

    def write_event(self, event: Event) -> None:
        """It gets the kinds in `takes_events`. A picture is a small file's bytes by now."""
        raise NotImplementedError

    def unsent_events(self) -> list[Event]:
        """Those that a restart would lose. Any thread may ask, even after `close`."""
        return []

    def flush(self) -> bool:
        """Return False if results were lost, so that a watched folder offers them again."""
        return True

    def close(self) -> None:
        self.flush()

    def stop_waiting(self) -> None:
        """Hear, from any thread, that the agent is stopping and cannot wait for ever."""

    def uncount_drops(self, count: int) -> None:
        """Hear that so many of the events left at the close are kept for the next run."""
        self._dropped -= count

    def count_drop(self) -> None:
        self._warn("the %s output cannot keep up: dropping results", self.name, cause="full")
        self._dropped += 1


class HostAllowance:
    """What an output may send to a host. It counts as remote until it is found nearby."""

    def __init__(self, host: str, claim: Claim | None) -> None:
        self._host, self._claim = host, claim
        self._is_remote: bool | None = None

    def pay(self, size_bytes: int, *, urgent: bool = True) -> bool:
        """Spend these bytes of the budget, if it counts them, and return whether they may go."""
        if self._claim and self._is_remote is None:
            with contextlib.suppress(OSError):
                self._is_remote = not is_on_local_network(self._host)
        return not self._claim or self._is_remote is False or self._claim(size_bytes, urgent)


class Queued(Output):
    """Runs an output on its own thread. What does not fit the queue is dropped, and counted."""

    def __init__(self, output: Output, capacity: int, max_bytes: int = MAX_QUEUED_BYTES) -> None:
        super().__init__()
        self.name, self.takes_events = output.name, output.takes_events
        self._output = output
        self._capacity = capacity
        self._max_bytes = max_bytes
        self._changed = threading.Condition(threading.Lock())
        self._queue: deque[tuple[Outcome | Event, int]] = deque()
        """Each item with its size in bytes. The first stays until it has been written."""
        self._queued_bytes = 0
        self._closing = False
        self._abandoned: list[Event] = []
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._consume, name=output.name, daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._dropped + self._output.dropped

    @property
    def complaint(self) -> str:
        return self._output.complaint or self._warn.latest

    def wants(self, outcome: Outcome) -> bool:
        return self._output.wants(outcome)

    def write(self, outcome: Outcome) -> None:
        # Only what is counted towards the bound is held.
        payload = outcome.sample.payload if self._output.needs_payload else None
        outcome = replace(outcome, sample=replace(outcome.sample, payload=payload, squashed=None))
        self._enqueue(outcome, len(outcome.sample.id) + payload_bytes(payload))

    def write_event(self, event: Event) -> None:
        self._enqueue(event, payload_bytes(event.picture))

    def unsent_events(self) -> list[Event]:
        with self._changed:
            queued = [item for item, _ in self._queue if isinstance(item, Event)]
            return [*self._output.unsent_events(), *self._abandoned, *queued]

    def _enqueue(self, item: Outcome | Event, size_bytes: int) -> None:
        if self._failure:
            raise self._failure
        with self._changed:
            is_heavy = self._queue and self._queued_bytes + size_bytes > self._max_bytes
            if is_heavy or len(self._queue) >= self._capacity:
                self.count_drop()
            else:
                self._queue.append((item, size_bytes))
                self._queued_bytes += size_bytes
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(CLOSE_TIMEOUT_S)
        with self._changed:
            self._dropped += len(self._queue)
            self._abandoned = [item for item, _ in self._queue if isinstance(item, Event)]
            self._queue.clear()
        self._output.stop_waiting()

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
            item, size_bytes = self._queue[0]
        if isinstance(item, Event):
            self._output.write_event(item)
        else:
            self._output.write(item)
        with self._changed:
            if self._queue:
                self._queue.popleft()
                self._queued_bytes -= size_bytes
        return True
