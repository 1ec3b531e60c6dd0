"""A bounded SQLite file that outlasts a kill, a full disk and damage."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from edge_agent.system.logs import WarnOnce

FORMAT = 1
BUSY_WAIT_S = 2.0
LOG_SHARE, MAX_LOG_BYTES = 0.05, 4_000_000
"""The write-ahead log is folded into the file when it reaches this size."""
LOG_INDEX_BYTES = 65_536
_MISREAD = (msgspec.DecodeError, TypeError, UnicodeError)
"""SQLite has no checksums, so damage can show as a value of the wrong kind."""
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class DatabaseError(Exception):
    """Nothing was read or written. The message names the file and the cause."""


class Database:
    """Opens the file when it is needed, and again after a failure. Any thread may use it.

    Only its owner, who gives `max_bytes`, creates the file or replaces a damaged one. `prepare` is
    called at each opening by the owner, with the damaged file if there was one. Without a path, the
    database is in memory.
    """

    def __init__(
        self,
        path: Path | None,
        schema: str,
        max_bytes: float | None,
        prepare: Callable[[sqlite3.Connection, Path | None], None],
    ) -> None:
        self._path, self._schema, self._prepare = path, schema, prepare
        self._is_owner = max_bytes is not None
        self._log_bytes = int(min(LOG_SHARE * (max_bytes or MAX_LOG_BYTES), MAX_LOG_BYTES))
        self.max_file_bytes = (max_bytes or 0) - 2 * self._log_bytes - LOG_INDEX_BYTES
        self._connection: sqlite3.Connection | None = None
        self._damaged: Path | None = None
        self._lock = threading.RLock()
        self._warn = WarnOnce(__name__)
        self.problem: str | None = None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Raises DatabaseError."""
        with self._lock:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except (sqlite3.Error, OSError, *_MISREAD) as error:
                raise self._recover(error) from error

    @contextmanager
    def writing(self, *, durable: bool) -> Iterator[sqlite3.Connection]:
        """One transaction. It survives a kill, and if `durable` a power cut too."""
        with self.reading() as connection:
            connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield connection
            self.problem = None
            self._warn.clear()

    def is_over_size(self, connection: sqlite3.Connection) -> bool:
        query = "SELECT (page_count - freelist_count) * page_size FROM "
        query += "pragma_page_count, pragma_freelist_count, pragma_page_size"
        return bool(connection.execute(query).fetchone()[0] > self.max_file_bytes)

    def close(self) -> None:
        with self._lock:
            if connection := self._connection:
                self._connection = None
                if self._is_owner:
                    # Without a log beside it, the file opens for those who may only read it.
                    with suppress(sqlite3.Error):
                        connection.execute("PRAGMA busy_timeout = 0")
                        connection.execute("PRAGMA journal_mode = DELETE")
                connection.close()

    def _open(self) -> sqlite3.Connection:
        if self._path and self._is_owner and not self._path.exists():
            os.close(os.open(self._path, os.O_CREAT, 0o640))  # The log takes the same mode.
        address = f"{self._path.absolute().as_uri()}?mode=rw" if self._path else ":memory:"
        self._connection = connection = sqlite3.connect(
            address, BUSY_WAIT_S, isolation_level=None, check_same_thread=False, uri=True
        )
        found = connection.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise sqlite3.OperationalError("a newer release wrote it")
        if self._is_owner:
            if not found:
                connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                connection.executescript(
                    f"BEGIN; {self._schema}; PRAGMA user_version = {FORMAT}; COMMIT"
                )
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA wal_autocheckpoint = {self._log_bytes // 4096 + 1}")
            connection.execute(f"PRAGMA journal_size_limit = {self._log_bytes}")
            connection.execute("PRAGMA cache_size = -512")
            self._prepare(connection, self._damaged)
            if self._damaged:
                self._damaged = self.problem = None
        return connection

    def _recover(self, error: Exception) -> DatabaseError:
        problem = f"cannot use {self._path}: {getattr(error, 'strerror', None) or error}"
        if self._connection:
            self._connection.close()
            self._connection = None
        if not (self._is_owner and self._path):
            return DatabaseError(problem)
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        is_misread = isinstance(error, _MISREAD) or code == sqlite3.SQLITE_ERROR
        if is_misread or code in _DAMAGE:
            self._damaged = self._path.with_suffix(".damaged")
            problem = f"{self._path} is damaged, and is set aside as {self._damaged.name}"
            for ending in ("", "-wal", "-shm", "-journal"):
                with suppress(OSError):
                    Path(f"{self._damaged}{ending}").unlink(missing_ok=True)
                    Path(f"{self._path}{ending}").rename(f"{self._damaged}{ending}")
        self.problem = problem
        self._warn("%s: classification goes on", problem, cause=problem)
        return DatabaseError(problem)
