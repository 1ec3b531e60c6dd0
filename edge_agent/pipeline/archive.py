"""Runs what looks back: the history, unsent events, corrections and late answers."""

import threading
from collections.abc import Callable

from edge_agent.config import Settings
from edge_agent.link.budget import Budget
from edge_agent.outputs.chronicle import Chronicle
from edge_agent.pipeline.corrections import Corrections
from edge_agent.pipeline.late_answers import LateAnswers
from edge_agent.pipeline.router import Router
from edge_agent.records import Event
from edge_agent.storage.history import HISTORY_FILE, History
from edge_agent.storage.outbox import Outbox

TICK_S = 1.0
TICKS_PER_WRITE = 3
IN_MEMORY_BYTES = 8_000_000
"""Where nothing is stored, the history holds only corrections, so that they can be undone."""


class Archive:
    """Call `start` once the outputs are open, `stop` after the link closes, and `close` last."""

    def __init__(self, settings: Settings, router: Router, budget: Budget, waiting: int) -> None:
        """`waiting` is the count in the last saved status."""
        model, self._router = router.local_model, router
        path = settings.state_dir / HISTORY_FILE if settings.state_dir else None
        path = path if settings.has_history else None
        max_bytes = settings.history_mb * 1e6 if path else IN_MEMORY_BYTES
        self._history = History(
            path,
            max_bytes,
            model.task.description(model.classifier.fingerprint),
            waiting if path else 0,
        )
        # Only the page and a program can correct a result that the history lacks.
        pictures = bool(settings.listen or (path and settings.source is None))
        self.chronicle = Chronicle(
            self._history,
            model.classifier,
            model.pricing.costs,
            stores=bool(path),
            pictures=pictures,
        )
        self.chronicle.precedes_journal = settings.watch
        self.corrections = Corrections(self.chronicle, router)
        self._outbox = Outbox(self._history.database)
        self._late = None
        if path and router.link:
            self._late = LateAnswers(self._history, router, router.link, budget)
        self._stopped = threading.Event()
        self._threads: list[threading.Thread] = []

    def start(self, on_fatal: Callable[[Exception], None]) -> list[Event]:
        """Returns the events that an earlier run left unsent, and that are now sent again."""
        if not self.chronicle.stores:
            return []
        self._history.write()
        self.corrections.restore()
        self.corrections.catch_up()
        outputs = {output.name: output for output in self._router.delivery.outputs}
        restored = self._outbox.restore(outputs)
        for name, event in restored:
            outputs[name].write_event(event)

        def run(work: Callable[[], None]) -> None:
            try:
                work()
            except Exception as error:
                on_fatal(error)

        for name, work in (("history", self._keep_writing), ("late", self._keep_asking)):
            self._threads.append(threading.Thread(target=run, args=(work,), name=name, daemon=True))
            self._threads[-1].start()
        return [event for _, event in restored]

    def ask_while(self, should_go_on: Callable[[], bool]) -> None:
        """A run that ends would otherwise leave its waiting samples to the next."""
        if self._late:
            self._history.write()
            while should_go_on() and self._late.ask_next(source_has_ended=True):
                pass

    def stop(self) -> None:
        self._stopped.set()
        for thread in self._threads:
            thread.join()
        if self._late:
            self._late.end_visit()
            self._history.write()  # The last status then has the true count.

    def close(self) -> None:
        for output in self._router.delivery.outputs if self._threads else ():
            if self._outbox.mirror(output.name, unsent := output.unsent_events()):
                output.uncount_drops(len(unsent))
        if self.chronicle.stores:
            self._history.write()
        self._history.database.close()

    def _keep_writing(self) -> None:
        ticks = 0
        while not self._stopped.wait(TICK_S):
            ticks += 1
            if ticks % TICKS_PER_WRITE == 0 or self._history.is_due:
                self._history.write()
            self.corrections.catch_up()
            for output in self._router.delivery.outputs:
                self._outbox.mirror(output.name, output.unsent_events())
            if link := self._router.link:
                self.chronicle.server_side = link.server_side

    def _keep_asking(self) -> None:
        while self._late and not self._stopped.wait(TICK_S):
            while not self._stopped.is_set() and self._late.ask_next():
                pass
