"""Turns troubles that last into one alert each, and one more when they are over."""

from typing import NamedTuple

from edge_agent.records import Alert


class _Rule(NamedTuple):
    fires_after_s: float
    clears_after_s: float
    all_clear: str


# A camera's source has timed the first 10 s of its silence. The rest leaves time to reopen it.
RULES = {
    "source": _Rule(10.0, 2.0, "The camera is sending pictures again"),
    "link": _Rule(30.0, 0.0, "The server answers again"),
    "results": _Rule(0.0, 30.0, "Results are no longer being lost"),
    "history": _Rule(30.0, 0.0, "The history is being written again"),
    "waiting": _Rule(0.0, 30.0, "Waiting samples are no longer being dropped"),
}


class Alerts:
    """A problem must hold for a while before it fires, and stay away before it clears."""

    def __init__(self) -> None:
        self._active: set[str] = set()
        self._changing_since_s: dict[str, float] = {}

    def is_active(self, problem: str) -> bool:
        return problem in self._active

    def resume(self, alert: Alert) -> None:
        """Take up an alert that an earlier run raised, so that it is cleared in its turn."""
        (self._active.add if alert.active else self._active.discard)(alert.problem)

    def update(self, problem: str, message: str | None, now_s: float) -> Alert | None:
        """`message` describes the problem, or is None while all is well. The clock is steady."""
        rule, is_present = RULES[problem], message is not None
        if is_present == (problem in self._active):
            self._changing_since_s.pop(problem, None)
            return None
        lasted_s = now_s - self._changing_since_s.setdefault(problem, now_s)
        if lasted_s < (rule.fires_after_s if is_present else rule.clears_after_s):
            return None
        del self._changing_since_s[problem]
        self._active ^= {problem}
        return Alert(
            time=now_s, problem=problem, active=is_present, message=message or rule.all_clear
        )
