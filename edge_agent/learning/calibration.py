"""Weighs the model's opinion against the head's, and says how sure the two are together.

Each candidate class gets a log-odds that is a weighted sum of its evidence. The weights are fitted
to forecasts that were made before their answers were known, so memorising earns nothing. They
depend on the evidence alone, as the choice to ask does, so that choice does not bias them.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from edge_agent.learning.head import Scores
from edge_agent.learning.metric import Floats
from edge_agent.model.outputs import softmax

_PRIOR = np.array(
    [
        # For a class that has answers. Each line is a weight's prior mean and standard deviation.
        (0.9, 0.45),  # The log of the model's probability. Every candidate has this.
        (3.2, 1.7),  # The head's score.
        (0.2, 0.5),  # The same, times the log of the number of answers: the head keeps improving.
        (0.8, 0.6),  # The same, over the head's standard deviation there.
        (-0.55, 0.5),  # The log of the class's share of the answers, which the head overrates.
        # For the model's best class among those without an answer, and for the rest of them as one.
        (0.0, 1.3),  # A constant.
        (0.9, 0.9),  # The sample's novelty.
        (0.6, 0.25),  # The log of the odds that an answer names a new class.
        (0.0, 1.0),  # A constant for the rest alone, since a model may be too sure or too unsure.
    ],
    np.float32,
)
PRIOR_WEIGHTS, PRIOR_PRECISIONS = _PRIOR[:, 0], _PRIOR[:, 1] ** -2
MODELS_VOTE, NEW_CLASS_ODDS = 0, 7
"""The places of those two in the list above."""
MODEL_WEIGHT, HEAD_WEIGHT = 0.8, 8.0
"""The weights of the model and the head, roughly, for choices that are not worth calibrating."""
FIRST_ANSWERS = 6
"""The first few answers all name new classes, and say little about how many there are."""
CAUTION = 0.04
"""How far doubt about the weights flattens a forecast."""
FORECASTS_KEPT = 300
CANDIDATES_KEPT = 12
FADING = 0.99
"""With each answer, older forecasts count for this much of what they did."""
USUAL_SLIP_RATE, SLIP_PRIOR_ANSWERS, MAX_SLIP_RATE = 0.01, 10, 0.25


class Tally(NamedTuple):
    """What the numbers of answers by class say, whatever the sample."""

    log_shares: Floats
    new_class_chance: float
    """Good and Turing's estimate: the share of the answers that are their class's only one."""

    @classmethod
    def of(cls, counts: Floats) -> Self:
        new = (float(counts[counts < 1.5].sum()) + 1) / (float(counts.sum()) + FIRST_ANSWERS)
        return cls(np.log(counts / counts.mean() + 0.01), new)


def evidence(scores: Scores, by_class: Floats, model: Floats, tally: Tally, answers: int) -> Floats:
    """Per sample and candidate, one number for each weight.

    `by_class` has a column for each class with answers, and `model` has two more: for the best
    class without an answer, and for the rest.
    """
    found = np.zeros((*model.shape, len(_PRIOR)), np.float32)
    known, others = found[:, :-2], found[:, -2:]
    found[..., 0] = np.log(model)
    known[..., 1] = lead = by_class - by_class.sum(axis=1, keepdims=True) / by_class.shape[1]
    known[..., 2] = lead * np.log(answers / 100)
    known[..., 3] = lead / np.sqrt(scores.variance)[:, None]
    known[..., 4] = tally.log_shares
    new = tally.new_class_chance
    others[..., 5:] = 1, 0, math.log(new / (1 - new)), 0
    others[..., 6], others[:, 1, 8] = scores.novelty[:, None], 1
    return found


def _no_forecasts(*shape: int) -> Floats:
    return np.zeros((0, CANDIDATES_KEPT, *shape), np.float32)


@dataclass(frozen=True)
class Calibration:
    """The weights, and the last few hundred forecasts with the answers that they got."""

    weights: Floats = field(default_factory=PRIOR_WEIGHTS.copy)
    covariance: Floats = field(default_factory=lambda: np.diag(1 / PRIOR_PRECISIONS))
    slip_rate: float = USUAL_SLIP_RATE
    """How often the server gives an answer that has nothing to do with the sample."""
    past_evidence: Floats = field(default_factory=lambda: _no_forecasts(len(_PRIOR)))
    past_answers: Floats = field(default_factory=_no_forecasts)
    past_shares: Floats = field(default_factory=_no_forecasts)
    """Each candidate's share of the answers at the time, or -1 where there was no candidate."""

    def chances(self, found: Floats) -> Floats:
        """From `evidence`, each candidate's chance of being the true class."""
        log_odds = found @ self.weights
        behind = found - found[np.arange(len(found)), log_odds.argmax(axis=1), None]
        doubt = np.einsum("ijk,ijk->ij", behind @ self.covariance, behind)
        return softmax((behind @ self.weights) / np.sqrt(1 + CAUTION * doubt))

    def slip_chance(self, chance: Floats, share: Floats) -> Floats:
        """The chance that an answer is a slip, given its class's chance and share of the answers.

        Slips are taken to favour common classes, so a rare class is never explained away as one.
        """
        slip = self.slip_rate * share
        return np.asarray(slip / ((1 - self.slip_rate) * chance + slip + 1e-12), np.float32)

    def after(self, found: Floats, answer: Floats, shares: Floats) -> Self:
        """Refitted with one more forecast. Each argument has a row for each candidate."""
        kept = np.argsort(-(found @ self.weights + 1e3 * (answer > 0)))[:CANDIDATES_KEPT]

        def with_new(past: Floats, new: Floats, filler: float) -> Floats:
            row = np.full((1, *past.shape[1:]), filler, np.float32)
            row[0, : len(kept)] = new[kept]
            return np.concatenate([row, past[: FORECASTS_KEPT - 1]])

        return replace(
            self,
            past_evidence=with_new(self.past_evidence, found, 0),
            past_answers=with_new(self.past_answers, answer, 0),
            past_shares=with_new(self.past_shares, shares, -1),
        )._stepped()

    def _stepped(self) -> Self:
        """One step of expectation-maximisation for the slips, and of Newton for the weights."""
        found, shares = self.past_evidence, self.past_shares
        flat = found.reshape(-1, len(_PRIOR))
        chances = softmax((flat @ self.weights).reshape(shares.shape) - 1e3 * (shares < 0))
        answers = self.past_answers * FADING ** np.arange(len(found), dtype=np.float32)[:, None]
        slips = answers * self.slip_chance(chances, shares.clip(0))
        slip_rate = (slips.sum() + USUAL_SLIP_RATE * SLIP_PRIOR_ANSWERS) / (
            answers.sum() + SLIP_PRIOR_ANSWERS
        )
        answers -= slips
        expected = chances * answers.sum(axis=1, keepdims=True)
        slope = (answers - expected).ravel() @ flat
        slope -= PRIOR_PRECISIONS * (self.weights - PRIOR_WEIGHTS)
        centred = (found - chances[:, None] @ found).reshape(flat.shape)
        curvature = (centred.T * expected.ravel()) @ centred + np.diag(PRIOR_PRECISIONS)
        covariance = np.linalg.inv(curvature)
        step = covariance @ slope
        # A full step from a confident mistake overshoots into the opposite one.
        step /= max(1, np.sqrt(step**2 @ PRIOR_PRECISIONS) / 2)
        slip_rate = min(float(slip_rate), MAX_SLIP_RATE)
        return replace(
            self, weights=self.weights + step, covariance=covariance, slip_rate=slip_rate
        )
