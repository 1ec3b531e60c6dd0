"""Fits a logistic model that takes raw values, with its scaling in the graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError
from edge_agent.training.graph import logistic_graph
from edge_agent.training.table import MAX_MAGNITUDE

SEED = 0
HOLD_OUT_ONE_IN = 5
RIDGE = 0.1
MAX_STEPS = 2000
STEP_TOLERANCE = 1e-4
# Two logits of opposite sign and this size already give level 0 or 255.
SATURATING_LOGIT = 3.2


def hold_out(classes: NDArray[Any]) -> NDArray[Any]:
    """A mask of the rows kept for testing: the same share of every class."""
    rng = np.random.default_rng(SEED)
    held = np.zeros(len(classes), bool)
    for number in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == number))
        held[members[: len(members) // HOLD_OUT_ONE_IN]] = True
    if not held.any():
        raise ConfigError(f"too few rows to test on: give a class at least {HOLD_OUT_ONE_IN}")
    return held


def useful_range(column: NDArray[Any], classes: NDArray[Any]) -> tuple[float, float]:
    """The range on which to spend a column's 255 steps. Values beyond it are clipped.

    A long tail or one wild value would squeeze the rest into a single step, yet a tail may be what
    marks a class. So try the column with and without, and keep what separates the classes best.
    """
    column = column.astype(np.float64)
    whole = column.min(), column.max()

    def without_tails(values: NDArray[Any]) -> tuple[float, float]:
        lower, upper = np.quantile(values, [0.25, 0.75])
        reach = 3 * (upper - lower)  # Tukey's outer fences
        return max(lower - reach, whole[0]), min(upper + reach, whole[1])

    def variance_explained(bounds: tuple[float, float]) -> float:
        values = column.clip(*bounds) - bounds[0]
        values -= values.mean()
        between_classes = (np.bincount(classes, values) ** 2 / np.bincount(classes)).sum()
        return float(between_classes / (values @ values)) if values.any() else -1

    # A column that is mostly one value has equal quartiles, but its distinct values do not.
    candidates = whole, without_tails(column), without_tails(np.unique(column))
    return max(candidates, key=variance_explained)


def fit(inputs: NDArray[Any], classes: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Weights and biases of a ridge-penalised softmax regression.

    Böhning's bound on the Hessian is inverted once and needs no step size, whatever the columns'
    correlation. Nesterov's momentum, dropped whenever it points uphill, makes up for its caution.
    """
    design = np.column_stack([inputs, np.ones(len(inputs))])
    ridge = np.append(np.full(inputs.shape[1], RIDGE), 0)  # the biases go free
    inverse_bound = np.linalg.inv(design.T @ design / 2 + np.diag(ridge))
    current = ahead = np.zeros((classes.max() + 1, design.shape[1]))
    downhill_steps = 0
    for _ in range(MAX_STEPS):
        logits = ahead @ design.T
        residuals = np.exp(logits - logits.max(axis=0))
        residuals /= residuals.sum(axis=0)
        residuals[classes, np.arange(len(classes))] -= 1
        gradient = residuals @ design + ridge * ahead
        previous, current = current, ahead - gradient @ inverse_bound
        change = current - previous
        if np.abs(change).max() < STEP_TOLERANCE:
            break
        downhill_steps = downhill_steps + 1 if np.vdot(gradient, change) < 0 else 0
        ahead = current + change * downhill_steps / (downhill_steps + 3)
    return current[:, :-1], current[:, -1]


def build_graph(rows: NDArray[Any], classes: NDArray[Any]) -> bytes:
    """Fit to the scaled and clipped values that the graph itself will compute."""
    lows, highs = np.array([useful_range(column, classes) for column in rows.T]).T
    varies = highs - lows > 1 / MAX_MAGNITUDE
    if not varies.any():
        raise ConfigError("every column is constant: the table needs one that varies")
    centres = ((lows + highs) / 2).astype(np.float32)
    gains = np.divide(2, highs - lows, out=np.zeros(len(lows)), where=varies)
    inputs = ((rows - centres) * gains).clip(-1, 1)
    weights, biases = fit(inputs, classes)
    # With more than two classes the top logit must not saturate, or it could tie with the next.
    top_logit = (inputs @ weights.T + biases).max() if len(biases) > 2 else 0
    return logistic_graph(centres, gains, weights, biases, max(SATURATING_LOGIT, top_logit))
