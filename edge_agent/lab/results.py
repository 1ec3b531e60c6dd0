"""The result lines of a replay, in the form that a live run writes."""

from collections.abc import Iterator, Sequence

from edge_agent.lab.play import OVER_BUDGET, channel_costs
from edge_agent.lab.trace import Trace
from edge_agent.policy import Costs, Decision
from edge_agent.records import DecidedBy, Outcome, Reading, Sample, Verdict, answered


def outcomes(rows: Trace, decisions: Sequence[Decision], costs: Costs) -> Iterator[Outcome]:
    """One outcome a row. The rows must have been read from a file, which numbers them."""
    assert rows.row is not None
    if rows.predicted is None or rows.label is None:
        names: Sequence[str] = ("0", "1")
        local = [int(decision.positive) for decision in decisions]
        remote = costs.says_positive(rows.truth).tolist()
    else:
        names, local, remote = rows.classes, rows.predicted.tolist(), rows.label.tolist()
    columns = rows.row.tolist(), decisions, local, remote, channel_costs(rows, costs).tolist()
    for row, decision, local_answer, remote_answer, cost in zip(*columns, strict=True):
        answer, name = remote_answer if decision.offload else local_answer, names[local_answer]
        by: DecidedBy = "server" if decision.offload else "local"
        if decision.reason == OVER_BUDGET:
            by, decision = "fallback", decision._replace(reason="budget")
        result = answered(
            str(row),
            Reading(decision.level, decision.predicted, name, name, name),
            Verdict(names[answer], bool(answer) if costs.binary else None),
            by,
            decision.reason,
            cost=cost * decision.offload,
            risk=decision.risk,
        )
        yield Outcome(Sample(result.id), result, decision)
