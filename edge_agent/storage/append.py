"""The one way to add to a file of lines."""

import contextlib
import errno
import math
import os
import select
import stat
import sys
from pathlib import Path

_TAIL_BYTES = 1 << 20
_POLL_S = 0.25


class LineFile:
    """A file, a pipe or, without a path, standard output. A file only ever gains whole lines.

    `header` is written first if the file is empty. Every failure raises OSError.
    """

    def __init__(self, path: Path | None, header: bytes = b"", max_bytes: float = math.inf) -> None:
        if path is None and sys.__stdout__ is None:
            raise OSError(errno.EBADF, "it is closed")
        if path and path.is_file():
            _repair_tail(path)
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        self._descriptor = os.open(path, flags, 0o666) if path else os.dup(1)
        status = os.fstat(self._descriptor)
        self._is_file = stat.S_ISREG(status.st_mode)
        self._header = b"" if status.st_size else header
        self._room_bytes = max_bytes - status.st_size
        self._writable = select.poll()
        self._writable.register(self._descriptor, select.POLLOUT)
        self.patience_s = math.inf
        """How much longer to wait for a stalled reader. Any thread may lower it."""

    def append(self, lines: bytes) -> None:
        """Write all of the lines or, in a file, none of them."""
        content, written = memoryview(self._header + lines), 0
        if len(content) > self._room_bytes:
            raise OSError(errno.EFBIG, "it has reached its size limit")
        try:
            while written < len(content):
                written += self._write_some(content[written:])
        except OSError:
            with contextlib.suppress(OSError):
                # A shell's `>` does not append, so the position must move back with the end.
                os.ftruncate(self._descriptor, os.lseek(self._descriptor, -written, os.SEEK_END))
            raise
        self._header, self._room_bytes = b"", self._room_bytes - written

    def close(self) -> None:
        os.close(self._descriptor)

    def _write_some(self, content: memoryview) -> int:
        if self._is_file:
            return os.write(self._descriptor, content)
        # A blocked write would outlast a signal, and so keep the agent from stopping.
        while not self._writable.poll(1000 * max(min(self.patience_s, _POLL_S), 0)):
            if self.patience_s <= 0:
                raise OSError(errno.EAGAIN, "its reader has stalled")
            self.patience_s -= _POLL_S
        return os.write(self._descriptor, content[: select.PIPE_BUF])


def _repair_tail(path: Path) -> None:
    """A power cut can leave half a line and NUL bytes, which would spoil the next line too."""
    with path.open("r+b") as file:
        start = file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        tail = file.read().rstrip(b"\0")
        file.truncate(file.seek(start + len(tail)))
        if tail and not tail.endswith(b"\n"):
            file.write(b"\n")
