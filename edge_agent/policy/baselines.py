"""H2T2 and HIL-F, the Hedge policies with which the two papers compare their own.

H2T2: Moothedath et al., "Inference Offloading for Cost-Sensitive Binary Classification at the
Edge" (arXiv 2509.15674). HIL-F: Moothedath, Champati and Gross, "Getting the Best Out of Both
Worlds: Algorithms for Hierarchical Inference at the Edge" (2024).
"""

from math import log, sqrt

import numpy as np

from edge_agent.policy.base import LEVELS, Costs
from edge_agent.policy.hedge import Experts, Hedge, Horizon
from edge_agent.policy.hedge_hi import confidence_experts

_BINS = 16


def _best_rates(log_experts: float, horizon: int, offload_loss: float) -> tuple[float, float]:
    """The η and ε that minimise (εβ + η/2ε)T + ln|Θ|/η. While β is unknown or 0, ε is 1."""
    exploration_price = 2 * offload_loss**2 * horizon
    epsilon = (log_experts / max(exploration_price, log_experts)) ** (1 / 3)
    return sqrt(2 * epsilon * log_experts / horizon), epsilon


class H2t2(Hedge):
    """Hedge over every pair of thresholds on a grid of 16 bins.

    >>> policy = H2t2(Costs.for_binary(), seed=1, horizon=Horizon(2000, True))
    >>> for level in [40, 230] * 1000:
    ...     if (decision := policy.decide(level)).offload:
    ...         policy.learn(decision, label=level > 200, cost=0.3)
    >>> policy.report().actions[40].name
    'NEGATIVE'
    """

    name = "h2t2"
    _LOG_EXPERTS = log((_BINS + 1) * (_BINS + 2) / 2)

    def __init__(self, costs: Costs, seed: int | None, horizon: Horizon) -> None:
        if not costs.binary:
            raise ValueError(
                "h2t2 is for a binary task, and this one has many classes: choose another "
                "--policy, or make the live task binary with --positive"
            )
        super().__init__(costs, seed, horizon)

    def _experts(self) -> Experts:
        lower, upper = np.triu_indices(_BINS + 1)
        return Experts(lower * (LEVELS // _BINS), upper * (LEVELS // _BINS), np.ones(len(lower)))

    def _rates(self, horizon: int, offload_loss: float) -> tuple[float, float]:
        return _best_rates(self._LOG_EXPERTS, horizon, offload_loss)


class HilF(Hedge):
    """Hedge over all thresholds in [0, 1], each interval between levels weighted by its width.

    >>> policy = HilF(Costs.for_many_classes(), seed=1, horizon=Horizon(2000, True))
    >>> for level in [40, 230] * 1000:
    ...     if (decision := policy.decide(level)).offload:
    ...         policy.learn(decision, label=level > 200, cost=0.3)
    >>> policy.report().actions[40].name
    'OFFLOAD'
    """

    name = "hil-f"
    _LOG_EXPERTS = log(2 * LEVELS)
    """This is the log of one over the narrowest width."""

    def _experts(self) -> Experts:
        # Levels stand at the centres of their bins, so the outer intervals are half as wide.
        widths = np.ones(LEVELS + 1)
        widths[[0, -1]] = 0.5
        return confidence_experts(self.costs, np.arange(LEVELS + 1), widths)

    def _rates(self, horizon: int, offload_loss: float) -> tuple[float, float]:
        return _best_rates(self._LOG_EXPERTS, horizon, offload_loss)
