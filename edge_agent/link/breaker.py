import random

from edge_agent.link.failure import LinkError

FAILURES_TO_OPEN = 5
# A server that turns down single samples is up, so it takes a longer run of those.
REJECTIONS_TO_OPEN = 20
FIRST_BACKOFF_S = 1.0
MAX_BACKOFF_S = 60.0
MAX_RETRY_AFTER_S = 3600.0


class Breaker:
    """Decides when to leave a failing server alone, and when to try again. It has no clock."""

    def __init__(self) -> None:
        # Unseeded, so that a fleet which shares a seed does not return in step.
        self._jitter = random.Random()
        self._failures = 0
        self._rejections = 0
        self._backoff_s = 0.0
        self._probing = False
        self.retry_at_s = 0.0

    @property
    def is_open(self) -> bool:
        """Whether only single probes go out."""
        return self._backoff_s > 0

    def allows(self, now_s: float) -> bool:
        return now_s >= self.retry_at_s and not self._probing

    def start(self) -> bool:
        """Note that an allowed request is leaving, and return whether it is a probe."""
        self._probing = self.is_open
        return self._probing

    def withdraw(self, probe: bool) -> None:
        """The request ended without showing how the server is."""
        if probe:
            self._probing = False

    def succeed(self, probe: bool) -> None:
        self.withdraw(probe)
        self._failures = self._rejections = 0
        self._backoff_s = 0.0

    def fail(self, error: LinkError, probe: bool, now_s: float) -> None:
        self.withdraw(probe)
        if error.reason == "rejected":
            self._rejections += 1
        else:
            self._failures += 1
        tripped = self._failures >= FAILURES_TO_OPEN or self._rejections >= REJECTIONS_TO_OPEN
        # Requests that were already in flight when it opened say nothing new.
        if tripped and (probe or not self.is_open):
            self._backoff_s = min(max(2 * self._backoff_s, FIRST_BACKOFF_S), MAX_BACKOFF_S)
            self._pause(now_s, self._backoff_s * self._jitter.uniform(0.5, 1))
        if error.retry_after_s is not None:
            asked_s = min(error.retry_after_s, MAX_RETRY_AFTER_S)
            self._pause(now_s, asked_s * self._jitter.uniform(1, 1.25))

    def _pause(self, now_s: float, duration_s: float) -> None:
        self.retry_at_s = max(self.retry_at_s, now_s + duration_s)
