"""What the levels alone tell, free of charge: how common each is, and when that changes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes.change import Cusum
from edge_agent.policy.bayes.scale import BAND, BANDS, LOG_ODDS, Floats

WINDOW = 64
"""Independent samples in one comparison with the past."""
USUAL_SURPRISE = 20.0
"""Chance alone gives about one for each band; only what exceeds this counts towards an alarm."""
ALARM = 30.0
MEMORY = 20_000
"""Samples counted before the older ones start to fade."""
PRIOR_SAMPLES = 8

_PRIOR = np.gradient(LOG_ODDS) * PRIOR_SAMPLES / np.gradient(LOG_ODDS).sum()


class Traffic:
    """How often each level occurs."""

    def __init__(self) -> None:
        self.counts = [0] * LEVELS

    def shares(self) -> Floats:
        """Each level's share of the samples. None is quite zero, since any level may yet come."""
        counts = _PRIOR + self.counts
        total = counts.sum()
        if total > MEMORY:
            self.counts = [count * 3 // 4 for count in self.counts]
        shares: Floats = (counts / total).round(9).clip(1e-9)
        return shares

    def state(self) -> list[int]:
        return list(self.counts)

    def restore(self, state: Any) -> None:
        self.counts = [int(count) for count in saved.numbers(state, LEVELS)]


def surprise(past: Floats, recent: Floats) -> float:
    """The G statistic of two histograms: about their number of bins if they have one source."""
    # Plain floats are quicker than arrays this short.
    old, new = past.tolist(), recent.tolist()
    return 2 * (_entropy(sum(old), sum(new)) - sum(map(_entropy, old, new)))


def _entropy(a: float, b: float) -> float:
    """The nats that it takes to say which of a + b samples belong to which side."""
    return a * math.log(1 + b / a) + b * math.log(1 + a / b) if a and b else 0.0


class SceneWatch:
    """Compares the histogram of recent levels with that of the scene so far."""

    def __init__(self) -> None:
        self.past = np.zeros(BANDS)
        self._recent = np.zeros(BANDS)
        self._test = Cusum()

    def add(self, levels: NDArray[np.intp], correlation_time: float) -> bool:
        """Count some samples, and say whether the scene has changed."""
        self._recent += np.bincount(BAND[levels], minlength=BANDS)
        if self._recent.sum() < WINDOW * (correlation_time - 0.5):
            return False
        recent, self._recent = self._recent, np.zeros(BANDS)
        if self._test.add(surprise(self.past, recent) / correlation_time - USUAL_SURPRISE) > ALARM:
            # The window straddles the change, so it describes neither scene.
            self._test = Cusum()
            return True
        self.past = (self.past * (1 - WINDOW / MEMORY) + recent).round(2)
        return False

    def state(self) -> dict[str, Any]:
        return {
            "past": self.past.tolist(),
            "recent": self._recent.tolist(),
            "test": self._test.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.past = np.array(saved.numbers(state["past"], BANDS))
        self._recent = np.array(saved.numbers(state["recent"], BANDS))
        self._test.restore(state["test"])
