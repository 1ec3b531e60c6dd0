"""Levels on the log-odds scale, where a classifier's errors vary smoothly."""

from bisect import bisect

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy.base import LEVELS

Floats = NDArray[np.float64]

LOG_ODDS: Floats = np.log((np.arange(LEVELS) + 0.5) / (LEVELS - 0.5 - np.arange(LEVELS)))

_LOG_ODDS: list[float] = LOG_ODDS.tolist()
_EDGES: list[float] = ((LOG_ODDS[1:] + LOG_ODDS[:-1]) / 2).tolist()

BANDS = 12
BAND: NDArray[np.intp] = np.clip(np.floor(LOG_ODDS) + BANDS // 2, 0, BANDS - 1).astype(np.intp)
"""Per level, its band: one unit of log-odds wide, for statistics too thin to keep per level."""
BAND_OF: list[int] = BAND.tolist()


def shifted(level: int, log_odds: float) -> int:
    """The level whose log-odds are so much higher."""
    return bisect(_EDGES, _LOG_ODDS[level] + log_odds)


def sigmoid(log_odds: Floats) -> Floats:
    chance: Floats = 1 / (1 + np.exp(-log_odds))
    return chance
