"""Counting a run of near-identical frames once."""

from typing import Any

import numpy as np

from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes import saved
from edge_agent.policy.bayes.scale import LOG_ODDS

MEMORY = 2000
MOST_CORRELATION = 0.98
LEAST_CORRELATION = 0.3
NEAR = 0.7

_LOG_ODDS: list[float] = LOG_ODDS.tolist()


class Bursts:
    """Estimates how often a sample repeats the one before, from the levels' autocorrelation."""

    def __init__(self) -> None:
        self.correlation = 0.0
        self._moments = np.zeros(4)
        """Fading sums of 1, x, x² and the squared step from the last x."""
        self._asked_round = 0
        self._asked_level = 0

    @property
    def correlation_time(self) -> float:
        """How many samples it takes to learn as much as from one independent sample."""
        return (1 + self.correlation) / (1 - self.correlation)

    def add(self, levels: list[int]) -> None:
        x = LOG_ODDS[levels]
        steps = x[1:] - x[:-1]
        self._moments *= 1 - len(x) / MEMORY
        self._moments += (len(x), x.sum(), x @ x, steps @ steps * len(x) / len(steps))
        count, total, squares, squared_steps = self._moments.tolist()
        spread = squares - total**2 / count
        correlation = (spread - squared_steps / 2) / (spread + 1e-6 * count)
        noticeable = correlation > LEAST_CORRELATION
        self.correlation = min(correlation, MOST_CORRELATION) if noticeable else 0.0

    def novelty(self, now: int, level: int) -> float:
        """The chance that a sample is not a repeat of the last one offloaded."""
        if abs(_LOG_ODDS[level] - _LOG_ODDS[self._asked_level]) > NEAR:
            return 1.0
        return 1 - self.correlation ** (now - self._asked_round)

    def asked(self, now: int, level: int) -> None:
        self._asked_round, self._asked_level = now, level

    def state(self) -> dict[str, Any]:
        return {
            "correlation": self.correlation,
            "moments": self._moments.tolist(),
            "asked": [self._asked_round, self._asked_level],
        }

    def restore(self, state: dict[str, Any], now: int) -> None:
        self.correlation = saved.number(state["correlation"], 0, MOST_CORRELATION)
        self._moments = saved.array(state["moments"], 4, -saved.LARGEST)
        saved.number(state["moments"][0])
        asked_round, level = state["asked"]
        self.asked(saved.whole(asked_round, 0, now), saved.whole(level, 0, LEVELS - 1))
