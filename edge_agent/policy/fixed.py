"""Policies that learn nothing: one action per level, settled beforehand."""

from collections.abc import Sequence
from math import ceil
from typing import Any

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS, Action, Costs, Decision, Policy, Report

_PROBABILITIES = [level / LEVELS for level in range(LEVELS)]


def first_positive_level(costs: Costs) -> int:
    """From here up, positive is the cheaper answer if the model is taken at its word."""
    return ceil(LEVELS * costs.break_even)


def local_answers(costs: Costs) -> list[Action]:
    first_positive = first_positive_level(costs)
    return [Action(level >= first_positive) for level in range(LEVELS)]


class TablePolicy(Policy):
    """Looks each level up in a table of actions, and learns nothing."""

    def __init__(self, costs: Costs, actions: Sequence[Action], reason: str | None = None) -> None:
        self.costs = costs
        self._actions = list(actions)
        self._choices = [
            (True, bool(local), reason or "uncertain")
            if action is Action.OFFLOAD
            else (False, bool(action), reason or "confident")
            for action, local in zip(actions, local_answers(costs), strict=True)
        ]

    def decide(self, level: int, predicted: int = 0) -> Decision:
        offload, positive, reason = self._choices[level]
        return Decision(offload, positive, reason, level, predicted, float(offload))

    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        pass

    def report(self) -> Report:
        return Report(list(self._actions), self.costs.offload)

    def state(self) -> dict[str, Any]:
        return saved.header(self)

    def restore(self, state: dict[str, Any]) -> None:
        saved.check_header(self, state)


class AlwaysLocal(TablePolicy):
    """Takes the model at its word, and answers positive from the break-even point up.

    >>> AlwaysLocal(Costs.for_binary(false_negative=4)).decide(level=60).positive
    True
    """

    name = "always-local"

    def __init__(self, costs: Costs) -> None:
        super().__init__(costs, local_answers(costs), "always")


class AlwaysOffload(TablePolicy):
    """Asks about every sample, which is how a trace is recorded.

    >>> AlwaysOffload(Costs.for_binary()).decide(level=255).offload
    True
    """

    name = "always-offload"

    def __init__(self, costs: Costs) -> None:
        super().__init__(costs, [Action.OFFLOAD] * LEVELS, "always")


class Fixed(TablePolicy):
    """Offloads below one confidence, or between two probabilities of the positive class.

    >>> [Fixed(Costs.for_binary(), [0.2, 0.9]).decide(level).offload for level in (9, 128, 250)]
    [False, True, False]
    """

    name = "fixed"

    def __init__(self, costs: Costs, thresholds: Sequence[float]) -> None:
        if len(thresholds) not in (1, 2) or not all(0 <= value <= 1 for value in thresholds):
            raise ValueError(
                "the fixed policy needs one or two probabilities from 0 to 1: --thresholds 0.8 "
                "offloads below that confidence, and in a binary task --thresholds 0.2 0.9 "
                "offloads between the two"
            )
        rule = _below if len(thresholds) == 1 else _between
        super().__init__(costs, rule(costs, thresholds))


def _below(costs: Costs, thresholds: Sequence[float]) -> list[Action]:
    (least,) = thresholds
    if costs.binary and least <= 0.5:
        raise ValueError(
            f"a binary model's confidence is never below {least:g}, so nothing would be "
            "offloaded: give --thresholds one value above 0.5, or two probabilities"
        )
    return [
        Action.OFFLOAD if (max(p, 1 - p) if costs.binary else p) < least else local
        for p, local in zip(_PROBABILITIES, local_answers(costs), strict=True)
    ]


def _between(costs: Costs, thresholds: Sequence[float]) -> list[Action]:
    lower, upper = thresholds
    if not costs.binary:
        raise ValueError(
            "two thresholds are for a binary task, and this one has many classes: give "
            "--thresholds one value, or name the positive classes with --positive"
        )
    if lower > upper:
        raise ValueError(f"give the lower threshold first: --thresholds {upper:g} {lower:g}")
    return [Action.OFFLOAD if lower <= p < upper else Action(p >= upper) for p in _PROBABILITIES]
