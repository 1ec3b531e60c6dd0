"""The table that decisions are read from."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS, Costs
from edge_agent.policy.bayes.advice import AdviceScale
from edge_agent.policy.bayes.curve import PRIOR_MEAN, PRIOR_VARIANCE, Posterior
from edge_agent.policy.bayes.explore import audit_chances, coin_toss_cost, label_value, local_cost
from edge_agent.policy.bayes.scale import BAND, BANDS, Floats, sigmoid
from edge_agent.policy.fixed import first_positive_level

INFORMED_VARIANCE = 0.5 * PRIOR_VARIANCE
"""The prior may overrule the model at a level only once labels have cut its variance to this."""
PRIOR_CHANCE = sigmoid(PRIOR_MEAN)
CLASS_LESSON = 0.05
"""About a quarter of the share of a class's samples within one unit of log-odds of a threshold."""
_HERMITE_POINTS, _HERMITE_WEIGHTS = np.array([-1, 0, 1]) * 3**0.5, np.array([1, 4, 1]) / 6


@dataclass(frozen=True)
class Outlook:
    """All that a plan depends on besides the curve. Saving it lets the plan be rebuilt exactly."""

    traffic: Floats
    removable: Floats
    price: float
    horizon: float
    watchfulness: float

    def state(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        return cls(
            np.array(saved.numbers(state["traffic"], LEVELS, 1e-12, 1)),
            np.array(saved.numbers(state["removable"], BANDS, 0, 1)),
            *(saved.number(state[key]) for key in ("price", "horizon", "watchfulness")),
        )


class Plan:
    """What to do at each level. It is held in lists, which index faster than arrays."""

    def __init__(self, posterior: Posterior, outlook: Outlook, costs: Costs) -> None:
        self.outlook, self.advice_scale = outlook, AdviceScale(costs, outlook.price)
        chance, removable = posterior.chance, outlook.removable[BAND]
        positive = chance >= costs.break_even
        local = local_cost(chance, positive.astype(float), costs)
        saving = removable * local - outlook.price
        value = label_value(posterior, outlook.traffic, costs, outlook.price, removable)

        self.chance: list[float] = chance.tolist()
        self.removable: list[float] = removable.tolist()
        self.variance: list[float] = posterior.variance.tolist()
        # Where a miss is dear, the prior's doubt alone would make every level positive.
        models_own = np.arange(LEVELS) >= first_positive_level(costs)
        priors_own = costs.says_positive(PRIOR_CHANCE)
        is_guess = (positive == priors_own) & (posterior.variance >= INFORMED_VARIANCE)
        answer = np.where(is_guess, models_own, positive)
        self.positive: list[bool] = answer.tolist()
        # A level that looks safe by luck gets no more labels, so the mode would be too hopeful.
        mean = _HERMITE_WEIGHTS @ posterior.quantiles(_HERMITE_POINTS)
        self.risk: list[float] = np.where(answer, 1 - mean, mean).tolist()
        self.unsure: list[bool] = (local > coin_toss_cost(costs) / 2).tolist()
        self.saving: list[float] = saving.tolist()
        """What an offload saves on this sample, after its price."""
        self.lesson: list[float] = (outlook.horizon * np.maximum(value, 0)).tolist()
        """What its label saves on later samples."""
        can_pay = outlook.price < costs.dearest_useful_offload
        self.class_lesson = CLASS_LESSON * outlook.horizon * can_pay
        audit = audit_chances(chance, saving, outlook.traffic, costs, outlook.watchfulness)
        self.audit: list[float] = audit.tolist()
