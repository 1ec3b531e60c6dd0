"""Exponential weights over threshold experts: the core of Hedge-HI, H2T2 and HIL-F.

An expert is a pair of levels: it says negative below the first, positive from the second, and
offloads in between. Its loss is a sum over levels, so a round updates one level's tallies, and
log weights are worked out from the tallies only when they are needed.

They seldom are. A round compares one random draw with the log-odds of each action at its level.
Since those were last computed, none can have moved by more than the learning rate times the losses
added. Unless the draw falls within that slack, the old log-odds give the very same action.
"""

from abc import abstractmethod
from array import array
from math import inf, log
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS, Action, Costs, Decision, Policy, Report
from edge_agent.policy.evidence import Evidence

ENDLESS_HORIZON = 100_000
_MIN_WEIGHT = 1e-22
"""Keeps log-odds finite, at about ±50: beyond any draw, and near enough for slack to reach."""


class Experts(NamedTuple):
    """Pairs of thresholds, as arrays of one length."""

    lower: NDArray[np.intp]
    upper: NDArray[np.intp]
    prior: NDArray[np.float64]
    """Weights before any loss, all above 0."""


class Horizon(NamedTuple):
    """The number of rounds that the rates are tuned for."""

    rounds: int
    chosen: bool
    """Whether the user set it, in which case a saved state does not replace it."""


class Hedge(Policy):
    """Draws an expert by its past losses in each round. A subclass gives the experts and rates."""

    def __init__(self, costs: Costs, seed: int | None, horizon: Horizon) -> None:
        if horizon.rounds < 1:
            raise ValueError("give a --horizon of 1 or more")
        self.costs = costs
        self._random = Random(seed)
        self._horizon = horizon
        self._round = 0
        self._evidence = Evidence(costs)
        self._clear_losses()
        self._set_rates()

    @abstractmethod
    def _experts(self) -> Experts: ...

    @abstractmethod
    def _rates(self, horizon: int, offload_loss: float) -> tuple[float, float]:
        """The learning rate η and the exploration rate ε."""

    def _clear_losses(self) -> None:
        self._first_round = self._round + 1
        self._set_tallies([0.0] * LEVELS, [0.0] * LEVELS, [0.0] * LEVELS)

    def _set_tallies(
        self, positives: list[float], negatives: list[float], visits: list[float]
    ) -> None:
        """Per level: labels weighted by 1/ε, and the rounds for which offloading experts pay."""
        # Python updates one number of these quickly, and NumPy reads them all without a copy.
        self._positives, self._negatives = array("d", positives), array("d", negatives)
        self._visits = array("d", visits)
        # Bounds on any expert's tallies, for the slack that a change of rates adds.
        self._total_errors = sum(positives) + sum(negatives)
        self._total_visits = sum(map(abs, visits))
        self._odds_negative = self._odds_not_positive = [0.0] * LEVELS
        self._experts_changed()

    def _experts_changed(self) -> None:
        self._panel: Experts | None = None
        self._slack = inf

    def _set_rates(self) -> None:
        """The horizon doubles whenever it is passed, so that exploration keeps falling."""
        self._tuned_for = self._horizon.rounds
        while self._tuned_for < self._round:
            self._tuned_for *= 2
        self._eta, self._epsilon = self._rates(self._tuned_for, self._evidence.offload_loss)
        self._eta_offload = self._eta * self._evidence.offload_loss

    def _retune(self) -> None:
        eta, eta_offload = self._eta, self._eta_offload
        self._set_rates()
        self._slack += abs(self._eta - eta) * self._total_errors
        self._slack += abs(self._eta_offload - eta_offload) * self._total_visits

    def _visit(self, level: int, rounds: float) -> None:
        self._visits[level] += rounds
        self._total_visits += abs(rounds)
        self._slack += self._eta_offload * abs(rounds)

    def decide(self, level: int, predicted: int = 0) -> Decision:
        self._round += 1
        if self._round > self._tuned_for:
            self._retune()
        action = self._draw_action(level)
        explore = self._random.random() < self._epsilon
        # An exploration stands for 1/ε rounds. Their offload charge is held back until its label
        # comes, or else an outage would charge only the experts that offload.
        weight = 1 / self._epsilon if explore else 0.0
        self._visit(level, 1 - weight)
        if not explore and action is not Action.OFFLOAD:
            return Decision(False, bool(action), "confident", level, predicted, self._epsilon)
        reason, probability = (
            ("uncertain", 1.0) if action is Action.OFFLOAD else ("exploring", self._epsilon)
        )
        positive, ticket = self._evidence.leans_positive(level), (self._round, weight)
        return Decision(True, positive, reason, level, predicted, probability, None, ticket)

    def _draw_action(self, level: int) -> Action:
        uniform = self._random.random() or _MIN_WEIGHT
        draw = log(uniform / (1 - uniform))
        if (
            abs(draw - self._odds_negative[level]) <= self._slack
            or abs(draw - self._odds_not_positive[level]) <= self._slack
        ):
            self._refresh_odds()
        if draw < self._odds_negative[level]:
            return Action.NEGATIVE
        return Action.OFFLOAD if draw < self._odds_not_positive[level] else Action.POSITIVE

    def _weights(self) -> tuple[Experts, NDArray[np.float64]]:
        experts = self._panel = self._panel or self._experts()
        tallies = np.zeros((3, LEVELS + 1))
        tallies[0, 1:], tallies[1, 1:] = self._positives, self._negatives
        tallies[2, 1:] = self._visits
        positives, negatives, visits = tallies.cumsum(axis=1)
        offloads = self._eta_offload * visits
        misses = self._eta * self._evidence.false_negative * positives
        false_alarms = self._eta * self._evidence.false_positive * (negatives[-1] - negatives)
        losses = (misses - offloads)[experts.lower] + (offloads + false_alarms)[experts.upper]
        return experts, experts.prior * np.exp(losses.min() - losses)

    def _refresh_odds(self) -> None:
        experts, weights = self._weights()
        self._odds_negative = _log_odds_above(experts.lower, weights)
        self._odds_not_positive = _log_odds_above(experts.upper, weights)
        self._slack = 0.0

    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        level, evidence = decision.level, self._evidence
        offload_loss = evidence.offload_loss
        evidence.add(level, label, cost)
        if evidence.offload_loss != offload_loss:
            self._retune()
        decided_in, weight = decision.ticket or (0, 0.0)
        if weight and label is not None and decided_in >= self._first_round:
            self._visit(level, weight)
            self._positives[level] += weight * label
            self._negatives[level] += weight * (1 - label)
            errors = evidence.false_negative * label + evidence.false_positive * (1 - label)
            self._total_errors += weight
            self._slack += self._eta * weight * errors

    def report(self) -> Report:
        """The actions are those of the median expert."""
        experts, weights = self._weights()
        edges = zip(*(_log_odds_above(edge, weights) for edge in experts[:2]), strict=True)
        actions = [Action.OFFLOAD if low <= 0 < high else Action(low <= 0) for low, high in edges]
        return Report(actions, self._evidence.offload_cost, self._evidence.curve())

    def state(self) -> dict[str, Any]:
        return saved.header(self) | {
            "round": self._round,
            "first_round": self._first_round,
            "horizon": self._horizon.rounds,
            "visits": list(self._visits),
            "positives": list(self._positives),
            "negatives": list(self._negatives),
            "evidence": self._evidence.state(),
            "generator": list(self._random.getstate()[1]),
        }

    def restore(self, state: dict[str, Any]) -> None:
        saved.check_header(self, state)
        rounds = saved.whole(state["round"]), saved.whole(state["first_round"])
        horizon = Horizon(saved.whole(state["horizon"], 1), chosen=False)
        visits = saved.numbers(state["visits"], LEVELS, -saved.MAX_VALUE)
        positives, negatives = (saved.numbers(state[k], LEVELS) for k in ("positives", "negatives"))
        evidence = Evidence.restored(self.costs, state["evidence"])
        if rounds[1] > rounds[0] + 1:
            raise ValueError("the restart lies in the future")
        self._random = saved.generator(state["generator"])
        self._round, self._first_round = rounds
        self._evidence = evidence
        self._set_tallies(positives, negatives, visits)
        if not self._horizon.chosen:
            self._horizon = horizon
        self._set_rates()


def _log_odds_above(edges: NDArray[np.intp], weights: NDArray[np.float64]) -> list[float]:
    """Per level, the log-odds that a drawn expert's edge lies above it."""
    mass = np.bincount(edges, weights, LEVELS + 1)
    above, rest = mass[:0:-1].cumsum()[::-1], mass[:-1].cumsum()
    odds: list[float] = np.log((above + _MIN_WEIGHT) / (rest + _MIN_WEIGHT)).tolist()
    return odds
