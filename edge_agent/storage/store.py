"""A small document on disk that survives power cuts, torn writes and a full disk."""

import json
import logging
import zlib
from pathlib import Path
from typing import Any

from edge_agent.errors import ConfigError
from edge_agent.storage.replace import replace_file
from edge_agent.system.logs import WarnOnce

log = logging.getLogger(__name__)

FORMAT = 1
MAX_BYTES = 16_000_000


class DamagedError(Exception):
    """The document was saved, but no copy of it can be read."""


class Store:
    """Keeps the latest copy and the one before it, each with a checksum."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._previous = path.with_suffix(".previous.json")
        self._latest_is_damaged = False
        self._warn = WarnOnce(__name__)

    def read(self) -> dict[str, Any] | None:
        """The last good copy, or None if nothing was ever saved."""
        found = False
        for path in (self.path, self._previous):
            try:
                content = _read_copy(path)
            except FileNotFoundError:
                continue
            except PermissionError as error:
                raise ConfigError(f"cannot read {path}: run as the user who owns it") from error
            except (OSError, DamagedError):
                found = True
                self._latest_is_damaged |= path == self.path
                continue
            if found:
                log.warning("%s is damaged: using the copy saved before it", self.path)
            return content
        if found:
            raise DamagedError(f"{self.path} and its previous copy are damaged")
        return None

    def write(self, content: dict[str, Any]) -> bool:
        """Return whether it reached the disk. A run of failures is reported once."""
        text = _serialize(content)
        document = b'{"format":%d,"crc32":%d,"content":%b}\n' % (FORMAT, zlib.crc32(text), text)
        previous = None if self._latest_is_damaged else self._previous
        try:
            replace_file(self.path, document, keep_old_as=previous)
        except OSError as error:
            self._warn("cannot save %s (%s): carrying on", self.path, error.strerror)
            return False
        self._warn.clear()
        self._latest_is_damaged = False
        return True

    def move_to(self, folder: Path, companion: str) -> None:
        """Move both copies, and first the file of this name that belongs with them."""
        folder.mkdir(parents=True, exist_ok=True)
        for path in (self.path.with_name(companion), self._previous, self.path):
            if path.exists():
                path.replace(folder / path.name)


def _read_copy(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        # A power cut can leave NUL bytes after a whole document.
        raw = file.read(MAX_BYTES).rstrip(b"\0")
    try:
        document = json.loads(raw)
        version, content = document["format"], document["content"]
        intact = document["crc32"] == zlib.crc32(_serialize(content))
        if not (intact and isinstance(content, dict) and isinstance(version, int)):
            raise DamagedError
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DamagedError from error
    if version > FORMAT:
        raise ConfigError(
            f"{path} has format {version}, from a newer edge-agent: upgrade, or use another folder"
        )
    return content


def _serialize(content: object) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()
