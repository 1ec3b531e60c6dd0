"""Results as JSON Lines, in a file or on standard output."""

import contextlib
import errno
import logging
import math
import os
import select
import stat
import sys
from pathlib import Path

import msgspec

from edge_agent.errors import ConfigError
from edge_agent.outputs.base import CLOSE_TIMEOUT_S, Output
from edge_agent.records import Outcome, Result

log = logging.getLogger(__name__)

_TAIL_BYTES = 1 << 20
_POLL_S = 0.25


class JsonLines(Output):
    name = "results"

    def __init__(self, path: Path | None) -> None:
        self._where = path or "standard output"
        self._encoder = msgspec.json.Encoder()
        self._pending: list[Result] = []
        self._failing = False
        try:
            self._descriptor = open_for_append(path) if path else os.dup(sys.stdout.fileno())
        except OSError as error:
            raise ConfigError(f"cannot write results to {self._where}: {error.strerror}") from error
        self._is_file = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
        self._writable = select.poll()
        self._writable.register(self._descriptor, select.POLLOUT)
        self._patience_s = math.inf

    def write(self, outcome: Outcome) -> None:
        self._pending.append(outcome.result)

    def flush(self) -> bool:
        if not self._pending:
            return True
        lines, written = self._encoder.encode_lines(self._pending), 0
        self._pending.clear()
        try:
            while written < len(lines):
                written += self._write_some(memoryview(lines)[written:])
        except BrokenPipeError:
            raise
        except OSError as error:
            self._give_up_on(lines, written, error)
            return False
        self._failing = False
        return True

    def close(self) -> None:
        try:
            self.flush()
        finally:
            os.close(self._descriptor)

    def hurry(self) -> None:
        self._patience_s = min(self._patience_s, CLOSE_TIMEOUT_S)

    def _write_some(self, data: memoryview) -> int:
        if self._is_file:
            return os.write(self._descriptor, data)
        # A blocked write would outlast a signal, and keep the state from being saved.
        while not self._writable.poll(1000 * max(min(self._patience_s, _POLL_S), 0)):
            if self._patience_s <= 0:
                raise OSError(errno.EAGAIN, "its reader has stalled")
            self._patience_s -= _POLL_S
        return os.write(self._descriptor, data[: select.PIPE_BUF])

    def _give_up_on(self, lines: bytes, written: int, error: OSError) -> None:
        self.dropped += lines.count(b"\n", written)
        if torn_bytes := written - lines.rfind(b"\n", 0, written) - 1:
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, os.fstat(self._descriptor).st_size - torn_bytes)
        if not self._failing:
            log.warning("cannot write to %s (%s): results are lost", self._where, error.strerror)
        self._failing = True


def open_for_append(path: Path) -> int:
    if path.is_file():
        # A power cut can leave half a line and NUL bytes, which would spoil the next result too.
        with path.open("r+b") as file:
            start = file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            tail = file.read().rstrip(b"\0")
            file.truncate(file.seek(start + len(tail)))
            if tail and not tail.endswith(b"\n"):
                file.write(b"\n")
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
