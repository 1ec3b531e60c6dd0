"""What the agent expects of an output, and how a slow one is kept from stalling it."""

import logging
import threading
from abc import ABC, abstractmethod
from queue import Full, Queue
from typing import ClassVar

from edge_agent.records import Outcome, Sample

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 3.0


class Output(ABC):
    """The agent calls one method at a time, so none of them should be slow."""

    name: str
    dropped: int = 0
    needs_payload: ClassVar[bool] = False

    @abstractmethod
    def write(self, outcome: Outcome) -> None: ...

    def flush(self) -> bool:
        """Return False if results were lost, so that a watched folder offers them again."""
        return True

    def close(self) -> None:
        self.flush()


class Queued(Output):
    """Runs an output on its own thread. What does not fit the queue is dropped, and counted."""

    def __init__(self, output: Output, capacity: int) -> None:
        self.name = output.name
        self._output = output
        self._queue: Queue[Outcome | None] = Queue(capacity)
        self._overflow = 0
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._consume, name=output.name, daemon=True)
        self._thread.start()

    def write(self, outcome: Outcome) -> None:
        if self._failure:
            raise self._failure
        if not self._output.needs_payload:
            bare = Sample(outcome.sample.id)
            outcome = Outcome(bare, outcome.result, outcome.decision, outcome.target)
        try:
            self._queue.put_nowait(outcome)
        except Full:
            if not self._overflow:
                log.warning("the %s output cannot keep up: dropping results", self.name)
            self._overflow += 1
        self.dropped = self._overflow + self._output.dropped

    def close(self) -> None:
        try:
            self._queue.put(None, timeout=CLOSE_TIMEOUT_S)
            self._thread.join(CLOSE_TIMEOUT_S)
        except Full:
            pass
        self.dropped = self._overflow + self._output.dropped + self._queue.qsize()

    def _consume(self) -> None:
        try:
            while outcome := self._queue.get():
                self._output.write(outcome)
                if self._queue.empty():
                    self._output.flush()
            self._output.close()
        except Exception as error:
            self._failure = error
