"""The offloading policies. They need NumPy alone, so they also serve other models and links."""

from collections.abc import Sequence

from edge_agent.policy.base import LEVELS, Action, Costs, Decision, Policy, Report, to_level
from edge_agent.policy.baselines import H2t2, HilF
from edge_agent.policy.fixed import AlwaysLocal, AlwaysOffload, Fixed
from edge_agent.policy.hedge import ENDLESS_HORIZON, Horizon
from edge_agent.policy.hedge_hi import HedgeHi, HedgeHiRestart
from edge_agent.policy.hi_lcb_2d import HiLcb2d

__all__ = ["LEVELS", "Action", "Costs", "Decision", "Policy", "Report", "to_level"]
__all__ += ["DEFAULT_POLICY", "POLICY_NAMES", "make_policy"]

DEFAULT_POLICY = "hi-bayes"
_OTHERS = (HiLcb2d, HedgeHiRestart, HedgeHi, H2t2, HilF, Fixed, AlwaysLocal, AlwaysOffload)
POLICY_NAMES = (DEFAULT_POLICY, *(policy.name for policy in _OTHERS))


def make_policy(
    name: str,
    costs: Costs,
    *,
    seed: int | None = None,
    horizon: int | None = None,
    source_length: int | None = None,
    alpha: float = 0.52,
    tau: int | None = None,
    thresholds: Sequence[float] = (),
) -> Policy:
    """Build a policy by name. A ValueError says why it cannot serve, and what to give instead.

    The Hedge family is tuned for `horizon` rounds. Without one it takes that of a restored state,
    or else `source_length`, or else 100,000.
    """
    rounds = Horizon(horizon or source_length or ENDLESS_HORIZON, chosen=bool(horizon))
    match name:
        case "hi-bayes":
            from edge_agent.policy.bayes import HiBayes

            return HiBayes(costs, seed)
        case HiLcb2d.name:
            return HiLcb2d(costs, alpha)
        case HedgeHiRestart.name:
            return HedgeHiRestart(costs, seed, rounds, tau)
        case HedgeHi.name | H2t2.name | HilF.name:
            return {kind.name: kind for kind in (HedgeHi, H2t2, HilF)}[name](costs, seed, rounds)
        case Fixed.name:
            return Fixed(costs, thresholds)
        case AlwaysLocal.name:
            return AlwaysLocal(costs)
        case AlwaysOffload.name:
            return AlwaysOffload(costs)
    raise ValueError(f"there is no policy {name!r:.40}: give one of {', '.join(POLICY_NAMES)}")
