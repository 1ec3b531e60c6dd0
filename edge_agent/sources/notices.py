import errno
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path

from inotify_simple import INotify, flags

from edge_agent.sources.files import has_image_suffix, is_hidden
from edge_agent.system.logs import WarnOnce

_AT_LIMIT = "new files will be noticed late: raise the limit fs.inotify.%s"
_FINISHED = flags.CLOSE_WRITE | flags.MOVED_TO
_GONE = flags.DELETE | flags.MOVED_FROM
_EVENTS = _FINISHED | _GONE | flags.CREATE | flags.MODIFY | flags.ATTRIB | flags.ONLYDIR


class Notice(Enum):
    """What the kernel says has happened to a path."""

    WRITING = auto()
    WRITTEN = auto()
    GONE = auto()
    FOLDER = auto()
    """Anything in this folder may be new."""


class Notices:
    """The kernel's notices of change in a tree of folders. They are hints: any may be missing."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[int, str] = {}
        self._warn = WarnOnce(__name__)
        self._inotify: INotify | None = None
        try:
            self._inotify = INotify()
        except OSError:
            self._warn(_AT_LIMIT, "max_user_instances")

    def follow(self, folder: str) -> None:
        if self._inotify:
            try:
                self._folders[self._inotify.add_watch(self._root / folder, _EVENTS)] = folder
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._warn(_AT_LIMIT, "max_user_watches")

    def read(self, timeout_s: float) -> Iterator[tuple[Notice, str]]:
        """What has happened to images and folders, by their paths relative to the root."""
        if not self._inotify:
            time.sleep(timeout_s)
            return
        for watch, mask, _, name in self._inotify.read(timeout=round(timeout_s * 1000)):
            folder = self._folders.get(watch)
            if mask & flags.Q_OVERFLOW:
                yield Notice.FOLDER, ""
            elif mask & flags.IGNORED:
                self._folders.pop(watch, None)
            elif folder is None or not name or is_hidden(name):
                continue
            elif mask & flags.ISDIR:
                if mask & flags.MOVED_FROM:
                    self._unfollow(self._inotify, f"{folder}{name}/")
                elif mask & (flags.CREATE | flags.MOVED_TO):
                    yield Notice.FOLDER, f"{folder}{name}/"
            elif has_image_suffix(name):
                written = Notice.WRITTEN if mask & _FINISHED else Notice.WRITING
                yield Notice.GONE if mask & _GONE else written, folder + name

    def close(self) -> None:
        if self._inotify:
            self._inotify.close()

    def _unfollow(self, inotify: INotify, moved: str) -> None:
        for watch in [watch for watch, name in self._folders.items() if name.startswith(moved)]:
            del self._folders[watch]
            with suppress(OSError):
                inotify.rm_watch(watch)
