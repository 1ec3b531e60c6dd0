"""Plays a policy over a trace, and adds up what its answers cost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, nan
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from edge_agent.lab.allowance import Allowance
from edge_agent.lab.trace import Trace
from edge_agent.policy import LEVELS, Action, Costs, Decision, Policy
from edge_agent.policy.fixed import TablePolicy, first_positive_level

_CHUNK_ROWS = 4096
_ROWS_PER_PACE = 10
OVER_BUDGET = "over budget"
"""The reason of a decision whose offload the budget refused."""

OnDecisions: TypeAlias = Callable[[Trace, Sequence[Decision]], None]


@dataclass(frozen=True)
class Run:
    """What a policy did. Against a label that is a probability, errors are expected counts."""

    policy: Policy
    actions: NDArray[np.int8]
    """Per row, an `Action`."""
    paid: NDArray[np.float64]
    """Per row, the channel cost plus the cost of an error."""
    misses: float
    false_alarms: float
    """With many classes, every error counts as a false alarm."""
    forecast: NDArray[np.float32] | None = None
    """Per row, the chance of a positive label by the decision's `risk`, or NaN without one."""

    @property
    def offloads(self) -> int:
        return int(np.count_nonzero(self.actions == Action.OFFLOAD))

    @property
    def offload_share(self) -> float:
        return self.offloads / len(self.actions)

    @property
    def total_cost(self) -> float:
        return float(self.paid.sum())

    @property
    def cost_per_sample(self) -> float:
        return self.total_cost / len(self.actions)


def play(
    policy: Policy,
    trace: Trace,
    on_decisions: OnDecisions | None = None,
    allowance: Allowance | None = None,
) -> Run:
    """Take the rows in order. The policy sees a row's label and cost only if it offloads.

    `on_decisions` gets each stretch of rows with its decisions, which are not kept.
    """
    if isinstance(policy, TablePolicy) and not on_decisions and not allowance:
        actions, forecast = np.array(policy.report().actions, np.int8)[trace.level], None
    else:
        actions, forecast = _decide_in_turn(policy, trace, on_decisions, allowance)
    misses, false_alarms, paid = _score(trace, policy.costs, actions)
    return Run(policy, actions, paid, float(misses.sum()), float(false_alarms.sum()), forecast)


def _decide_in_turn(
    policy: Policy, trace: Trace, on_decisions: OnDecisions | None, allowance: Allowance | None
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    actions, forecast = np.empty(len(trace), np.int8), np.empty(len(trace), np.float32)
    decide, learn, offload = policy.decide, policy.learn, int(Action.OFFLOAD)
    for start in range(0, len(trace), _CHUNK_ROWS):
        rows = slice(start, start + _CHUNK_ROWS)
        chunk = trace.take(rows)
        decisions: list[Decision] = []
        for level, predicted, truth, cost in zip(
            chunk.level.tolist(),
            [0] * len(chunk) if chunk.predicted is None else chunk.predicted.tolist(),
            chunk.truth.tolist(),
            channel_costs(chunk, policy.costs).tolist(),
            strict=True,
        ):
            if allowance:
                decision = _decide_within(
                    allowance, start + len(decisions), policy, level, predicted
                )
            else:
                decision = decide(level, predicted)
            if decision.offload:
                learn(decision, truth, cost)
            decisions.append(decision)
        actions[rows] = [offload if each.offload else each.positive for each in decisions]
        forecast[rows] = [nan if d.risk is None else abs(d.positive - d.risk) for d in decisions]
        if on_decisions:
            on_decisions(chunk, decisions)
    return actions, forecast


def _decide_within(
    allowance: Allowance, row: int, policy: Policy, level: int, predicted: int
) -> Decision:
    """As in the agent, the policy hears of the budget, and a refused offload teaches nothing."""
    share = allowance.share_from(row)
    if row % _ROWS_PER_PACE == 0:
        policy.pace(share if share < 1 else None)
    decision = policy.decide(level, predicted)
    if decision.offload:
        if share <= 0:
            return decision._replace(offload=False, reason=OVER_BUDGET)
        allowance.spend()
    return decision


def channel_costs(trace: Trace, costs: Costs) -> NDArray[np.floating]:
    """Per row, what an offload would cost. A known price wins over the trace's own."""
    if costs.offload is not None:
        return np.full(len(trace), float(costs.offload))
    if trace.cost is None:
        raise ValueError("a trace without costs needs a price for an offload")
    return trace.cost


def _score(
    trace: Trace, costs: Costs, actions: NDArray[np.int8]
) -> tuple[NDArray[np.floating], NDArray[np.floating], NDArray[np.float64]]:
    """Per row: the chance of a miss, the chance of a false alarm, and all that is paid."""
    offloaded = actions == Action.OFFLOAD
    truth = trace.best_truth
    if costs.binary:
        said = np.where(offloaded, costs.says_positive(trace.truth), actions == Action.POSITIVE)
        misses, false_alarms = np.where(said, 0, truth), np.where(said, 1 - truth, 0)
    else:
        server_wrong = 0.0 if trace.server_wrong is None else trace.server_wrong
        misses, false_alarms = np.zeros(len(trace)), np.where(offloaded, server_wrong, 1.0 - truth)
    channel = np.where(offloaded, channel_costs(trace, costs), 0.0)
    paid = channel + costs.false_negative * misses + costs.false_positive * false_alarms
    return misses, false_alarms, np.asarray(paid, np.float64)


class OfflineOptimal(TablePolicy):
    """The best fixed thresholds in hindsight. It has seen every label, so no device can run it."""

    name = "offline-optimal"

    def __init__(self, costs: Costs, trace: Trace, most_offloads: float = inf) -> None:
        def paid_below(action: Action) -> NDArray[np.float64]:
            paid = _score(trace, costs, np.full(len(trace), action, np.int8))[-1]
            return np.append(0.0, np.bincount(trace.level, paid, LEVELS).cumsum())

        negative, positive, offload = map(paid_below, Action)
        # totals[lower, upper]: negative below `lower`, positive from `upper`, offload in between.
        totals = (negative - offload)[:, None] + (offload + positive[-1] - positive)[None, :]
        lower, upper = np.triu_indices(LEVELS + 1)
        if not costs.binary:
            lower, upper = lower[lower == 0], upper[lower == 0]
        rows_below = np.append(0, np.bincount(trace.level, minlength=LEVELS).cumsum())
        affordable = rows_below[upper] - rows_below[lower] <= most_offloads
        lower, upper = lower[affordable], upper[affordable]
        # Among equals, the narrowest band, nearest to where the model's own word would put it.
        totals = totals[lower, upper]
        tied = np.flatnonzero(totals <= totals.min() + 1e-12 * (positive[-1] + negative[-1]))
        distance = abs(lower[tied] - first_positive_level(costs))
        best = tied[np.lexsort((distance, upper[tied] - lower[tied]))[0]]
        band = range(lower[best], upper[best])
        actions = [Action.OFFLOAD if n in band else Action(n >= band.stop) for n in range(LEVELS)]
        super().__init__(costs, actions)
