"""What offloads have shown so far: the labels at each level, and the channel cost."""

from typing import Any, Self

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS, Costs, Curve

_PRIOR_LABELS = 2
"""The model's own probability counts as this many labels, so one label does not overturn it."""
_Z_90 = 1.645


class Evidence:
    """Plain sums in the user's unit, so that they stay valid when prices change.

    The papers need losses in [0, 1]: `false_positive`, `false_negative` and `offload_loss` are the
    prices divided by the largest error cost, with a dearer offload seen as 1.
    """

    def __init__(self, costs: Costs) -> None:
        self._costs = costs
        self._break_even = costs.break_even
        self._unit = costs.largest_error
        self.false_positive = self._as_loss(costs.false_positive)
        self.false_negative = self._as_loss(costs.false_negative)
        self.offload_loss = self._as_loss(costs.offload or 0)
        self.labels = [0.0] * LEVELS
        self.positives = [0.0] * LEVELS
        self._answers = 0
        self._bills = 0
        self._billed = 0.0
        self._billed_loss = 0.0

    def _as_loss(self, price: float) -> float:
        return min(1.0, price / self._unit) if self._unit else float(price > 0)

    def add(self, level: int, label: float | None, cost: float | None) -> None:
        if label is not None:
            self.labels[level] += 1
            self.positives[level] += label
            self._answers += 1
        if cost is not None and self._costs.offload is None:
            self._bills += 1
            self._billed += cost
            self._billed_loss += self._as_loss(cost)
            self.offload_loss = self._billed_loss / self._bills

    @property
    def priced_offloads(self) -> int:
        """How many offloads `offload_loss` rests on."""
        return self._bills if self._costs.offload is None else self._answers

    @property
    def offload_cost(self) -> float | None:
        if self._costs.offload is None and self._bills:
            return self._billed / self._bills
        return self._costs.offload

    def chance(self, level: int) -> float:
        """The estimated chance of a positive label: the model's own until labels arrive."""
        prior = _PRIOR_LABELS * level / LEVELS
        return (self.positives[level] + prior) / (self.labels[level] + _PRIOR_LABELS)

    def leans_positive(self, level: int) -> bool:
        return self.chance(level) >= self._break_even

    def curve(self) -> Curve:
        """The estimates, with Wilson's score interval."""
        mean = np.array([self.chance(level) for level in range(LEVELS)])
        spread = _Z_90**2 / (np.array(self.labels) + _PRIOR_LABELS)
        centre = (mean + spread / 2) / (1 + spread)
        radius = np.sqrt(spread * mean * (1 - mean) + spread**2 / 4) / (1 + spread)
        low, high = np.clip(centre - radius, 0, mean), np.clip(centre + radius, mean, 1)
        return Curve(mean.tolist(), low.tolist(), high.tolist())

    def state(self) -> dict[str, Any]:
        return {
            "labels": list(self.labels),
            "positives": list(self.positives),
            "bills": self._bills,
            "billed": self._billed,
            "billed_loss": self._billed_loss,
            "unit": self._unit,
        }

    @classmethod
    def restored(cls, costs: Costs, state: dict[str, Any]) -> Self:
        self = cls(costs)
        self.labels = saved.numbers(state["labels"], LEVELS)
        self.positives = saved.numbers(state["positives"], LEVELS)
        self._answers = round(sum(self.labels))
        self._bills = saved.whole(state["bills"])
        self._billed = saved.number(state["billed"], 0, 1e30)
        self._billed_loss = saved.number(state["billed_loss"])
        if self._billed_loss > self._bills or np.greater(self.positives, self.labels).any():
            raise ValueError("the sums exceed their counts")
        if saved.number(state["unit"], 0, 1e30) != self._unit and self._bills:
            # Each bill was capped at the old unit, so only their mean can be priced anew.
            self._billed_loss = self._bills * self._as_loss(self._billed / self._bills)
        if costs.offload is None and self._bills:
            self.offload_loss = self._billed_loss / self._bills
        return self
