"""Moves a source's samples through the model, several image files or rows at a time."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from edge_agent.model.images import decoding_bytes
from edge_agent.pipeline.local_model import Observation
from edge_agent.records import Row, Sample

# Handing less than this to another thread costs more than it saves.
MIN_SHARED_WORK_S = 0.0004
# Taking rows through one stage at a time keeps its code in the cache, which saves a quarter.
ROWS_PER_BATCH = 64
MAX_SHARED_BYTES = 64_000_000
"""A picture that takes more memory than this is decoded alone."""


class Stopped(Exception):
    """Unwinds a source that is waiting for input."""


class Pump:
    """Hands observations on in the source's order, on the thread that calls `run`.

    With `take_frame`, frames go there one at a time instead, since each depends on the last.
    """

    def __init__(
        self,
        observe: Callable[[Sample], Observation],
        deliver: Callable[[list[Observation]], None],
        should_stop: Callable[[], bool],
        threads: int,
        take_frame: Callable[[Sample], None] | None = None,
    ) -> None:
        self._take_frame = take_frame
        self._observe = observe
        self._deliver = deliver
        self._should_stop = should_stop
        self._threads = threads
        self._work_s = MIN_SHARED_WORK_S
        self._ahead: deque[Future[Observation]] = deque()
        self._rows: list[Sample] = []

    def run(self, samples: Iterable[Sample], limit: int | None) -> None:
        with ThreadPoolExecutor(self._threads, "model") as pool, contextlib.suppress(Stopped):
            for sample in itertools.islice(samples, limit):
                if type(sample.payload) is Row:
                    self._rows.append(sample)
                    self.catch_up(slack=ROWS_PER_BATCH - 1)
                elif sample.is_frame and self._take_frame:
                    self.catch_up()
                    self._take_frame(sample)
                elif (
                    self._threads == 1
                    or self._work_s < MIN_SHARED_WORK_S
                    or decoding_bytes(sample.payload) > MAX_SHARED_BYTES
                ):
                    self.catch_up()
                    self._deliver([self._observe_timed(sample)])
                else:
                    # The decoder and the model release the GIL; the slack keeps both threads fed.
                    self._ahead.append(pool.submit(self._observe_timed, sample))
                    self.catch_up(slack=2 * self._threads)
                if self._should_stop():
                    break
        self.catch_up()

    def catch_up(self, slack: int = 0) -> None:
        """Deliver what is held back, until at most `slack` samples are."""
        if len(self._rows) > slack:
            rows, self._rows = self._rows, []
            self._deliver([self._observe(row) for row in rows])
        while len(self._ahead) > slack:
            self._deliver([self._ahead.popleft().result()])

    def _observe_timed(self, sample: Sample) -> Observation:
        started_s = time.thread_time()
        observation = self._observe(sample)
        self._work_s = time.thread_time() - started_s
        return observation
