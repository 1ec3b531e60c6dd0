"""The one thread on which the learner takes its answers."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Value = TypeVar("Value")

MAX_WAITING = 64


class Study:
    """Does the learner's slow work in turn, so that it holds up neither a frame nor an offload.

    One thread also means one heap for that work's scratch arrays. On the link's threads, each
    would keep megabytes of its own.
    """

    def __init__(self, on_fatal: Callable[[Exception], None]) -> None:
        self._on_fatal = on_fatal
        self._thread = ThreadPoolExecutor(1, "learner")
        self._places = threading.Semaphore(MAX_WAITING)

    def start(self, work: Callable[[], None]) -> Future[None]:
        """Waits only if so much is waiting already. An error in the work stops the agent."""

        def run() -> None:
            try:
                work()
            except Exception as error:
                self._on_fatal(error)
            finally:
                self._places.release()

        self._places.acquire()
        return self._thread.submit(run)

    def compute(self, work: Callable[[], Value]) -> Value:
        """The result of the work, once all that was started before it is done."""
        return self._thread.submit(work).result()

    def close(self) -> None:
        self._thread.shutdown()
