"""Which files of a watched folder have been answered, in sixteen bytes a file."""

import logging
import os
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from edge_agent.storage.replace import replace_file, sync_path
from edge_agent.system.logs import WarnOnce

log = logging.getLogger(__name__)

FILE_NAME = "watched-files.bin"
RETRY_S = 60.0
SPARE_RECORDS = 4096

_HEADER = b"edge-watched v1\n"
_RECORD = struct.Struct("<QQ")
_FORGOTTEN = 0


def key_of(sample_id: str) -> int:
    return int.from_bytes(blake2b(sample_id.encode(), digest_size=8).digest())


class Journal:
    """The version of each file that was last handed out. It reaches the disk once it is done.

    Records are appended and the last one for a key counts, so a torn or zeroed tail loses only
    itself. Appends are not synced: the kernel gathers them into a write every half minute or so.
    The file is rewritten when half of it is obsolete.
    """

    def __init__(self, state_dir: Path | None) -> None:
        self._path = state_dir / FILE_NAME if state_dir else None
        self._lock = threading.Lock()
        self._done: dict[int, int] = {}
        self._in_flight: dict[int, tuple[int, int]] = {}
        """The newest version handed out, and the number of results awaited."""
        self._records: int | None = None
        """How many the file holds, or None if it must be rewritten before it can be added to."""
        self._retry_at: float | None = None
        self._warn = WarnOnce(__name__)
        if self._path:
            self._load(self._path)

    def version(self, key: int) -> int | None:
        with self._lock:
            return self._in_flight[key][0] if key in self._in_flight else self._done.get(key)

    def done_keys(self) -> set[int]:
        with self._lock:
            return set(self._done)

    def hand_out(self, key: int, version: int) -> None:
        with self._lock:
            self._in_flight[key] = (version, self._in_flight.get(key, (0, 0))[1] + 1)

    def finish(self, key: int, *, written: bool = True) -> None:
        """End a hand-out. Unless its result was `written`, the file counts as new again."""
        with self._lock:
            version, awaited = self._in_flight.pop(key, (0, 0))
            if awaited > 1:
                self._in_flight[key] = (version, awaited - 1)
            elif awaited:
                self._record(key, version if written else _FORGOTTEN)

    def amend(self, key: int, version: int) -> None:
        """Change a file's version without handing it out again."""
        with self._lock:
            if key in self._in_flight:
                self._in_flight[key] = (version, self._in_flight[key][1])
            else:
                self._record(key, version)

    def forget(self, keys: Iterable[int]) -> None:
        for key in keys:
            self.amend(key, _FORGOTTEN)

    def close(self) -> None:
        with self._lock:
            if self._path and self._retry_at is not None:
                self._rewrite(self._path)
            elif self._path:
                with suppress(OSError):
                    sync_path(self._path)

    def _load(self, path: Path) -> None:
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            return
        except OSError as error:
            log.warning("cannot read %s (%s): every file counts as new", path, error.strerror)
            return
        if not content.startswith(_HEADER):
            log.warning("%s is damaged or from another version: every file counts as new", path)
            return
        count, torn = divmod(len(content) - len(_HEADER), _RECORD.size)
        latest = dict(_RECORD.iter_unpack(content[len(_HEADER) : len(content) - torn]))
        self._done = {key: version for key, version in latest.items() if version != _FORGOTTEN}
        self._records = None if torn else count

    def _record(self, key: int, version: int) -> None:
        if self._done.get(key, _FORGOTTEN) == version:
            return
        if version == _FORGOTTEN:
            del self._done[key]
        else:
            self._done[key] = version
        if not self._path:
            return
        if self._records is not None and self._records < 2 * len(self._done) + SPARE_RECORDS:
            with suppress(OSError):
                _append(self._path, _RECORD.pack(key, version))
                self._records += 1
                return
        if self._retry_at is None or time.monotonic() >= self._retry_at:
            self._rewrite(self._path)

    def _rewrite(self, path: Path) -> None:
        records = b"".join(_RECORD.pack(*record) for record in self._done.items())
        try:
            replace_file(path, _HEADER + records)
        except OSError as error:
            problem = "cannot write %s (%s): a restart would classify some files again"
            self._warn(problem, path, error.strerror)
            self._records, self._retry_at = None, time.monotonic() + RETRY_S
        else:
            self._records, self._retry_at = len(self._done), None
            self._warn.clear()


def _append(path: Path, record: bytes) -> None:
    # Never creates the file, which would then lack its header.
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb") as file:
        file.write(record)
