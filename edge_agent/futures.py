"""Futures for library callers, whose callbacks must never run on the agent's own threads."""

import threading
from concurrent.futures import Executor, Future

from edge_agent.records import Result


class Promise:
    """`keep` is called under the agent's lock, where a callback could stall or deadlock it."""

    def __init__(self, callbacks: Executor) -> None:
        self.future: Future[Result] = Future()
        self.future.set_running_or_notify_cancel()
        self._callbacks = callbacks
        self._maker: int | None = threading.get_ident()

    def keep(self, result: Result) -> None:
        if self._maker == threading.get_ident():
            self.future.set_result(result)  # No one has the future yet, so it has no callbacks.
        else:
            self._callbacks.submit(self.future.set_result, result)

    def hand_over(self) -> Future[Result]:
        self._maker = None
        return self.future
