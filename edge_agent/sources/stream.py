import os
import select
import stat
from collections.abc import Iterator
from io import FileIO
from pathlib import Path

from edge_agent.errors import ConfigError
from edge_agent.formats.tables import BLOCK_SIZE
from edge_agent.sources.base import TICK_S, Idle


class ByteStream:
    """Bytes from a file, a pipe or standard input, as soon as they arrive."""

    def __init__(self, path: Path | None, idle: Idle) -> None:
        self.name = str(path or "standard input")
        self._idle = idle
        try:
            self._file = FileIO(path, opener=_open_at_once) if path else FileIO(0, closefd=False)
        except OSError as error:
            raise self._unreadable(error) from error
        status = os.fstat(self._file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        """A pipe or a device has no size, and can be read only once."""

    def __iter__(self) -> Iterator[bytes]:
        while True:
            wait_s = 0.0
            while not select.select([self._file], [], [], wait_s)[0]:
                self._idle()
                wait_s = TICK_S
            try:
                block = self._file.read(BLOCK_SIZE)
            except OSError as error:
                raise self._unreadable(error) from error
            if block == b"":
                return
            if block:
                yield block

    def preview(self) -> Iterator[bytes]:
        """All of a regular file, without moving the position that iteration reads from."""
        for offset in range(self._file.tell(), self.size or 0, BLOCK_SIZE):
            yield os.pread(self._file.fileno(), BLOCK_SIZE, offset)

    def close(self) -> None:
        self._file.close()

    def _unreadable(self, error: OSError) -> ConfigError:
        return ConfigError(f"cannot read the source {self.name}: {error.strerror}")


def _open_at_once(path: str, flags: int) -> int:
    """Opening a named pipe or a serial port would otherwise wait for the other end."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
