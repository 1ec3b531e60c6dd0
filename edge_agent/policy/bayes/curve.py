"""The chance of a positive label at each level, pooled across levels.

The log-odds are a straight line in the level's own log-odds, plus a smooth bend, plus a small term
of each level's own. All three have Gaussian priors, and the posterior is Laplace's approximation.
Nothing forces the curve to rise: a model shown the wrong scene can be flat or reversed.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS
from edge_agent.policy.bayes.scale import LOG_ODDS, Floats, sigmoid

PRIOR_SLOPE = 0.7
"""The slope starts below 1, because small models tend to be too sure."""
OFFSET_SD = 4.0
"""This is wide, because an event may be a thousand times rarer than the model was taught."""
SLOPE_SD = 1.2
BEND_SD = 0.6
BEND_LENGTH = 2.0
LEVEL_SD = 0.25
END_LEVEL_SD = 1.0
"""Levels 0 and 255 collect every score beyond them, so they may differ from their neighbours."""
SKEW = 0.3
"""Labels rule out a higher rate of the rarer answer far more firmly than a lower one. A Gaussian's
tails are equal, so this draws in the one that points towards even odds."""
MAX_LABELS_A_LEVEL = 2000
"""Beyond this, a level's older labels fade."""
MAX_NEWTON_STEPS = 12
MAX_LOG_ODDS = 20


def _basis() -> Floats:
    bumps = np.exp(-(((LOG_ODDS[:, None] - np.linspace(-6.5, 6.5, 12)) / BEND_LENGTH) ** 2))
    bumps *= BEND_SD / np.linalg.norm(bumps, axis=1, keepdims=True)
    return np.column_stack([np.full(LEVELS, OFFSET_SD), SLOPE_SD * LOG_ODDS, bumps])


BASIS = _basis()
_IDENTITY = np.eye(BASIS.shape[1])
PRIOR_MEAN = PRIOR_SLOPE * LOG_ODDS
OWN_VARIANCE = np.array([END_LEVEL_SD, *[LEVEL_SD] * (LEVELS - 2), END_LEVEL_SD]) ** 2
PRIOR_VARIANCE = (BASIS**2).sum(axis=1) + OWN_VARIANCE


class Label(NamedTuple):
    """The server's answer to a sample at one level."""

    level: int
    value: float
    weight: float = 1.0
    """The weight is less than 1 for a sample that probably repeats one already labelled."""


class Posterior:
    """A joint Gaussian over the log-odds of all levels, given a Gaussian likelihood for each."""

    def __init__(self, precision: Floats, pull: Floats) -> None:
        self.precision, self.pull = precision, pull
        # Integrating out each level's own term leaves a system only as large as the basis.
        pooled = 1 / (1 + precision * OWN_VARIANCE)
        self._loadings = BASIS * pooled[:, None]
        covariance = np.linalg.inv(_IDENTITY + (self._loadings.T * precision) @ BASIS)
        self._gains = self._loadings @ covariance
        own_variance = OWN_VARIANCE * pooled
        self._shared_variance = np.einsum("ij,ij->i", self._gains, self._loadings)
        self.variance: Floats = self._shared_variance + own_variance
        self.log_odds: Floats = (
            PRIOR_MEAN + self._gains @ (pull @ self._loadings) + own_variance * pull
        ).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        self.chance = sigmoid(self.log_odds)

    def quantiles(self, deviations: Floats) -> Floats:
        """The chance at each level (columns), so many standard deviations (rows) from its mode."""
        steps = deviations[:, None] * np.sqrt(self.variance)
        skew = SKEW * (1 - 2 * self.chance) * (1 - self.variance / PRIOR_VARIANCE)
        return sigmoid(self.log_odds + steps / (1 + np.maximum(skew * steps, 0)))

    def resolved_by_label(self, stakes: Floats) -> Floats:
        """Per level, the sum of all `stakes`, each times the share of its variance a label ends."""
        scaled = stakes / self.variance
        shared = self._gains @ ((self._loadings.T * scaled) @ self._loadings)
        covariances = np.einsum("ij,ij->i", shared, self._gains)
        covariances += scaled * (self.variance**2 - self._shared_variance**2)
        information = self.chance * (1 - self.chance)
        resolved: Floats = covariances * information / (1 + information * self.variance)
        return resolved

    def state(self) -> dict[str, Any]:
        return {"precision": self.precision.tolist(), "pull": self.pull.tolist()}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> Self:
        most_pull = 2 * MAX_LOG_ODDS * MAX_LABELS_A_LEVEL
        return cls(
            np.array(saved.numbers(state["precision"], LEVELS, 0, MAX_LABELS_A_LEVEL)),
            np.array(saved.numbers(state["pull"], LEVELS, -most_pull, most_pull)),
        )


PRIOR = Posterior(np.zeros(LEVELS), np.zeros(LEVELS))


class LabelCounts:
    """Per level, how many labels there were, and how many of them were positive."""

    def __init__(self) -> None:
        self._labels = [0.0] * LEVELS
        self._positives = [0.0] * LEVELS

    @property
    def evidence(self) -> float:
        return sum(self._labels)

    def add(self, label: Label) -> None:
        level, value, weight = label
        self._labels[level] += weight
        self._positives[level] += weight * value
        if self._labels[level] > MAX_LABELS_A_LEVEL:
            self._labels[level] *= 0.75
            self._positives[level] *= 0.75

    def shrink(self, factor: float, decimals: int = 4) -> None:
        counts = factor * np.array([self._labels, self._positives])
        self._labels, self._positives = counts.round(decimals).tolist()

    def fit(self, start: Posterior) -> Posterior:
        # Rounding, here and elsewhere, keeps the saved state short.
        labels, positives = np.array([self._labels, self._positives]).round(4)
        self._labels, self._positives = labels.tolist(), positives.tolist()
        point = start.log_odds
        for _ in range(MAX_NEWTON_STEPS):
            chance = sigmoid(point)
            expected = labels * chance
            precision = expected * (1 - chance)
            pull = precision * (point - PRIOR_MEAN) + positives - expected
            posterior = Posterior(precision.round(5), pull.round(5))
            step = posterior.log_odds - point
            longest = np.abs(step).max()
            if longest < 0.3:
                break
            # A full step from a confident mistake overshoots into the opposite one.
            point = point + step * min(1, 2 / longest)
        return posterior

    def state(self) -> dict[str, Any]:
        return {"labels": list(self._labels), "positives": list(self._positives)}

    def restore(self, state: dict[str, Any]) -> None:
        self._labels = saved.numbers(state["labels"], LEVELS, 0, MAX_LABELS_A_LEVEL)
        self._positives = saved.numbers(state["positives"], LEVELS, 0, MAX_LABELS_A_LEVEL)
        if any(p > n for p, n in zip(self._positives, self._labels, strict=True)):
            raise ValueError("a level has more positive labels than labels")
