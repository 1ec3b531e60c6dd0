"""What lets a program's own threads and callbacks use the agent safely."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Self

from edge_agent.records import Result


class FutureResult(Future[Result]):
    """A future that is resolved at once, but whose callbacks run in a pool of their own.

    A callback may then block, even on another such future, without stalling the link.
    """

    def __init__(self) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()
        self._announced: Future[None] = Future()

    def with_callbacks_in(self, pool: Executor) -> Self:
        if self.done():
            self._announced.set_result(None)
        else:
            super().add_done_callback(lambda _: pool.submit(self._announced.set_result, None))
        return self

    def add_done_callback(self, fn: Callable[[Future[Result]], object]) -> None:
        self._announced.add_done_callback(lambda _: fn(self))


class OpenCalls:
    """The calls that are under way, each in a `with` block, so that closing can wait for them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._threads: list[int] = []
        self.closed = False

    def __enter__(self) -> None:
        with self._changed:
            if self.closed:
                raise RuntimeError("the agent has stopped")
            self._threads.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._threads.remove(threading.get_ident())
            self._changed.notify_all()

    def close(self) -> None:
        """Refuse new calls, and wait for those of other threads."""
        with self._changed:
            self.closed = True
            self._changed.wait_for(lambda: set(self._threads) <= {threading.get_ident()})
