"""The policy's rounds, as a trace for replay."""

from pathlib import Path

from edge_agent.outputs.base import Output
from edge_agent.outputs.trace_file import TraceWriter
from edge_agent.records import Outcome


class Recorder(Output):
    name = "trace"

    def __init__(self, path: Path, binary: bool) -> None:
        self._writer = TraceWriter(path, binary)
        self._binary = binary

    def write(self, outcome: Outcome) -> None:
        result = outcome.result
        if outcome.decision is None:
            return
        label: str | float | None = outcome.target
        if label is not None and not self._binary:
            label = result.local_label if label else result.label
        self._writer.write(outcome.decision.level, result.local_label or "", label, outcome.cost)

    def flush(self) -> bool:
        self._writer.flush()
        return True

    def close(self) -> None:
        self._writer.close()
