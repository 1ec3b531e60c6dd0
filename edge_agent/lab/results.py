"""The result lines of a replay, in the form that a live run writes."""

from collections.abc import Iterator, Sequence

from edge_agent.lab.play import channel_costs, server_says_positive
from edge_agent.lab.trace import Trace
from edge_agent.policy import Costs, Decision
from edge_agent.records import Outcome, Result, Sample


def outcomes(rows: Trace, decisions: Sequence[Decision], costs: Costs) -> Iterator[Outcome]:
    """For rows that were read from a file."""
    assert rows.row is not None
    if rows.predicted is None or rows.label is None:
        names: Sequence[str] = ("0", "1")
        local = [int(decision.positive) for decision in decisions]
        remote = server_says_positive(rows, costs).tolist()
    else:
        names, local, remote = rows.classes, rows.predicted.tolist(), rows.label.tolist()
    columns = rows.row.tolist(), decisions, local, remote, channel_costs(rows, costs).tolist()
    for row, decision, local_answer, remote_answer, cost in zip(*columns, strict=True):
        offload = decision.offload
        answer = remote_answer if offload else local_answer
        result = Result(
            id=str(row),
            label=names[answer],
            positive=bool(answer) if costs.binary else None,
            decided_by="server" if offload else "local",
            reason=decision.reason,
            local_label=names[local_answer],
            level=decision.level,
            cost=cost if offload else 0.0,
            risk=None if decision.risk is None else round(decision.risk, 4),
        )
        yield Outcome(Sample(result.id), result, decision)
