"""When a label is worth more than it costs: to settle a doubt, or to notice a change.

Every amount here is a share of the largest error cost.
"""

import numpy as np

from edge_agent.policy.base import Costs
from edge_agent.policy.bayes.curve import Posterior
from edge_agent.policy.bayes.scale import LOG_ODDS, Floats, sigmoid

AUDIT_RATE = 0.0004
SENTINEL_RATE = 0.001
"""Both rates hold where an audit's extra cost equals the cost of a wrong answer."""
MIN_EXTRA = 0.002
"""Caps the rates where an audit is next to free."""
BUSY_SHARE = 0.1
MIN_ACTIVITY = 0.05
"""With fewer positives than the busy share there is less to miss, so audits thin, down to this."""
SURENESS = 25
"""The audit of an overruled level goes as this power of the model's confidence."""

_MODELS_CHANCE = sigmoid(LOG_ODDS)
_DEVIATIONS = np.linspace(-3.5, 3.5, 15)
_WEIGHTS = np.exp(-(_DEVIATIONS**2) / 2) / np.exp(-(_DEVIATIONS**2) / 2).sum()


def coin_toss_cost(costs: Costs) -> float:
    """The expected cost of the local answer when the policy is least sure of it."""
    return costs.false_negative * (costs.break_even if costs.binary else 0.5)


def local_cost(chance: Floats, positive: Floats, costs: Costs) -> Floats:
    """The expected cost of answering `positive` (1 or 0) at this chance of a positive label."""
    false_alarm = costs.false_positive * positive
    return false_alarm + chance * (costs.false_negative * (1 - positive) - false_alarm)


def label_value(
    posterior: Posterior, traffic: Floats, costs: Costs, price: float, removable: Floats
) -> Floats:
    """Per level, what one more label is expected to save in each later round.

    Knowing a level's chance exactly would save its expected value of perfect information. A label
    earns the share of that which it resolves, at its own level and at all that move with it.
    """
    chances = posterior.quantiles(_DEVIATIONS)
    yes = costs.false_positive * (1 - chances)
    no = costs.false_negative * chances if costs.binary else yes
    best_local = np.minimum(yes, no)
    offload = price + (1 - removable) * best_local
    knowing = _WEIGHTS @ np.minimum(best_local, offload)
    guessing = np.minimum(np.minimum(_WEIGHTS @ yes, _WEIGHTS @ no), _WEIGHTS @ offload)
    return posterior.resolved_by_label(traffic * np.maximum(guessing - knowing, 0))


def audit_chances(
    chance: Floats, saving: Floats, traffic: Floats, costs: Costs, watchfulness: float
) -> Floats:
    """Per level, the chance of offloading a sample only to check that nothing has changed.

    Checking at rate r costs r × extra, and a change costs its stake for a time of 1/r. The sum is
    least where r goes as √(stake / extra). A thin audit covers every level. A change to the link or
    to all labels shows at any level, so a denser one takes just those that cost least to ask about,
    and none where ordinary offloads already keep watch. A third takes the levels where the model is
    surest and yet overruled, since that is where an absent event will show when it comes.
    """
    positive = chance >= costs.break_even
    stake = np.where(positive, costs.false_positive, costs.false_negative)
    extra = np.maximum(-saving, MIN_EXTRA * stake + 1e-200)
    rate = np.sqrt(stake / extra)
    activity = min(max(float(traffic @ chance) / BUSY_SHARE, MIN_ACTIVITY), 1)
    cheapest = _take_first(saving, traffic, (activity + watchfulness - 1) * rate)
    objection = np.where(positive, 1 - _MODELS_CHANCE, _MODELS_CHANCE)
    surest = _take_first(objection, traffic * extra, objection**SURENESS * rate * extra)
    return np.maximum(AUDIT_RATE * activity * rate, np.maximum(cheapest, surest)).clip(0, 1)


def _take_first(merit: Floats, size: Floats, room: Floats) -> Floats:
    """Chances that audit whole levels, the best first, until their sizes fill the room."""
    order = np.argsort(-merit, kind="stable")
    ahead = np.empty_like(merit)
    ahead[order] = np.cumsum(size[order]) - size[order]
    return (SENTINEL_RATE * room - ahead) / size
