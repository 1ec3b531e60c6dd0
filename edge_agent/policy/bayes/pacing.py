"""Spending a limited share of offloads on the samples that gain most from one."""

import math
from typing import Any

from edge_agent.policy import saved

RANKS = 128
RANKS_PER_DOUBLING = 8
MEMORY = 2000
"""Rounds of demand counted before the older ones fade."""
FULL_AUDIT_SHARE = 0.02
"""Under a smaller budget, audits shrink in proportion."""


def rank(worth: float) -> int:
    """0 for an offload worth the largest error cost or more, rising as the worth falls."""
    position = int(-RANKS_PER_DOUBLING * math.log2(worth))
    return 0 if position < 0 else position if position < RANKS else RANKS - 1


class Pacer:
    """Finds the shadow price: the worth above which recent demand just fills the budget."""

    def __init__(self) -> None:
        self.share: float | None = None
        self.audit_factor = 1.0
        self._demand = [0.0] * RANKS
        self._rounds = 0.0
        self._bar = float(RANKS)
        """Ranks below it are granted, and the one it falls in by chance."""

    def admit(self, worth: float) -> float:
        """Note the wish for an offload, and return the chance that the budget grants it."""
        position = rank(worth)
        self._demand[position] += 1
        return self._chance(position)

    def grants(self, worth: float) -> bool:
        return self._chance(rank(worth)) >= 0.5

    def _chance(self, position: int) -> float:
        room = self._bar - position
        return 1.0 if room >= 1 else max(room, 0.0)

    def advance(self, rounds: int) -> None:
        self._rounds += rounds
        if self._rounds > MEMORY:
            self._rounds /= 2
            self._demand = [round(wishes / 2, 3) for wishes in self._demand]
        self.limit(self.share)

    def limit(self, share: float | None) -> None:
        self.share, self._bar = share, float(RANKS)
        self.audit_factor = 1.0 if share is None else min(share / FULL_AUDIT_SHARE, 1.0)
        if share is None:
            return
        # Rounds are counted a block at a time, so at first there are more wishes than rounds.
        left = share * max(self._rounds, sum(self._demand), 1)
        for index, wishes in enumerate(self._demand):
            if wishes > left or not share:
                self._bar = index + (left / wishes if left else 0)
                return
            left -= wishes

    def state(self) -> dict[str, Any]:
        return {
            "share": self.share,
            "demand": list(self._demand),
            "rounds": self._rounds,
            "bar": self._bar,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._demand = saved.numbers(state["demand"], RANKS)
        self._rounds = saved.number(state["rounds"])
        self.limit(None if state["share"] is None else saved.number(state["share"], 0, 1))
        self._bar = saved.number(state["bar"], 0, RANKS)
