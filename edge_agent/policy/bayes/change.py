"""Noticing that labels no longer follow the curve."""

import math
from collections import deque
from typing import Any

from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes import saved
from edge_agent.policy.bayes.curve import Label

FLIPPED = 0.35
"""An abrupt change is taken to flip this share of one side's labels."""
ODDS_FACTOR = 1.7
"""A mild change is taken to multiply or divide the odds by this."""
MOST_RATIO = 60
"""The most that one label can say, so that it takes three to raise an alarm."""
ALARM = 10.0
"""The log of the likelihood ratio. A false alarm needs about e to this power of labels."""
CALM = 4.0
"""Above this evidence, audits multiply until it is settled one way or the other."""
AUDIT_CALM = 1.5
MOST_SUSPICION = 200
REMEMBERED = 48

_CALMS = (CALM, CALM, CALM, CALM, AUDIT_CALM)


class Cusum:
    """Page's test: the evidence for a change at the likeliest past moment, and how long ago."""

    __slots__ = ("length", "total")

    def __init__(self) -> None:
        self.total = 0.0
        self.length = 0

    def add(self, evidence: float) -> float:
        total = self.total + evidence
        if total > 0:
            self.total = total
            self.length += 1
        else:
            self.total, self.length = 0.0, 0
        return total

    def state(self) -> list[float]:
        return [self.total, self.length]

    def restore(self, state: Any) -> None:
        total, length = state
        self.total, self.length = saved.number(total, 0, 100), saved.whole(length)


class LabelWatch:
    """Tests the curve against five ways in which it could have gone stale."""

    def __init__(self) -> None:
        self._tests = [Cusum() for _ in _CALMS]
        self._recent: deque[Label] = deque(maxlen=REMEMBERED)
        self.suspicion = 1.0
        """How many times as often as usual to audit."""

    def add(self, label: Label, chance: float, accepted: bool) -> list[Label] | None:
        """Weigh a label that the curve gave `chance`. On an alarm, return all since the change."""
        self._recent.append(label)
        _, value, weight = label
        # Each is the likelihood of the label under one change, over that under the curve.
        more = 1 - FLIPPED + FLIPPED * value / chance
        fewer = 1 - FLIPPED + FLIPPED * (1 - value) / (1 - chance)
        higher = (1 + (ODDS_FACTOR - 1) * value) / (1 + (ODDS_FACTOR - 1) * chance)
        lower = (1 + (ODDS_FACTOR - 1) * (1 - value)) / (1 + (ODDS_FACTOR - 1) * (1 - chance))
        # Audits have a test to themselves, or the many ordinary offloads would drown them out.
        overconfident = (more if chance < 0.5 else fewer) if accepted else 1.0
        ratios = (more, fewer, higher, lower, overconfident)
        unease = 0.0
        for test, ratio, calm in zip(self._tests, ratios, _CALMS, strict=True):
            total = test.add(weight * math.log(ratio if ratio < MOST_RATIO else MOST_RATIO))
            if total > ALARM:
                since = list(self._recent)[-test.length :]
                self.reset()
                return since
            if total - calm > unease:
                unease = total - calm
        self.suspicion = min(math.exp(unease), MOST_SUSPICION) if unease else 1.0
        return None

    def reset(self) -> None:
        self._tests = [Cusum() for _ in self._tests]
        self._recent.clear()
        self.suspicion = 1.0

    def state(self) -> dict[str, Any]:
        return {
            "tests": [test.state() for test in self._tests],
            "recent": [list(label) for label in self._recent],
            "suspicion": self.suspicion,
        }

    def restore(self, state: dict[str, Any]) -> None:
        for test, values in zip(self._tests, state["tests"], strict=True):
            test.restore(values)
        self._recent.clear()
        for level, value, weight in saved.items(state["recent"], REMEMBERED):
            self._recent.append(
                Label(
                    saved.whole(level, 0, LEVELS - 1),
                    saved.number(value, 0, 1),
                    saved.number(weight, 0, 1),
                )
            )
        self.suspicion = saved.number(state["suspicion"], 1, MOST_SUSPICION)
