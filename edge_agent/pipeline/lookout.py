"""Watches a running agent for what no sample would show: silence, a dead link and losses."""

import time

from msgspec.structs import replace

from edge_agent.events.alerts import Alerts
from edge_agent.pipeline.router import Router

# Kept samples stop at the user's own cap. A lost alert must not raise another.
_NOT_RESULTS = ("keep", "events", "webhook")


class Lookout:
    """Raises and clears alerts, and ends a visit after `max_gap_s` without samples."""

    def __init__(self, router: Router, max_gap_s: float) -> None:
        self._router, self._max_gap_s = router, max_gap_s
        self.alerts = Alerts()
        self._samples, self._last_sample_s = router.decider.samples, time.monotonic()
        self._dropped: dict[str, int] = {}

    def check(self) -> None:
        """One thread calls this, about once a second."""
        decider, delivery, now_s = self._router.decider, self._router.delivery, time.monotonic()
        if decider.samples != self._samples:
            self._samples, self._last_sample_s = decider.samples, now_s
        elif now_s - self._last_sample_s > self._max_gap_s:
            decider.end_visit()
        troubles = {
            "source": delivery.source.trouble() if delivery.source else None,
            "link": self._link_trouble(),
            "results": self._new_losses(),
        }
        for problem, message in troubles.items():
            if alert := self.alerts.update(problem, message, now_s):
                delivery.tell([replace(alert, time=round(time.time(), 3))])
        if delivery.has_events:
            delivery.write_in_background()

    def _link_trouble(self) -> str | None:
        status = self._router.link.status() if self._router.link else None
        is_down = status and status.state == "down"
        return f"The server gives no answers: {status.problem}" if status and is_down else None

    def _new_losses(self) -> str | None:
        outputs, before = self._router.delivery.outputs, self._dropped
        self._dropped = {o.name: o.dropped for o in outputs if o.name not in _NOT_RESULTS}
        losing = [name for name, count in self._dropped.items() if count > before.get(name, 0)]
        return f"Results are being lost by the output: {', '.join(losing)}" if losing else None
