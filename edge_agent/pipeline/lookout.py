"""Watches a running agent for what no sample would show: silence, a dead link and losses."""

import threading
import time

from msgspec.structs import replace

from edge_agent.events.alerts import Alerts
from edge_agent.pipeline.router import Router
from edge_agent.status.document import Problem, SourceStatus

# Kept samples stop at the user's own cap. A lost alert must not raise another.
_NOT_RESULTS = ("keep", "events", "webhook")


class Lookout:
    """Finds problems for the status and for alerts, and ends a visit after `max_gap_s` of quiet."""

    def __init__(self, router: Router, max_gap_s: float) -> None:
        self._router, self._max_gap_s = router, max_gap_s
        self._lock, self._alerts = threading.Lock(), Alerts()
        self._samples = self._samples_at_start = router.decider.samples
        self._last_sample_s = time.monotonic()
        self._dropped: dict[str, int] = {}
        self._problems: dict[str, tuple[str, float]] = {}
        """Each has its latest message, and the time at which it began."""

    def check(self) -> None:
        """One thread calls this, about once a second."""
        self.look()
        if time.monotonic() - self._last_sample_s > self._max_gap_s:
            self._router.decider.end_visit()
        if self._router.delivery.has_events:
            self._router.delivery.write_in_background()

    def look(self) -> tuple[SourceStatus, list[Problem]]:
        """Any thread may call this. A problem is listed until it is over and its alert clears."""
        decider, source, link = (
            self._router.decider,
            self._router.delivery.source,
            self._router.link,
        )
        with self._lock:
            now_s = time.monotonic()
            if decider.samples != self._samples:
                self._samples, self._last_sample_s = decider.samples, now_s
            silence = source.trouble() if source else None
            self._note("source", silence, now_s, since_s=self._last_sample_s)
            if link:
                seen = link.status()
                failure = seen.problem and f"The server gives no answers: {seen.problem}"
                self._note("link", failure, now_s, may_alert=seen.state == "down")
            self._note("results", self._new_losses(), now_s)
            has_samples = self._samples > self._samples_at_start
            quiet_s = round(now_s - self._last_sample_s, 1) if has_samples else None
            return SourceStatus("down" if silence else "up", quiet_s, silence), [
                Problem(name, message, round(now_s - since_s, 1))
                for name, (message, since_s) in self._problems.items()
            ]

    def _note(
        self,
        name: str,
        message: str | None,
        now_s: float,
        since_s: float = 0,
        may_alert: bool = True,
    ) -> None:
        if alert := self._alerts.update(name, message if may_alert else None, now_s):
            self._router.delivery.tell([replace(alert, time=round(time.time(), 3))])
        if message:
            self._problems[name] = message, self._problems.get(name, ("", since_s or now_s))[1]
        elif not self._alerts.is_active(name):
            self._problems.pop(name, None)

    def _new_losses(self) -> str | None:
        outputs, before = self._router.delivery.outputs, self._dropped
        self._dropped = {o.name: o.dropped for o in outputs if o.name not in _NOT_RESULTS}
        losing = [o for o in outputs if self._dropped.get(o.name, 0) > before.get(o.name, 0)]
        causes = "; ".join(
            output.complaint or f"the {output.name} output fails" for output in losing
        )
        return f"Results are being lost: {causes}" if losing else None
