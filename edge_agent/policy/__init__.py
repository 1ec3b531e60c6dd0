"""The offloading policies. They need NumPy alone, so they also serve other models and links."""

from collections.abc import Sequence

from edge_agent.policy.base import LEVELS, Action, Costs, Decision, Policy, Report, to_level

__all__ = ["LEVELS", "Action", "Costs", "Decision", "Policy", "Report", "make_policy", "to_level"]

DEFAULT_POLICY = "hi-bayes"


def make_policy(
    name: str,
    costs: Costs,
    *,
    seed: int | None = None,
    horizon: int | None = None,
    alpha: float = 0.52,
    tau: int = 500,
    thresholds: Sequence[float] = (),
) -> Policy:
    raise NotImplementedError
