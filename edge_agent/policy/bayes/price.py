"""What an offload costs, as a share of the largest error cost, and how much error it removes."""

import math
from collections import deque
from typing import Any

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.base import Costs
from edge_agent.policy.bayes.change import Cusum
from edge_agent.policy.bayes.scale import BAND_OF, BANDS, Floats

MEMORY = 2000
"""Offloads counted before the older ones fade."""
FREAK = 10
"""The largest cost is left out if it is this many times the mean of the others."""
ENOUGH_COSTS = 3
NEGLIGIBLE_COST = 1e-4

# The tests for a change add up deviations of the log cost, in standard deviations.
PRIOR_LOG_SD = 0.3
SLACK = 0.75
MAX_DEVIATIONS = 4.0
"""With ALARM, this means that it takes at least three costs to change the price."""
ALARM = 9.0
DOUBT = 2.5
REMEMBERED = 16


class PriceTracker:
    """The mean cost since the link last changed, leaving out a lone freak."""

    def __init__(self) -> None:
        self._restart()

    def _restart(self) -> None:
        self.count = self._total = self._largest = self._logs = self._squared_logs = 0.0
        self._rise, self._fall = Cusum(), Cusum()
        self._recent: deque[float] = deque(maxlen=REMEMBERED)

    @property
    def mean(self) -> float | None:
        if not self.count:
            return None
        if self.count > 1:
            others = max(self._total - self._largest, 0) / (self.count - 1)
            if self._largest > FREAK * others:
                return others
        return self._total / self.count

    @property
    def in_doubt(self) -> bool:
        """Whether the link may be cheaper than `mean` says, so that it is worth asking again."""
        return 0 < self.count < ENOUGH_COSTS or self._fall.total > DOUBT

    def add(self, cost: float) -> bool:
        """Count one offload's cost, and say whether the price has changed."""
        self._recent.append(cost)
        # On a log scale a fall to a tenth is as plain as a tenfold rise.
        log = math.log(cost + NEGLIGIBLE_COST)
        if self.count:
            centre = self._logs / self.count
            scatter = abs(self._squared_logs - centre * self._logs) + 3 * PRIOR_LOG_SD**2
            sd = math.sqrt(scatter / (self.count + 2))
            deviations = max(-MAX_DEVIATIONS, min((log - centre) / sd, MAX_DEVIATIONS))
            rise, fall = self._rise.add(deviations - SLACK), self._fall.add(-deviations - SLACK)
            if rise > ALARM or fall > ALARM:
                test = self._rise if rise > ALARM else self._fall
                # The run that raised the alarm may have begun by chance, before the change.
                since = list(self._recent)[-max(test.length // 2, 2) :]
                self._restart()
                for later in since:
                    self._count(later, math.log(later + NEGLIGIBLE_COST))
                return True
            log = centre + deviations * sd
        self._count(cost, log)
        return False

    def _count(self, cost: float, log: float) -> None:
        self.count += 1
        self._total += cost
        self._logs += log
        self._squared_logs += log * log
        self._largest = max(self._largest, cost)
        if self.count > MEMORY:
            self._set_sums([value / 2 for value in self._sums()])

    def _sums(self) -> list[float]:
        return [self.count, self._total, self._largest, self._squared_logs, self._logs]

    def _set_sums(self, sums: list[float]) -> None:
        self.count, self._total, self._largest, self._squared_logs, self._logs = sums

    def state(self) -> dict[str, Any]:
        return {
            "sums": self._sums(),
            "rise": self._rise.state(),
            "fall": self._fall.state(),
            "recent": list(self._recent),
        }

    def restore(self, state: dict[str, Any]) -> None:
        *unsigned, logs = state["sums"]
        self._set_sums([*saved.numbers(unsigned, 4), saved.number(logs, -saved.MAX_VALUE)])
        self._rise.restore(state["rise"])
        self._fall.restore(state["fall"])
        recent = saved.items(state["recent"], REMEMBERED)
        self._recent = deque(map(saved.number, recent), maxlen=REMEMBERED)


class ServerSkill:
    """The share of the local answer's expected cost that the server's answer removes.

    A server that gives a probability is itself unsure, and its answer has an expected cost too.
    """

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._local = [0.0] * BANDS
        self._left = [0.0] * BANDS

    def add(self, level: int, positive: bool, label: float, weight: float) -> None:
        """Take a binary task's label, and the side that the local answer was on."""
        yes, no = self._costs.false_positive * (1 - label), self._costs.false_negative * label
        self.add_costs(level, yes if positive else no, yes if yes < no else no, weight)

    def add_costs(self, level: int, local: float, left: float, weight: float) -> None:
        band, keep = BAND_OF[level], 1 - weight / MEMORY
        self._local[band] = keep * self._local[band] + weight * local
        self._left[band] = keep * self._left[band] + weight * left

    def removable(self) -> Floats:
        """Each band's share. It starts at 1, so that a server is tried before it is judged."""
        local, left = np.array(self._local), np.array(self._left)
        prior = 2 * min(self._costs.false_positive, self._costs.false_negative) + 1e-12
        overall = left.sum() / (local.sum() + prior)
        removable: Floats = 1 - (left + prior * overall) / (local + prior)
        return removable.clip(0, 1)

    def shrink(self, factor: float) -> None:
        self._local = [value * factor for value in self._local]
        self._left = [value * factor for value in self._left]

    def state(self) -> dict[str, Any]:
        return {"local": list(self._local), "left": list(self._left)}

    def restore(self, state: dict[str, Any]) -> None:
        self._local = saved.numbers(state["local"], BANDS)
        self._left = saved.numbers(state["left"], BANDS)
