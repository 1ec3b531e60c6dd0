"""Counting a run of near-identical frames once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes.scale import LOG_ODDS, shifted

MEMORY = 2000
MIN_CORRELATION = 0.3
"""A correlation below this is taken to be chance."""
MAX_CORRELATION = 0.98
JITTER = 0.8
"""The most that a repeat's log-odds differ from the last frame's."""
COINCIDENCE = 0.25
"""The chance that a new subject scores as close as that to the last one."""

_NEAR = [
    range(min(shifted(level, -JITTER), level - 1), max(shifted(level, JITTER), level + 1) + 1)
    for level in range(LEVELS)
]


class Bursts:
    """Estimates how often a sample repeats the one before, from the levels' autocorrelation."""

    def __init__(self) -> None:
        self.correlation = 0.0
        self._moments = [0.0] * 4
        """Fading sums of 1, x², the squared step from the last x, and x."""
        self._last_level = 0
        self._asked = 0.0
        """The chance that the current subject has been offloaded already."""

    @property
    def correlation_time(self) -> float:
        """How many samples it takes to learn as much as from one independent sample."""
        return (1 + self.correlation) / (1 - self.correlation)

    def add(self, levels: NDArray[np.intp]) -> None:
        """Take two or more consecutive levels."""
        x = LOG_ODDS[levels]
        steps = x[1:] - x[:-1]
        sums: tuple[Any, ...] = (len(x), x @ x, steps @ steps * len(x) / len(steps), x.sum())
        keep = 1 - min(len(x) / MEMORY, 1)
        self._moments = (keep * np.array(self._moments) + sums).tolist()
        count, squares, squared_steps, total = self._moments
        spread = max(squares - total**2 / count, 0)
        correlation = (spread - squared_steps / 2) / (spread + 1e-6 * count)
        noticeable = correlation > MIN_CORRELATION
        self.correlation = min(correlation, MAX_CORRELATION) if noticeable else 0.0

    def novelty(self, level: int) -> float:
        """Step to the next sample, and return the chance that its subject was never offloaded."""
        repeat = self.correlation
        if repeat and level in _NEAR[self._last_level]:
            self._asked *= repeat / (repeat + (1 - repeat) * COINCIDENCE)
        else:
            self._asked = 0.0
        self._last_level = level
        return 1 - self._asked

    def mark_asked(self) -> None:
        self._asked = 1.0

    def state(self) -> dict[str, Any]:
        return {
            "correlation": self.correlation,
            "moments": list(self._moments),
            "last_level": self._last_level,
            "asked": self._asked,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.correlation = saved.number(state["correlation"], 0, MAX_CORRELATION)
        *unsigned, total = state["moments"]
        self._moments = [*saved.numbers(unsigned, 3), saved.number(total, -saved.MAX_VALUE)]
        self._last_level = saved.whole(state["last_level"], 0, LEVELS - 1)
        self._asked = saved.number(state["asked"], 0, 1)
