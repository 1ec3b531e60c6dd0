"""Moves a source's samples through the model, several image files at a time."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from edge_agent.observer import Observation
from edge_agent.records import Sample


class Stopped(Exception):
    """Unwinds a source that is waiting for input."""


class Pump:
    """Hands observations on in the source's order, on the thread that calls `run`."""

    def __init__(
        self,
        observe: Callable[[Sample], Observation],
        deliver: Callable[[Observation], None],
        should_stop: Callable[[], bool],
        threads: int,
    ) -> None:
        self._observe = observe
        self._deliver = deliver
        self._should_stop = should_stop
        self._threads = threads
        self._ahead: deque[Future[Observation]] = deque()

    def run(self, samples: Iterable[Sample], limit: int | None) -> None:
        with ThreadPoolExecutor(self._threads, "model") as pool, contextlib.suppress(Stopped):
            for sample in itertools.islice(samples, limit):
                if self._threads == 1:
                    self._deliver(self._observe(sample))
                else:
                    # The decoder and the model release the GIL; the slack keeps both threads fed.
                    self._ahead.append(pool.submit(self._observe, sample))
                    self.catch_up(slack=2 * self._threads)
                if self._should_stop():
                    break
        self.catch_up()

    def catch_up(self, slack: int = 0) -> None:
        while len(self._ahead) > slack:
            self._deliver(self._ahead.popleft().result())
