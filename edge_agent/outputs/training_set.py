"""Offloaded samples with the server's labels: a training set for a better local model."""

import contextlib
import fcntl
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.columns import column_places
from edge_agent.formats.escaping import csv_line, escape_formula
from edge_agent.model.images import Region
from edge_agent.model.upload import encode_upload
from edge_agent.outputs.base import Output
from edge_agent.records import Outcome, Picture, Row
from edge_agent.storage.append import LineFile
from edge_agent.storage.replace import replace_file

BLOCK_BYTES = 4096
RECOUNT_S = 60.0
MAX_NAME_BYTES = 100
LABEL_COLUMN = "server_label"
# Samples may show a home or a patient, so only the owner and the group can read them.
FILE_MODE, FOLDER_MODE = 0o640, 0o750

_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)


class TrainingSet(Output):
    """Keeps offloaded samples in a folder. At its cap it pauses until someone makes room."""

    name = "keep"
    needs_payload = True

    def __init__(
        self, folder: Path, cap_bytes: float, features: Sequence[str] | None, region: Region | None
    ) -> None:
        super().__init__()
        self._folder = folder
        self._cap_bytes = cap_bytes
        self._features = tuple(features or ())
        self._region = region
        self._used_bytes = 0
        self._recount_at_s = 0.0
        try:
            folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"cannot keep samples in {folder}: {error.strerror}") from error
        if not os.access(folder, os.W_OK):
            raise ConfigError(f"cannot write to {folder}: give --keep-dir another folder")

    def wants(self, outcome: Outcome) -> bool:
        return outcome.result.decided_by == "server"

    def write(self, outcome: Outcome) -> None:
        payload, sample_id, label = outcome.sample.payload, outcome.result.id, outcome.server_label
        assert payload is not None and label is not None
        # Another agent may share the folder, and someone may have made room.
        if time.monotonic() >= self._recount_at_s:
            self._recount()
        used_bytes = self._used_bytes
        try:
            if isinstance(payload, Row):
                self._keep_row(payload, sample_id, label)
            else:
                self._keep_picture(payload, sample_id, label)
        except OSError as error:
            self._used_bytes = min(self._used_bytes, used_bytes)
            self._skip(error.strerror or "cannot write")
        except SampleError:
            self._dropped += 1

    def _keep_picture(self, picture: Picture, sample_id: str, label: str) -> None:
        content, content_type = encode_upload(picture, self._region, None)
        suffix = content_type.removeprefix("image/").replace("jpeg", "jpg")
        name = f"{_plain(PurePosixPath(sample_id).stem)}-{_digest(content)}.{suffix}"
        path = self._folder / _class_folder(label) / name
        if path.exists():
            return
        if self._claim(_in_blocks(len(content)) + BLOCK_BYTES * (not path.parent.exists())):
            path.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            with _locked(path.parent):
                replace_file(path, content, sync=False, mode=FILE_MODE)

    def _keep_row(self, row: Row, sample_id: str, label: str) -> None:
        cells = list(row.cells)
        # As the model got them, whatever the source's decimal mark.
        places = column_places(tuple(row.columns), self._features)
        for place, value in zip(places, row.values, strict=True):
            cells[place] = value
        header = _table_line(["sample_id", *row.columns, LABEL_COLUMN])
        line = _table_line([sample_id, *cells, label])
        path = self._folder / f"rows-{_digest(header)}.csv"
        size = path.stat().st_size if path.exists() else 0
        if self._claim(_in_blocks((size or len(header)) + len(line)) - _in_blocks(size)):
            self._folder.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            path.touch(FILE_MODE)
            with _locked(path), contextlib.closing(LineFile(path, header)) as file:
                file.append(line)

    def _claim(self, size_bytes: int) -> bool:
        if self._used_bytes + size_bytes > self._cap_bytes:
            self._skip(f"it has reached its cap of {self._cap_bytes / 1e6:g} MB")
            return False
        self._used_bytes += size_bytes
        return True

    def _recount(self) -> None:
        self._used_bytes, started_s = 0, time.monotonic()
        for path in self._folder.rglob("*"):
            with contextlib.suppress(OSError):
                self._used_bytes += _in_blocks(path.lstat().st_size)
        now_s = time.monotonic()
        self._recount_at_s = now_s + max(RECOUNT_S, 100 * (now_s - started_s))

    def _skip(self, trouble: str) -> None:
        self._warn("not keeping samples in %s: %s", self._folder, trouble, cause=trouble)
        self._dropped += 1


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Agents that share the folder take turns at a file, or at a class's folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network shares have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _in_blocks(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES) * BLOCK_BYTES


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _plain(text: str) -> str:
    """One harmless file name, on a memory stick too."""
    name = re.sub(r"[^\w ,.'()-]", "_", text).encode()[:MAX_NAME_BYTES].decode(errors="ignore")
    return name.strip(" .-") or "_"


def _class_folder(label: str) -> str:
    """Labels that had to be changed still get a folder each."""
    name = _plain(label)
    return name if name == label else f"{name}-{_digest(label.encode(errors='replace'))}"


def _table_line(cells: Iterable[object]) -> bytes:
    texts = ("" if cell is None else str(cell) for cell in cells)
    row = [text if _NUMBER.fullmatch(text) else escape_formula(text) for text in texts]
    return csv_line(row, "\r\n")
