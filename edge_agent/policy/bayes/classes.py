"""How much more or less often each predicted class is right than its level suggests.

A class's offset in log-odds has a Gaussian prior. Its mean depends on how often the class is
predicted: a camera sees few of a model's classes, so a rare prediction is usually a wrong one. The
strength of that effect and the spread around it are learned from all classes together.
"""

import math
from typing import Any

import numpy as np

from edge_agent.policy import saved

MAX_CLASSES = 1024
MAX_PRECISION = 100.0
"""Beyond this, a class's older labels fade."""
MAX_OFFSET = 8.0
MAX_SEEN = 20_000
"""Beyond this, older predictions fade."""
POPULARITY_MEAN = 0.3
"""Prior for the rise in offset per unit of log share of the predictions."""
POPULARITY_SD = 0.8
SPREAD = 0.5
"""Prior for the offsets' standard deviation."""
SPREAD_LOG_SD = 1.0

_VARIANCES = np.geomspace(0.15, 2.4, 9) ** 2
_VARIANCE_LOG_PRIOR = -((np.log(_VARIANCES) / 2 - math.log(SPREAD)) ** 2) / (2 * SPREAD_LOG_SD**2)


def _short(value: float) -> float:
    """Round to three decimals, which keeps a thousand classes' saved state small."""
    return round(value * 1000) / 1000


class ClassOffsets:
    """The most often predicted classes, as many as MAX_CLASSES. Any other starts afresh."""

    def __init__(self) -> None:
        self._classes: dict[int, list[float]] = {}
        """Per class: times predicted, and its labels as a Gaussian's precision and pull."""
        self._seen = 0.0
        self._variance = SPREAD**2
        self._slope = POPULARITY_MEAN
        self._typical_log_share = 0.0

    def see(self, predicted: int) -> tuple[float, float, float]:
        """Count a prediction. Return its class's offset, the offset's variance and its share."""
        row = self._classes.get(predicted)
        if row is None:
            if len(self._classes) >= MAX_CLASSES:
                self._drop_rarest()
            row = self._classes[predicted] = [0, 0.0, 0.0]
        row[0] += 1
        self._seen += 1
        return self._estimate(row)

    def _estimate(self, row: list[float]) -> tuple[float, float, float]:
        seen, precision, pull = row
        share = seen / self._seen
        expected = self._slope * (math.log(share) - self._typical_log_share)
        variance = 1 / (precision + 1 / self._variance)
        offset = (pull + expected / self._variance) * variance
        if abs(offset) > MAX_OFFSET:
            offset = math.copysign(MAX_OFFSET, offset)
        return offset, variance, share

    def _drop_rarest(self) -> None:
        by_count = sorted(self._classes.items(), key=lambda item: item[1][0])
        self._classes = dict(by_count[MAX_CLASSES // 4 :])

    def add(
        self, predicted: int, offset: float, chance: float, label: float, weight: float
    ) -> None:
        """Take a label that had `chance` of being 1, given the `offset` its class then had."""
        row = self._classes.get(predicted)
        if row is None:
            return
        # Linearise about where the label will leave the offset, lest a surprise overshoot.
        variance = self._estimate(row)[1]
        step = weight * variance * (label - chance) / (1 + variance / 4)
        chance /= chance + (1 - chance) * math.exp(-step)
        information = chance * (1 - chance)
        keep = 0.75 if row[1] > MAX_PRECISION else 1
        row[1] = _short(keep * row[1] + weight * information)
        row[2] = _short(keep * row[2] + weight * (information * (offset + step) + label - chance))

    def fit(self) -> float:
        """Learn the prior by regressing the classes' offsets on their popularity.

        Returns the variance of the offsets among samples.
        """
        if not self._classes:
            return 0.0
        if self._seen > MAX_SEEN:
            self.shrink(1, seen_factor=0.5)
        seen, precision, pull = np.array(list(self._classes.values())).T
        log_share = np.log(seen / self._seen)
        self._typical_log_share = float(seen @ log_share / seen.sum())
        popularity = log_share - self._typical_log_share
        pull = pull - precision * POPULARITY_MEAN * popularity
        # One row for each candidate variance, with the slope integrated out.
        pooled = 1 / (1 + _VARIANCES[:, None] * precision)
        slope_precision = pooled @ (precision * popularity**2) + POPULARITY_SD**-2
        slope_pull = pooled @ (pull * popularity)
        fit = _VARIANCES * (pooled @ pull**2) + np.log(pooled).sum(axis=1)
        fit += slope_pull**2 / slope_precision - np.log(slope_precision)
        log_weights = fit / 2 + _VARIANCE_LOG_PRIOR
        weights = np.exp(log_weights - log_weights.max())
        weights /= weights.sum()
        self._variance = float(weights @ _VARIANCES)
        self._slope = POPULARITY_MEAN + float(weights @ (slope_pull / slope_precision))
        return self._variance + self._slope**2 * float(seen @ popularity**2 / seen.sum())

    def shrink(self, factor: float, seen_factor: float) -> None:
        for row in self._classes.values():
            row[:] = math.ceil(row[0] * seen_factor), *(_short(sums * factor) for sums in row[1:])
        self._seen = sum(row[0] for row in self._classes.values())

    def state(self) -> dict[str, Any]:
        return {
            "rows": [[predicted, *row] for predicted, row in self._classes.items()],
            "seen": self._seen,
            "prior": [self._variance, self._slope, self._typical_log_share],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._seen = saved.number(state["seen"])
        self._classes = {
            saved.whole(predicted): [
                saved.whole(seen, 1, self._seen),
                saved.number(precision, 0, 2 * MAX_PRECISION),
                saved.number(pull, -1e9, 1e9),
            ]
            for predicted, seen, precision, pull in saved.items(state["rows"], MAX_CLASSES)
        }
        variance, slope, typical = state["prior"]
        self._variance = saved.number(variance, 0.01, 10)
        self._slope = saved.number(slope, -1e9, 1e9)
        self._typical_log_share = saved.number(typical, -50, 0)
