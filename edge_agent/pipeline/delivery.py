"""Hands outcomes to the callers who wait for them, and then to the outputs."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue

from edge_agent.outputs.base import Output
from edge_agent.records import Outcome, Result, Row, Sample
from edge_agent.sources import Source


class Delivery:
    """Writes outcomes so that only the threads that bring samples wait for a slow output.

    They call `write` after each batch of samples, which bounds what can be pending. The link's
    threads call `write_in_background`, so that deadlines hold while a reader stalls.
    """

    def __init__(self, on_fatal: Callable[[Exception], None]) -> None:
        self.outputs: list[Output] = []
        self.source: Source | None = None
        """It is told whether each picture's result was written."""
        self._on_fatal = on_fatal
        self._waiters: dict[int, Callable[[Result], None]] = {}
        self._pending: deque[Outcome] = deque()
        self._writing = threading.Lock()
        self._wake_ups: SimpleQueue[bool] = SimpleQueue()
        self._woken = False
        self._writer = threading.Thread(target=self._keep_writing, name="delivery", daemon=True)
        self._writer.start()

    def expect(self, sample: Sample, waiter: Callable[[Result], None]) -> None:
        """Call `waiter` with this sample's result. It must not block."""
        self._waiters[sample.sequence] = waiter

    def send(self, outcomes: list[Outcome]) -> None:
        """Answer the waiters, and leave the outcomes to be written. This never blocks."""
        self._pending += outcomes
        for outcome in outcomes:
            if waiter := self._waiters.pop(outcome.sample.sequence, None):
                waiter(outcome.result)

    def write(self) -> None:
        """Write all that was sent. Rows share a flush, which costs as much as classifying one."""
        with self._writing:
            while self._pending:
                outcome = self._pending.popleft()
                for output in self.outputs:
                    if output.wants(outcome):
                        output.write(outcome)
                if type(outcome.sample.payload) is not Row or not self._pending:
                    written = False not in [output.flush() for output in self.outputs]
                    if self.source:
                        self.source.done(outcome.result.id, written=written)

    def write_in_background(self) -> None:
        if not self._woken:
            self._woken = True
            self._wake_ups.put(True)

    def close(self) -> None:
        self._wake_ups.put(False)
        self._writer.join()
        with ExitStack() as closing:
            for output in self.outputs:
                closing.callback(output.close)
            self.write()

    def _keep_writing(self) -> None:
        while self._wake_ups.get():
            self._woken = False
            try:
                self.write()
            except Exception as error:
                self._on_fatal(error)
