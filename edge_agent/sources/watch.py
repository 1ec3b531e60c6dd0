"""A folder that is followed for ever: each image once, and only when it is whole.

The kernel's notices make it prompt. A slow, endless sweep makes it complete, since notices are
missing on network shares, past the kernel's limits, and after the folder itself is replaced.
"""

import os
import stat
import time
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from edge_agent.errors import SampleError
from edge_agent.formats.escaping import name_as_id
from edge_agent.model.images import boxes_are_whole, open_picture
from edge_agent.records import Sample
from edge_agent.sources.base import TICK_S, Idle, Source
from edge_agent.sources.files import (
    MAX_IMAGE_BYTES,
    is_clip,
    is_folder,
    is_second_name,
    read_image,
    walk_images,
)
from edge_agent.sources.journal import Journal, key_of
from edge_agent.sources.mjpeg import JPEG_START, JpegSplitter
from edge_agent.sources.notices import Notice, Notices
from edge_agent.system.logs import WarnOnce

QUIET_S = 1.0
"""A file that nobody has closed is looked at after this long without a write."""
PATIENCE_S = 10.0
"""An incomplete file gets its error after this long without a write."""
OPEN_PATIENCE_S = 120.0
"""It gets this long instead if its writer still has it open, as in a stalled upload."""
MAX_RETRY_PAUSE_S = 60.0
SWEEP_PAUSE_S = 2.0
SWEEP_CPU_SHARE = 0.003
SWEEP_STEP = 100
MAX_REMEMBERED_ABSENT = 200_000


class _Wait(NamedTuple):
    until: float
    still_open: bool
    stamp: int | None = None
    """The file's stamp when it was found incomplete."""


class WatchedFolder(Source):
    """Hands out each new version of a file, and again if its result could not be written.

    A version joins the file's stamp (size, time and mode) and a checksum of its picture.
    The stamp spares reading old files. The checksum keeps a file that was only touched, or had
    something appended after its picture, from counting as new.
    """

    def __init__(self, root: Path, state_dir: Path | None, idle: Idle) -> None:
        self._root = root
        self._idle = idle
        self._journal = Journal(state_dir)
        self._notices = Notices(root)
        # Each of these holds a name at most once, so the folder's own size bounds them.
        self._ready: OrderedDict[str, _Wait | None] = OrderedDict()
        self._waiting: dict[str, _Wait] = {}
        self._urgent_walks: OrderedDict[str, Iterator[str]] = OrderedDict({"": self._walk("")})
        self._sweep: Iterator[str] | None = None
        self._sweep_at = time.monotonic() + SWEEP_PAUSE_S
        self._absent: set[int] = set()
        self._clips: set[str] = set()
        """Those seen since the sweep began."""
        self._warn = WarnOnce(__name__)
        self._handed_out: dict[str, str] = {}
        """The name of each file whose result is awaited, by its id."""
        self._unwritten: OrderedDict[str, None] = OrderedDict()
        self._retry_at = self._retry_pause_s = 0.0

    def __iter__(self) -> Iterator[Sample]:
        tick_at = 0.0
        while True:
            busy = self._ready or self._urgent_walks
            if not busy:
                self._idle()
            for notice, name in self._notices.read(0 if busy else TICK_S):
                self._note(notice, name)
            now = time.monotonic()
            if now >= tick_at:
                tick_at = now + TICK_S / 2
                if busy:
                    self._idle()
                for name in [name for name, wait in self._waiting.items() if wait.until <= now]:
                    self._ready[name] = self._waiting.pop(name)
            if self._unwritten and not self._handed_out and now >= self._retry_at:
                # A try may cost an offload, so one file probes until the output works again.
                self._retry_pause_s = min(max(2 * self._retry_pause_s, QUIET_S), MAX_RETRY_PAUSE_S)
                self._retry_at = now + self._retry_pause_s
                self._ready[self._unwritten.popitem(last=False)[0]] = None
            if self._ready:
                if sample := self._examine(*self._ready.popitem(last=False)):
                    yield sample
            elif self._urgent_walks:
                folder, walk = next(iter(self._urgent_walks.items()))
                if not self._advance(walk):
                    del self._urgent_walks[folder]
            elif now >= self._sweep_at:
                self._advance_sweep()

    def done(self, sample_id: str, *, written: bool = True) -> None:
        name = self._handed_out.pop(sample_id, None)
        if written:
            self._retry_at = self._retry_pause_s = 0.0
        elif name:
            self._unwritten[name] = None
        self._journal.finish(key_of(sample_id), written=written)

    def close(self) -> None:
        self._notices.close()
        self._journal.close()

    def _note(self, notice: Notice, name: str) -> None:
        if notice is Notice.FOLDER:
            self._urgent_walks[name] = self._walk(name)
            return
        self._waiting.pop(name, None)
        if notice is Notice.WRITTEN:
            self._ready[name] = None
            return
        self._ready.pop(name, None)
        if notice is Notice.WRITING:
            self._waiting[name] = _Wait(time.monotonic() + QUIET_S, still_open=True)
        else:
            self._journal.forget([key_of(name_as_id(name))])

    def _examine(self, name: str, wait: _Wait | None) -> Sample | None:
        path, sample_id = self._root / name, name_as_id(name)
        stamp = _stamp(path)
        if stamp is None or is_second_name(path, [self._root]):
            return None
        try:
            content, time_s = read_image(path)
            sample = Sample(sample_id, content, captured_at_s=time_s)
            picture = _whole_picture(content)
        except SampleError as error:
            content, sample, picture = b"", Sample(sample_id, error=str(error)), None
        if picture is None and (wait is None or wait.stamp != stamp):
            still_open = wait is not None and wait.still_open
            patience_s = OPEN_PATIENCE_S if still_open else PATIENCE_S
            self._waiting[name] = _Wait(time.monotonic() + patience_s, still_open, stamp)
            return None

        key, checksum = key_of(sample_id), zlib.crc32(picture or content)
        self._absent.discard(key)
        known, version = self._journal.version(key), stamp << 32 | checksum
        if known and known & 0xFFFF_FFFF == checksum:
            self._journal.amend(key, version)
            return None
        self._journal.hand_out(key, version)
        self._handed_out[sample_id] = name
        return sample

    def _walk(self, folder: str) -> Iterator[str]:
        return walk_images(self._root, self._note_unreadable, folder)

    def _advance(self, walk: Iterator[str]) -> bool:
        """Queue what is new among the next few files. Returns whether more may follow."""
        count = 0
        for name in islice(walk, SWEEP_STEP):
            count += 1
            if is_folder(name):
                self._notices.follow(name)
                continue
            if is_clip(name):
                self._clips.add(name)
                self.skipped_clips = max(self.skipped_clips, len(self._clips))
                self._warn("--watch skips video clips, such as %s", name_as_id(name), cause="clips")
                continue
            key = key_of(name_as_id(name))
            self._absent.discard(key)
            if name not in self._waiting and name not in self._unwritten:
                known = self._journal.version(key)
                if not known or known >> 32 != _stamp(f"{self._root}/{name}"):
                    self._ready[name] = None
        return count == SWEEP_STEP

    def _advance_sweep(self) -> None:
        cpu_before_s = time.thread_time()
        if self._sweep is None:
            self._sweep, self._absent = self._walk(""), self._journal.done_keys()
            self._clips.clear()
        pause_s = 0.0
        if not self._advance(self._sweep):
            self._sweep, pause_s = None, SWEEP_PAUSE_S
            self._forget_absent()
        elif self._ready:
            # The notices are missing files, so the rest of this sweep should not dawdle.
            self._urgent_walks[""] = self._sweep
        pause_s = max(pause_s, (time.thread_time() - cpu_before_s) / SWEEP_CPU_SHARE)
        self._sweep_at = time.monotonic() + pause_s

    def _forget_absent(self) -> None:
        """A drive that is unplugged looks like deleted files, so they are not forgotten lightly."""
        if len(self._absent) > MAX_REMEMBERED_ABSENT:
            self._journal.forget(self._absent)
        self._absent = set()

    def _note_unreadable(self, folder: Path, error: OSError) -> None:
        if folder == self._root or isinstance(error, PermissionError):
            self._warn("cannot read the folder %s (%s): still trying", folder, error.strerror)


def _stamp(path: Path | str) -> int | None:
    """Notices when the file does, and is never 0. None if there is no such file."""
    try:
        status = os.stat(path)  # noqa: PTH116 - sweeps are twice as fast without Path objects.
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return zlib.crc32(b"%d %d %d" % (status.st_size, status.st_mtime_ns, status.st_mode)) or 1


def _whole_picture(content: bytes) -> bytes | None:
    """The picture, without what may follow it in the file, or None if some of it is missing."""
    if content.startswith(JPEG_START):
        return next(iter(JpegSplitter(MAX_IMAGE_BYTES).feed(content)), None)
    if content.startswith(b"\x89PNG"):
        return content if b"\0\0\0\0IEND\xaeB`\x82" in content else None
    if content[4:8] == b"ftyp":
        return content if boxes_are_whole(content) else None
    with suppress(SampleError):
        return open_picture(content).tobytes()
    return None
