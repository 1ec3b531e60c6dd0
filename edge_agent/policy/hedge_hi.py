"""Hedge-HI and Hedge-HI-Restart: Hedge over the confidence values that have occurred.

From Al-Atat, Datta, Moharir and Champati, "Regret Bounds for Online Learning for Hierarchical
Inference" (MobiHoc 2024), sections 5 and 6.
"""

from array import array
from math import log, sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS, Costs, Decision
from edge_agent.policy.fixed import first_positive_level
from edge_agent.policy.hedge import Experts, Hedge, Horizon


def confidence_experts(
    costs: Costs, thresholds: NDArray[np.intp], prior: NDArray[np.float64]
) -> Experts:
    """Experts that offload where the confidence in the local answer is below their threshold.

    That confidence is the level itself, or 255 minus the level for a negative answer.
    """
    middle = first_positive_level(costs)
    return Experts(np.minimum(middle, LEVELS - thresholds), np.maximum(middle, thresholds), prior)


class HedgeHi(Hedge):
    """Hedge over thresholds, which gains an expert for each confidence as it first occurs.

    Every threshold's loss is tallied from the start, so a new expert's parent is exact.

    >>> policy = HedgeHi(Costs.for_many_classes(), seed=1, horizon=Horizon(2000, True))
    >>> for level in [40, 230] * 1000:
    ...     if (decision := policy.decide(level)).offload:
    ...         policy.learn(decision, label=level > 200, cost=0.3)
    >>> policy.report().actions[40].name
    'OFFLOAD'
    """

    name = "hedge-hi"

    def __init__(self, costs: Costs, seed: int | None, horizon: Horizon) -> None:
        self._revealed = array("d", [0.0] * LEVELS)
        super().__init__(costs, seed, horizon)

    def _experts(self) -> Experts:
        levels = np.flatnonzero(self._revealed)
        known = np.zeros(LEVELS, bool)
        known[0] = True
        is_negative = levels < first_positive_level(self.costs)
        known[np.where(is_negative, LEVELS - 1 - levels, levels)] = True
        thresholds = np.flatnonzero(known)
        return confidence_experts(self.costs, thresholds, np.ones(len(thresholds)))

    def _rates(self, horizon: int, offload_loss: float) -> tuple[float, float]:
        eta = self._learning_rate(horizon)
        return eta, min(1.0, sqrt(eta / 2))

    def _learning_rate(self, horizon: int) -> float:
        """Lemma 4."""
        return float((sqrt(2) * LEVELS * log(2) / horizon) ** (2 / 3))

    def decide(self, level: int, predicted: int = 0) -> Decision:
        if not self._revealed[level] and self._admits_experts():
            self._revealed[level] = 1.0
            self._experts_changed()
        return super().decide(level, predicted)

    def _admits_experts(self) -> bool:
        return True

    def state(self) -> dict[str, Any]:
        return super().state() | {"revealed": list(self._revealed)}

    def restore(self, state: dict[str, Any]) -> None:
        revealed = saved.numbers(state["revealed"], LEVELS)
        super().restore(state)
        self._revealed = array("d", revealed)


class HedgeHiRestart(HedgeHi):
    """Hedge-HI that, after round τ, keeps its experts and gives them equal weights again.

    Corollary 3 needs τη ≤ 1, so by default τ is the last round that meets it.

    >>> policy = HedgeHiRestart(Costs.for_many_classes(), 1, Horizon(2000, True), tau=50)
    >>> for level in [40, 230] * 1000:
    ...     if (decision := policy.decide(level)).offload:
    ...         policy.learn(decision, label=level > 200, cost=0.3)
    >>> policy.report().actions[40].name
    'OFFLOAD'
    """

    name = "hedge-hi-restart"

    def __init__(self, costs: Costs, seed: int | None, horizon: Horizon, tau: int | None) -> None:
        if tau is not None and tau < 1:
            raise ValueError("hedge-hi-restart needs a --tau of 1 or more")
        self._tau = tau
        super().__init__(costs, seed, horizon)

    def _learning_rate(self, horizon: int) -> float:
        """Corollary 3, with c = 1."""
        return float((3 * sqrt(2) * log(LEVELS) / horizon) ** (2 / 3))

    def decide(self, level: int, predicted: int = 0) -> Decision:
        if self._admits_experts() and self._round >= (self._tau or max(1, int(1 / self._eta))):
            self._clear_losses()
        return super().decide(level, predicted)

    def _admits_experts(self) -> bool:
        return self._first_round == 1
