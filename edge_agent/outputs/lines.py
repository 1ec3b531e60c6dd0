"""Outputs of lines: results and events as JSON Lines, and the trace that replay reads."""

import contextlib
import math
import re
from pathlib import Path

import msgspec

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import csv_line
from edge_agent.formats.tables import MAX_TABLE_BYTES
from edge_agent.formats.traces import escape_name
from edge_agent.outputs.base import CLOSE_TIMEOUT_S, Output
from edge_agent.records import Event, Outcome
from edge_agent.storage.append import LineFile


class LineOutput(Output):
    """Gathers lines, and appends them at each flush. A full disk only loses lines."""

    def __init__(self, path: Path | None, header: bytes = b"", max_bytes: float = math.inf) -> None:
        super().__init__()
        self._failure = f"cannot write the {self.name} to {path or 'standard output'}"
        self._pending: list[bytes] = []
        try:
            self._file = LineFile(path, header, max_bytes)
        except OSError as error:
            raise ConfigError(f"{self._failure}: {error.strerror}") from error

    def flush(self) -> bool:
        lines, self._pending = self._pending, []
        if not lines:
            return True
        try:
            self._file.append(b"".join(lines))
        except BrokenPipeError:
            raise
        except OSError as error:
            self._dropped += len(lines)
            self._warn("%s (%s): lines are lost", self._failure, error.strerror)
            return False
        self._warn.clear()
        return True

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._file.close()

    def stop_waiting(self) -> None:
        self._file.patience_s = min(self._file.patience_s, CLOSE_TIMEOUT_S)


class JsonLines(LineOutput):
    """The results, in a file or, without a path, on standard output."""

    name = "results"

    def __init__(self, path: Path | None) -> None:
        if path:
            refuse_unless_text(path)
        super().__init__(path)

    def write(self, outcome: Outcome) -> None:
        self._pending.append(msgspec.json.encode(outcome.result) + b"\n")


class EventLines(LineOutput):
    """The events, in a file."""

    name, takes_events = "events", (Event,)

    def __init__(self, path: Path) -> None:
        refuse_unless_text(path, "--events")
        super().__init__(path)

    def wants(self, outcome: Outcome) -> bool:
        return False

    def write_event(self, event: Event) -> None:
        self._pending.append(msgspec.json.encode(event.fields()) + b"\n")


class Recorder(LineOutput):
    """The policy's rounds, as a trace. It never grows past the size that replay reads."""

    name = "trace"

    def __init__(self, path: Path, binary: bool) -> None:
        columns = b"score,label" if binary else b"score,prediction,label"
        found = _first_line(path)
        if found not in (b"", columns, columns + b",cost"):
            raise ConfigError(
                f"{path} does not start with {columns.decode()},cost, so it is not a trace of this "
                "kind of task: give --record a new file"
            )
        super().__init__(path, columns + b",cost\n", MAX_TABLE_BYTES)
        self._binary, self._with_cost = binary, found != columns

    def wants(self, outcome: Outcome) -> bool:
        return outcome.decision is not None

    def flush(self) -> bool:
        super().flush()
        return True  # Classifying a file again for its row would give it a second result.

    def write(self, outcome: Outcome) -> None:
        result, target = outcome.result, outcome.target
        # Replay has no learner, so it gets the plain model's reading.
        reading = outcome.plain or result
        if self._binary:
            row = [str(reading.level), "" if target is None else f"{target:.5g}"]
        else:
            label = escape_name((result.local_label if target else result.label) or "")
            prediction = escape_name(reading.local_label or "")
            row = [str(reading.level), prediction, "" if target is None else label]
        cost = "" if outcome.cost is None else f"{outcome.cost:.9g}"
        self._pending.append(csv_line(row + [cost] * self._with_cost, "\n"))


def refuse_unless_text(path: Path, flag: str = "--output") -> None:
    """A line would damage a bundled model or a picture, which no setting need name."""
    # NUL bytes tell nothing, since a power cut can leave them among results.
    if re.search(rb"[\x01-\x08]", _start_of(path)):
        raise ConfigError(f"{path} is not a text file: give {flag} a new file")


def _first_line(path: Path) -> bytes:
    return _start_of(path).partition(b"\n")[0].removeprefix(b"\xef\xbb\xbf").rstrip(b"\0\r")


def _start_of(path: Path) -> bytes:
    # Reading a pipe would wait. Where a file cannot be read, opening it to write gives the reason.
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(100)
    return b""
