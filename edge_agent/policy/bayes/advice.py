"""A learner's advice, in the terms of the prices. Amounts are shares of the largest error cost."""

import math

from edge_agent.policy.base import Advice, Costs
from edge_agent.policy.bayes.explore import MIN_EXTRA, coin_toss_cost


class AdviceScale:
    """Weighs advice at one set of prices."""

    def __init__(self, costs: Costs, price: float) -> None:
        self._false_positive, self._false_negative = costs.false_positive, costs.false_negative
        self._first_positive = max(costs.break_even, 1e-300) if costs.binary else 0.0
        self._price, self._unsure_from = price, coin_toss_cost(costs) / 2
        # Counting the server's slips at the dearer price would end the search for a rare class.
        self._error = error = min(costs.false_positive, costs.false_negative)
        self._lesson = math.sqrt(error * costs.largest_error)
        self._audit = math.sqrt(0.1 * error / max(price, MIN_EXTRA * error, 1e-300))

    def weigh(
        self, advice: Advice, removable: float
    ) -> tuple[bool, float, bool, float, float, float]:
        """The cheaper side, its risk and whether it is unsure; an offload's saving and lesson; and
        the chance of an audit. `removable` is the share of the local cost that an offload ends.
        """
        chance, lesson, audit_rate, server_error, _ = advice
        if positive := chance >= self._first_positive:
            risk, local = 1 - chance, (1 - chance) * self._false_positive
        else:
            risk, local = chance, chance * self._false_negative
        saving = removable * local - server_error * self._error - self._price
        lesson *= removable * self._lesson
        return positive, risk, local > self._unsure_from, saving, lesson, audit_rate * self._audit
