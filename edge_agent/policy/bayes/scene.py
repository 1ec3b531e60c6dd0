"""What the levels alone tell, free of charge: how common each is, and when that changes."""

from typing import Any

import numpy as np

from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes import saved
from edge_agent.policy.bayes.change import Cusum
from edge_agent.policy.bayes.scale import BAND, BANDS, LOG_ODDS, Floats

WINDOW = 64
"""Independent samples in one comparison with the past."""
USUAL_SURPRISE = 20.0
ALARM = 30.0
MEMORY = 20_000
PRIOR_SAMPLES = 8

_PRIOR = np.gradient(LOG_ODDS) * PRIOR_SAMPLES / np.gradient(LOG_ODDS).sum()


def surprise(past: Floats, recent: Floats) -> float:
    """The G statistic of two histograms: about their number of bins if they have one source."""
    counts = np.array([past, recent]) + 1e-9
    expected = counts.sum(axis=1, keepdims=True) * counts.sum(axis=0) / counts.sum()
    return float(2 * (counts * np.log(counts / expected)).sum())


class Scene:
    def __init__(self) -> None:
        self._past = np.zeros(LEVELS)
        self._recent = np.zeros(LEVELS)
        self._test = Cusum()

    def traffic(self) -> Floats:
        """Each level's share of the samples, never quite zero."""
        counts = self._past + self._recent + _PRIOR
        shares: Floats = counts / counts.sum()
        return shares

    def add(self, levels: list[int], correlation_time: float) -> bool:
        """Count some samples, and say whether the scene has changed."""
        self._recent += np.bincount(levels, minlength=LEVELS)
        if self._recent.sum() < WINDOW * (correlation_time - 0.5):
            return False
        past, recent = np.bincount(BAND, self._past, BANDS), np.bincount(BAND, self._recent, BANDS)
        changed = self._test.add(surprise(past, recent) / correlation_time - USUAL_SURPRISE) > ALARM
        if changed:
            # The window straddles the change, so it describes neither scene.
            self._past, self._test = np.zeros(LEVELS), Cusum()
        else:
            self._past += self._recent
            if past.sum() > MEMORY * correlation_time:
                self._past = np.floor(self._past * 0.75 + 0.5)
        self._recent = np.zeros(LEVELS)
        return changed

    def state(self) -> dict[str, Any]:
        return {
            "past": self._past.astype(int).tolist(),
            "recent": self._recent.astype(int).tolist(),
            "test": self._test.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._past = saved.array(state["past"], LEVELS)
        self._recent = saved.array(state["recent"], LEVELS)
        self._test.restore(state["test"])
