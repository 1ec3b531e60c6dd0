"""How often the server would have disagreed with the local answers, and what that comes to.

Offloads are a biased sample. Only audits, the offloads that were left to chance, count as evidence,
each weighted by the local answers it stands for. Each band gets Wilson's interval for a share.
docs/monitoring.md has the coverage.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy.base import Costs
from edge_agent.status.ledger import Band, Estimate, Ledger, Period, Totals

Floats: TypeAlias = NDArray[np.float64]

CONFIDENCE, _Z = 0.95, 1.96
AUDITS_IN_ESTIMATE, AUDITS_IN_LIMITS = 10, 40
"""How many audits a policy's learned expectation is worth. A model's raw score is worth one."""

_SAID = np.array([0, 1, 0, 1])
_MODEL_SAID = np.array([0, 0, 1, 1])


def begin_period(ledger: Ledger, policy: str, costs: Costs) -> None:
    """Settle the account so far if the policy or the prices have changed."""
    if (ledger.period.policy, ledger.period.costs) != (policy, costs):
        ledger.settled += total(ledger.period)
        ledger.period = Period.start(policy, costs)


def total(period: Period) -> Totals:
    prices = np.array([period.costs.false_negative, period.costs.false_positive])
    overruled, weight = np.array(period.overruled), np.array(period.overruled_weight)
    # A server that gives probabilities is not always sure when it disagrees.
    usual_prices = prices * (weight + 1) / (overruled + 1)
    # What a sample adds to misses, false alarms, cost and always-local, by its kind of answer.
    if_positive = np.array([1 - _SAID, 0 * _SAID, 1 - _SAID, 1 - _MODEL_SAID], float)
    if_negative = np.array([0 * _SAID, _SAID, _SAID, _MODEL_SAID], float)
    if_positive[2:] *= usual_prices[0]
    if_negative[2:] *= usual_prices[1]

    counts = np.array([sum(band.answers) for band in period.unchecked])
    expected = np.array([band.expected_positives for band in period.unchecked]).clip(0, counts)
    figures = np.array(
        [
            if_positive @ expected + if_negative @ (counts - expected),
            np.minimum(if_positive, if_negative) @ counts,
            np.maximum(if_positive, if_negative) @ counts,
        ]
    )
    for band in sum(period.spans[1:], period.spans[0]).bands:
        if any(band.answers):
            # For each of the three shares, each figure and each kind of answer.
            shares = _positive_shares(band, period.has_risk)[:, None]
            middle, *ends = (if_positive * shares + if_negative * (1 - shares)) * band.answers
            # Limits are added, not variances: the bands' errors come from one model.
            figures += np.sum([middle, np.minimum(*ends), np.maximum(*ends)], axis=2)
    figures[:, 2] += sum(span.channel_cost for span in period.spans)
    figures[:, 3] += prices @ weight
    misses, false_alarms, cost, always_local = (Estimate(*row) for row in figures.T.tolist())
    estimates = misses, false_alarms, cost, always_local
    answers = sum(span.samples - span.offloads for span in period.spans)
    return Totals(*estimates, *_always_offload(period), answers, int(counts.sum()))


def _always_offload(period: Period) -> tuple[float, int]:
    """Each span at the price of its own offloads, or else of the last ones before it."""
    cost, waiting, price = 0.0, 0, period.costs.offload
    for span in period.spans:
        waiting += span.samples + span.extra_asks
        if span.offloads:
            price = span.channel_cost / span.offloads
        if price is not None:
            cost, waiting = cost + price * waiting, 0
    return max(cost, 0), max(waiting, 0)


def _positive_shares(band: Band, has_risk: bool) -> Floats:
    """The estimate, then the lower and upper limits, for each kind of answer in the band."""
    count = sum(band.answers)
    expected = min(band.expected_positives / count, 1)
    # Weighted audits tell as much as plain ones made at the harmonic mean of their chances.
    worth = count / max(band.rarity, count)
    audits, positives = worth * band.audited, worth * band.audited_positives
    weak, strong = (AUDITS_IN_ESTIMATE, AUDITS_IN_LIMITS) if has_risk else (1, 1)
    estimate = (positives + weak * expected) / (audits + weak)
    # Until an audit finds an error, there may be none at all.
    shares = [(positives + strong * e) / (audits + strong) for e in (expected, round(expected))]
    # A few answers can stray from their band's share by chance alone.
    size = 1 / (1 / (audits + strong) + 1 / np.maximum(band.answers, 1))
    low = _lower_limit(min(estimate, *shares), size)
    high = 1 - _lower_limit(1 - max(estimate, *shares), size)
    return np.array([np.full_like(low, estimate), low, high]).clip(0, 1)


def _lower_limit(share: float, size: Floats) -> Floats:
    margin: Floats = _Z * np.sqrt(max(share * (1 - share), 0) * size + _Z**2 / 4)
    return np.round((share * size + _Z**2 / 2 - margin) / (size + _Z**2), 9)


def describe_saving(totals: Totals, always_offload: float | None) -> str:
    """A saving is claimed only when all of its interval is one."""
    cost, other = totals.cost, "asking the server every time"
    if always_offload and abs(cost.high - always_offload) + cost.high - cost.low < 1e-6 * cost.high:
        return f"It has cost the same as {other}."
    if always_offload and not cost.low <= always_offload <= cost.high:
        least, most = sorted(abs(1 - limit / always_offload) for limit in (cost.low, cost.high))
        side = "less" if cost.high < always_offload else "more"
        amount = f"{abs(1 - cost.estimate / always_offload):.0%} {side} than {other}"
        if round(100 * least) == round(100 * most):
            return f"It has cost {amount}."
        return f"It has cost about {amount} (between {least:.0%} and {most:.0%})."
    if totals.unchecked > totals.answers / 2:
        return "The saving is unknown, since the server could not check most local answers."
    return "It is too early to tell what it saves."
