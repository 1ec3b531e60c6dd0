"""Hands outcomes to the callers who wait for them, and then to the outputs."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from queue import SimpleQueue

from msgspec.structs import replace

from edge_agent.errors import SampleError
from edge_agent.formats.wire import Info
from edge_agent.model.images import Region
from edge_agent.model.upload import encode_upload
from edge_agent.outputs.base import Output
from edge_agent.records import Event, Outcome, Result, Row, Sample
from edge_agent.sources import Source

EVENT_PICTURE = Info(input_size=(480, 480))
"""The shorter side of an event's picture suits a phone, and takes little of a budget."""


class Delivery:
    """Writes outcomes so that only the threads that bring samples wait for a slow output.

    They call `write` after each batch of samples, which bounds what can be pending. The link's
    threads call `write_in_background`, so that deadlines hold while a reader stalls.
    """

    def __init__(self, on_fatal: Callable[[Exception], None], region: Region | None) -> None:
        self._region = region
        self.outputs: list[Output] = []
        self.source: Source | None = None
        """It is told whether each picture's result was written."""
        self._on_fatal = on_fatal
        self._waiters: dict[int, Callable[[Result], None]] = {}
        self._pending: deque[Outcome] = deque()
        self._events: deque[Event] = deque()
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

    def tell(self, events: list[Event]) -> None:
        """Leave events to be written. This never blocks."""
        self._events += events

    @property
    def has_events(self) -> bool:
        return bool(self._events)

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
            while self._events:
                event = self._events.popleft()
                if listeners := [o for o in self.outputs if isinstance(event, o.takes_events)]:
                    event = self._with_small_picture(event)
                for output in listeners:
                    output.write_event(event)
                    output.flush()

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

    def _with_small_picture(self, event: Event) -> Event:
        try:
            small = event.picture and encode_upload(event.picture, self._region, EVENT_PICTURE)[0]
        except SampleError:
            small = None
        return replace(event, picture=small)

    def _keep_writing(self) -> None:
        while self._wake_ups.get():
            self._woken = False
            try:
                self.write()
            except Exception as error:
                self._on_fatal(error)
