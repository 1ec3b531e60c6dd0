"""Watches a running agent for what no sample would show: silence, a dead link and losses."""

import math
import threading
import time

from msgspec.structs import replace

from edge_agent.events.alerts import Alerts
from edge_agent.pipeline.router import Router
from edge_agent.records import Alert, Event
from edge_agent.status.document import Problem, SourceStatus
from edge_agent.storage.history import History

# Kept samples stop at the user's own cap. A lost alert must not raise another.
_NOT_RESULTS = ("keep", "events", "webhook")


class Lookout:
    """Finds problems for the status and for alerts, and ends a visit after `max_gap_s` of quiet."""

    def __init__(self, router: Router, history: History, max_gap_s: float) -> None:
        self._router, self._history, self._max_gap_s = router, history, max_gap_s
        self._lock, self._alerts = threading.Lock(), Alerts()
        self._samples = self._samples_at_start = router.decider.samples
        self._last_sample_s = time.monotonic()
        self._dropped: dict[str, int] = {}
        self._problems: dict[str, tuple[str, float]] = {}
        """Each has its latest message, and the time at which it began."""
        self._waiting_dropped = math.inf

    def resume(self, unsent: list[Event]) -> None:
        """Take up an earlier run's alerts and drops, once the history has been read."""
        with self._lock:
            self._waiting_dropped = self._history.status()[1].dropped
            for alert in (event for event in unsent if isinstance(event, Alert)):
                self._alerts.resume(alert)

    def check(self) -> None:
        """One thread calls this, about once a second."""
        self.look()
        if time.monotonic() - self._last_sample_s > self._max_gap_s:
            self._router.decider.end_visit()
        if self._router.delivery.has_events:
            self._router.delivery.write_in_background()

    def look(self) -> tuple[SourceStatus, list[Problem]]:
        """Any thread may call this. A problem is listed until it is over and its alert clears."""
        router, problems = self._router, self._problems
        with self._lock:
            now_s, link = time.monotonic(), router.link.status() if router.link else None
            if router.decider.samples != self._samples:
                self._samples, self._last_sample_s = router.decider.samples, now_s
            troubles = {
                "source": router.delivery.source.trouble() if router.delivery.source else None,
                "link": f"The server gives no answers: {link.problem}"
                if link and link.problem
                else None,
                "results": self._new_losses(),
                "history": self._history.status()[1].problem,
                "waiting": self._new_drops(),
            }
            for name, message in troubles.items():
                # A few failures are worth showing, but not worth waking anyone for.
                is_minor = name == "link" and link is not None and link.state != "down"
                if alert := self._alerts.update(name, None if is_minor else message, now_s):
                    router.delivery.tell([replace(alert, time=round(time.time(), 3))])
                if message:
                    began_s = self._last_sample_s if name == "source" else now_s
                    problems[name] = message, problems[name][1] if name in problems else began_s
                elif not self._alerts.is_active(name):
                    problems.pop(name, None)
            has_samples, silence = self._samples > self._samples_at_start, troubles["source"]
            quiet_s = round(now_s - self._last_sample_s, 1) if has_samples else None
            listed = [Problem(k, why, round(now_s - s, 1)) for k, (why, s) in problems.items()]
            return SourceStatus("down" if silence else "up", quiet_s, silence), listed

    def _new_losses(self) -> str | None:
        outputs, before = self._router.delivery.outputs, self._dropped
        self._dropped = {o.name: o.dropped for o in outputs if o.name not in _NOT_RESULTS}
        losing = [o for o in outputs if self._dropped.get(o.name, 0) > before.get(o.name, 0)]
        causes = "; ".join(o.complaint or f"the {o.name} output fails" for o in losing)
        return f"Results are being lost: {causes}" if losing else None

    def _new_drops(self) -> str | None:
        if (dropped := self._history.status()[1].dropped) <= self._waiting_dropped:
            return None
        self._waiting_dropped = dropped
        return "Waiting samples are being dropped: the history is full, or the server refuses them"
