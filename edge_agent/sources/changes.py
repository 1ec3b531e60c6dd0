"""The kernel's notices of change in a tree of folders. They are hints: any may be missing."""

import errno
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from inotify_simple import INotify, flags

from edge_agent.sources.files import has_image_suffix, is_hidden

log = logging.getLogger(__name__)

_FINISHED = flags.CLOSE_WRITE | flags.MOVED_TO
_GONE = flags.DELETE | flags.MOVED_FROM
_EVENTS = _FINISHED | _GONE | flags.CREATE | flags.MODIFY | flags.ATTRIB | flags.ONLYDIR


class Change(Enum):
    WRITING = auto()
    WRITTEN = auto()
    GONE = auto()
    FOLDER = auto()
    """Anything in this folder may be new."""


class Changes:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._warned = False
        self._inotify: INotify | None = None
        if sys.platform == "linux":
            try:
                self._inotify = INotify()
            except OSError:
                self._warn("max_user_instances")

    def follow(self, folder: str) -> None:
        if self._inotify:
            try:
                self._folders[self._inotify.add_watch(self._root / folder, _EVENTS)] = folder
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._warn("max_user_watches")

    def read(self, timeout_s: float) -> Iterator[tuple[Change, str]]:
        """What has happened to images and folders, by their paths relative to the root."""
        if not self._inotify:
            time.sleep(timeout_s)
            return
        for watch, mask, _, name in self._inotify.read(timeout=round(timeout_s * 1000)):
            folder = self._folders.get(watch)
            if mask & flags.Q_OVERFLOW:
                yield Change.FOLDER, ""
            elif mask & flags.IGNORED:
                self._folders.pop(watch, None)
            elif folder is None or not name or is_hidden(name):
                continue
            elif mask & flags.ISDIR:
                if mask & flags.MOVED_FROM:
                    self._unfollow(self._inotify, f"{folder}{name}/")
                elif mask & (flags.CREATE | flags.MOVED_TO):
                    yield Change.FOLDER, f"{folder}{name}/"
            elif has_image_suffix(name):
                written = Change.WRITTEN if mask & _FINISHED else Change.WRITING
                yield Change.GONE if mask & _GONE else written, folder + name

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    def _unfollow(self, inotify: INotify, moved: str) -> None:
        for watch in [watch for watch, name in self._folders.items() if name.startswith(moved)]:
            del self._folders[watch]
            with suppress(OSError):
                inotify.rm_watch(watch)

    def _warn(self, limit: str) -> None:
        if not self._warned:
            log.warning("new files will be noticed late: raise the limit fs.inotify.%s", limit)
        self._warned = True
