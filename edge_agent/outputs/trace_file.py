"""Records a live run as a trace."""

import csv
import io
import logging
import os
from contextlib import suppress
from pathlib import Path

from edge_agent.errors import ConfigError
from edge_agent.tables import MAX_TABLE_BYTES

log = logging.getLogger(__name__)

_BUFFER_BYTES = 65_536
NO_VALUE = frozenset({"", "NA", "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", "null"})
"""How other programs write an empty cell."""


def escape(name: str) -> str:
    """Keep a class name on one line, and from being taken for a formula or an empty cell."""
    name = " ".join(name.splitlines()).strip()
    return "'" + name if _needs_escape(name) else name


def unescape(cell: str) -> str:
    return cell.removeprefix("'") if _needs_escape(cell) else cell


def _needs_escape(name: str) -> bool:
    bare = name.lstrip("'")
    return bare.startswith(("=", "+", "-", "@")) or bare in NO_VALUE


class TraceWriter:
    """Appends rows. A full disk, or a file as large as replay reads, never stops the run."""

    def __init__(self, path: Path, task_is_binary: bool) -> None:
        self._path = path
        self._binary = task_is_binary
        self._buffer = io.StringIO()
        self._rows = csv.writer(self._buffer, lineterminator="\n")
        self._warned = False
        self._header = b"score,label" if task_is_binary else b"score,prediction,label"
        try:
            self._file = path.open("a+b", buffering=0)
            try:
                self._with_cost = self._resume()
            except (OSError, ConfigError):
                self._file.close()
                raise
        except OSError as error:
            raise ConfigError(f"cannot record to {path}: {error.strerror or error}") from error

    def _resume(self) -> bool:
        """Get ready to append, and say whether the file has a cost column."""
        size = self._file.seek(0, os.SEEK_END)
        start = self._file.seek(max(0, size - _BUFFER_BYTES))
        tail = self._file.read(_BUFFER_BYTES).rstrip(b"\0")
        self._file.seek(0)
        header = self._file.readline(100).removeprefix(b"\xef\xbb\xbf").rstrip(b"\0\r\n")
        if (start or tail) and header not in (self._header, self._header + b",cost"):
            raise ConfigError(
                f"{self._path} does not start with {self._header.decode()},cost, so it is not a "
                "trace of this kind of task: give --record a new file"
            )
        # A power cut leaves NUL bytes, or half a row.
        if start + len(tail) < size:
            self._file.truncate(start + len(tail))
        self._lead_in = b"" if tail.endswith(b"\n") else b"\n"
        if not header:
            self._lead_in = self._header + b",cost\n"
        return header != self._header

    def write(
        self, level: int, prediction: str, label: str | float | None, cost: float | None
    ) -> None:
        """`label` is None for a sample that the server did not answer."""
        row = [str(level)] if self._binary else [str(level), escape(prediction)]
        row.append(escape(label) if isinstance(label, str) else _spell(label, digits=5))
        if self._with_cost:
            row.append(_spell(cost, digits=9))
        self._rows.writerow(row)
        if self._buffer.tell() >= _BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        data = self._lead_in + self._buffer.getvalue().encode(errors="replace")
        self._buffer.seek(0)
        self._buffer.truncate()
        if not data:
            return
        size = self._file.seek(0, os.SEEK_END)
        try:
            if size + len(data) > MAX_TABLE_BYTES:
                raise OSError(f"it has reached the limit of {MAX_TABLE_BYTES / 1e6:g} MB")
            if self._file.write(data) < len(data):
                raise OSError("the disk is full")
            self._lead_in = b""
        except OSError as error:
            with suppress(OSError):
                self._file.truncate(size)
            if not self._warned:
                self._warned = True
                log.warning("cannot record to %s: %s", self._path, error.strerror or error)

    def close(self) -> None:
        if not self._file.closed:
            self.flush()
            self._file.close()


def _spell(number: float | None, digits: int) -> str:
    return "" if number is None else f"{number:.{digits}g}"
