"""Noticing that labels no longer follow the curve."""

from collections import deque
from typing import Any

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes.curve import Label

FLIPPED = 0.35
"""An abrupt change is taken to flip this share of one side's labels."""
ODDS_FACTOR = 1.7
"""A mild change is taken to multiply or divide the odds by this."""
MAX_FACTOR = 60.0
"""The most that one label can say, so that it takes three to raise an alarm."""
ALARM = 60_000
"""The likelihood ratio that raises an alarm. Each test errs once in about as many labels."""
CALM = 55
"""Above this likelihood ratio, audits multiply until the matter is settled."""
AUDIT_CALM = 3
MAX_SUSPICION = 200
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
    """Tests the curve against five ways in which it could have gone stale.

    Each is Page's test, kept as a product of likelihood ratios to spare a logarithm a label.
    """

    def __init__(self) -> None:
        self._recent: deque[Label] = deque(maxlen=REMEMBERED)
        self.reset()

    def add(self, label: Label, chance: float, accepted: bool) -> list[Label] | None:
        """Weigh a label that the curve gave `chance`. On an alarm, return all since the change."""
        self._recent.append(label)
        _, value, weight = label
        # Each is the likelihood of the label under one change, over that under the curve.
        positive, negative = value / chance, (1.0 - value) / (1.0 - chance)
        more = 1.0 + FLIPPED * (positive - 1.0)
        fewer = 1.0 + FLIPPED * (negative - 1.0)
        higher = (ODDS_FACTOR * value + 1.0 - value) / (ODDS_FACTOR * chance + 1.0 - chance)
        lower = (value + ODDS_FACTOR * (1.0 - value)) / (chance + ODDS_FACTOR * (1.0 - chance))
        # Audits have a test to themselves, or the many ordinary offloads would drown them out.
        overconfident = (more if chance < 0.5 else fewer) if accepted else 1.0
        ratios, lengths, suspicion = self._ratios, self._lengths, 1.0
        for test, factor in enumerate((more, fewer, higher, lower, overconfident)):
            ratio = ratios[test] * (factor if factor < MAX_FACTOR else MAX_FACTOR) ** weight
            if ratio <= 1.0:
                ratios[test], lengths[test] = 1.0, 0
                continue
            ratios[test] = ratio
            lengths[test] += 1
            if ratio > ALARM:
                since = list(self._recent)[-lengths[test] :]
                self.reset()
                return since
            if ratio > suspicion * _CALMS[test]:
                suspicion = min(ratio / _CALMS[test], MAX_SUSPICION)
        self.suspicion = suspicion
        return None

    def reset(self) -> None:
        self._ratios, self._lengths = [1.0] * len(_CALMS), [0] * len(_CALMS)
        self._recent.clear()
        self.suspicion = 1.0
        """How many times as often as usual to audit."""

    def state(self) -> dict[str, Any]:
        return {
            "ratios": list(self._ratios),
            "lengths": list(self._lengths),
            "recent": [list(label) for label in self._recent],
            "suspicion": self.suspicion,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._ratios = saved.numbers(state["ratios"], len(_CALMS), 1, ALARM)
        self._lengths = [int(n) for n in saved.numbers(state["lengths"], len(_CALMS))]
        self._recent.clear()
        for level, *rest in saved.items(state["recent"], REMEMBERED):
            level = saved.whole(level, 0, LEVELS - 1)
            self._recent.append(Label(level, *saved.numbers(rest, 2, 0, 1)))
        self.suspicion = saved.number(state["suspicion"], 1, MAX_SUSPICION)
