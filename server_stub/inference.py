"""Inference on worker threads, behind a queue that is bounded in time."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from edge_agent.errors import SampleError
from edge_agent.formats.wire import Reply
from edge_agent.system.logs import WarnOnce
from server_stub.backends.base import Backend, Query, describe_failure

MAX_QUEUED = 4096
# The wait is an estimate when a request is let in. One that waits this much longer is refused too.
WAIT_MARGIN = 1.5
SERVICE_TIME_SMOOTHING = 0.1
FAILURE_LOG_INTERVAL_S = 10


def overloaded(why: str) -> HTTPException:
    return HTTPException(503, f"{why}: try again shortly", {"Retry-After": "1"})


@dataclass(slots=True, eq=False)
class _Job:
    query: Query
    outcome: asyncio.Future[Reply | Exception]
    timer: asyncio.TimerHandle | None = None


class InferenceQueue:
    """Workers take whatever is waiting, up to a batch, so a lone request waits for nothing."""

    def __init__(self, backend: Backend, max_wait_s: float, timeout_s: float) -> None:
        self._backend = backend
        self._max_wait_s = max_wait_s
        self._timeout_s = timeout_s
        self._waiting: deque[_Job] = deque()
        self._changed = threading.Condition(threading.Lock())
        self._busy_since_s = [math.inf] * backend.workers
        self._service_s = 0.0
        self._warn = WarnOnce(__name__, FAILURE_LOG_INTERVAL_S)
        for worker in range(backend.workers):
            # Daemons, so that a hung back end cannot keep the process from ending.
            threading.Thread(target=self._work, args=(worker,), daemon=True).start()

    @property
    def length(self) -> int:
        return len(self._waiting)

    @property
    def is_hung(self) -> bool:
        return time.monotonic() - min(self._busy_since_s) > self._timeout_s

    def require_room(self) -> None:
        expected_wait_s = self.length * self._service_s / self._backend.workers
        if expected_wait_s > self._max_wait_s or self.length >= MAX_QUEUED:
            raise overloaded("the server's queue is full")

    async def answer(self, query: Query) -> Reply:
        self.require_room()
        loop = asyncio.get_running_loop()
        job = _Job(query, loop.create_future())
        job.timer = loop.call_later(self._max_wait_s * WAIT_MARGIN, self._expire_waiting, job)
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        try:
            outcome = await job.outcome
        finally:
            job.timer.cancel()
        if isinstance(outcome, Reply):
            return outcome
        try:
            raise outcome
        finally:
            # Else the traceback and this frame hold each other, and the body, until a collection.
            del outcome, job

    def _expire_waiting(self, job: _Job) -> None:
        with self._changed:
            is_waiting = job in self._waiting
            if is_waiting:
                self._waiting.remove(job)
        if is_waiting:
            _settle([job], [overloaded("the request waited too long in the server's queue")])
        else:
            too_slow = HTTPException(504, "the back end took too long")
            job.timer = job.outcome.get_loop().call_later(
                self._timeout_s, _settle, [job], [too_slow]
            )

    def _work(self, worker: int) -> None:
        while True:
            self._run(worker, self._take_batch())

    def _take_batch(self) -> list[_Job]:
        with self._changed:
            while not self._waiting:
                self._changed.wait()
            fair_share = math.ceil(self.length / self._backend.workers)
            size = min(fair_share, self._backend.max_batch)
            return [self._waiting.popleft() for _ in range(size)]

    def _run(self, worker: int, batch: list[_Job]) -> None:
        started_s = self._busy_since_s[worker] = time.monotonic()
        outcomes: Sequence[Reply | SampleError | HTTPException]
        try:
            outcomes = self._backend.answer([job.query for job in batch])
        except HTTPException as error:
            self._warn("%s", error.detail, cause=str(error.status_code))
            # A fresh error has no traceback, which would keep the picture alive.
            outcomes = [
                HTTPException(error.status_code, error.detail, error.headers) for _ in batch
            ]
        except BaseException as error:  # A user's function may even call sys.exit().
            self._warn("the back end failed: %s", describe_failure(error))
            outcomes = [
                HTTPException(500, f"the back end raised {type(error).__name__}") for _ in batch
            ]
        self._busy_since_s[worker] = math.inf
        service_s = (time.monotonic() - started_s) / len(batch)
        self._service_s += SERVICE_TIME_SMOOTHING * (service_s - self._service_s)
        loop = batch[0].outcome.get_loop()
        if not loop.is_closed():
            loop.call_soon_threadsafe(_settle, batch, outcomes)


def _settle(batch: Sequence[_Job], outcomes: Sequence[Reply | Exception]) -> None:
    for job, outcome in zip(batch, outcomes, strict=True):
        if not job.outcome.done():
            job.outcome.set_result(outcome)
