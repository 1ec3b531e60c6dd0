"""How often the server would have disagreed with the local answers, and what that comes to.

Offloads are a biased sample. Only audits, the offloads that were left to chance, count as evidence,
each weighted by the local answers it stands for. In each band the true log-odds are the expected
ones plus an unknown shift, which may jump between spans. docs/monitoring.md has the coverage.
"""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy.base import Costs
from edge_agent.status.ledger import RISK_BANDS, Band, Estimate, Ledger, Period, Totals

Floats: TypeAlias = NDArray[np.float64]

CONFIDENCE = 0.95
DRAWS = 1000
JUMP_CHANCE = 0.02
LEARNED_SHIFT_SD = 1.0
WILD_SHIFT_SD = 4.0
WILD_SHARE = 0.15
"""The chance, before any audit, that a policy's expectation is no guide at all."""

_SHIFTS, _STEP = np.linspace(-12, 12, 241, retstep=True)
_QUANTILES = (0.5, (1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)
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
    for index in range(RISK_BANDS):
        bands = [span.bands[index] for span in period.spans if any(span.bands[index].answers)]
        if bands:
            positives, negatives = _draw_labels(bands, period.has_risk)
            draws = positives @ if_positive.T + negatives @ if_negative.T
            # Limits are added, not variances: the bands' errors come from one model.
            figures += np.quantile(draws, _QUANTILES, axis=0)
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
        waiting += span.samples
        if span.offloads:
            price = span.channel_cost / span.offloads
        if price is not None:
            cost, waiting = cost + price * waiting, 0
    return cost, waiting


def _draw_labels(bands: list[Band], has_risk: bool) -> tuple[Floats, Floats]:
    """Per draw and kind of answer, how many the server would call positive, and negative."""
    answers = np.array([band.answers for band in bands])
    counts = answers.sum(axis=1)
    expected, rarity, audited, positives = np.array(
        [(b.expected_positives, b.rarity, b.audited, b.audited_positives) for b in bands]
    ).T
    chance = (expected / counts).clip(1e-4, 1 - 1e-4)
    centre = np.log(chance / (1 - chance))
    log_odds = centre[:, None] + _SHIFTS
    # Weighted audits tell as much as plain ones made at the harmonic mean of their chances.
    worth = (counts / np.maximum(rarity, counts))[:, None]
    fit = worth * (positives[:, None] * log_odds - audited[:, None] * np.logaddexp(0, log_odds))

    random = np.random.default_rng(0)  # The same evidence always gives the same figures.
    shifts = _draw_shifts(fit, _prior(has_risk), random)
    shifts += random.uniform(-_STEP, _STEP, (DRAWS, 1))
    totals = answers.sum(axis=0)
    shares = 1 / (1 + np.exp(-centre - shifts)) @ answers / np.maximum(totals, 1)
    drawn = random.binomial(totals, shares.clip(0, 1)).astype(float)
    return drawn, totals - drawn


def _prior(has_risk: bool) -> Floats:
    learned, wild = (np.exp(-((_SHIFTS / sd) ** 2) / 2) for sd in (LEARNED_SHIFT_SD, WILD_SHIFT_SD))
    share = WILD_SHARE if has_risk else 1.0
    prior: Floats = (1 - share) * learned / learned.sum() + share * wild / wild.sum()
    return prior


def _draw_shifts(fit: Floats, prior: Floats, random: np.random.Generator) -> Floats:
    """Filter forwards through the spans' log-likelihoods, then sample backwards."""
    beliefs, belief = [], prior
    for likelihood in np.exp(fit - fit.max(axis=1, keepdims=True)):
        belief = ((1 - JUMP_CHANCE) * belief + JUMP_CHANCE * prior) * likelihood
        belief /= belief.sum()
        beliefs.append(belief)
    place = random.choice(len(prior), DRAWS, p=belief)
    places = [place]
    for belief in beliefs[-2::-1]:
        stay, jump = (1 - JUMP_CHANCE) * belief[place], JUMP_CHANCE * prior[place]
        jumped = random.random(DRAWS) * (stay + jump) < jump
        place = place.copy()
        place[jumped] = random.choice(len(prior), int(jumped.sum()), p=belief)
        places.append(place)
    shifts: Floats = _SHIFTS[np.array(places[::-1]).T]
    return shifts
