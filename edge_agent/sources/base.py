"""What every source offers the agent."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TypeAlias

from edge_agent.records import Sample

TICK_S = 0.25
"""The longest that a source waits without calling `idle`."""

SILENT_S = 10.0
"""A camera is in trouble once a picture is this late."""

Idle: TypeAlias = Callable[[], None]


class Source(AbstractContextManager["Source"]):
    """Samples, to be iterated once and by one thread."""

    live = False
    """Whether frames are lost while the reader is busy, so that it should never wait."""
    length: int | None = None
    """The number of samples to expect, if known. An estimate for tables and videos."""
    dropped = 0
    """Frames of a live source that were due, but came while the agent was busy."""
    skipped_clips = 0
    """Video clips in a folder that were passed over."""

    @abstractmethod
    def __iter__(self) -> Iterator[Sample]: ...

    def trouble(self) -> str | None:
        """Why no samples have come for a while, if they should have. From any thread."""
        return None

    def done(self, sample_id: str, *, written: bool = True) -> None:
        """Hear whether a picture's result was safely written. From any thread, in any order."""

    def close(self) -> None:
        """Release files, threads and processes."""

    def __exit__(self, *_: object) -> None:
        self.close()


class FrameRate:
    """A limit on frames a second, on whichever clock the caller keeps."""

    def __init__(self, fps: float | None) -> None:
        self._period_s = 1 / fps if fps else 0.0
        self._due_s, self._made_s = -math.inf, time.monotonic()

    def wait_s(self, now_s: float) -> float:
        wait_s = self._due_s - now_s
        # Timestamps are rounded to milliseconds, and start again where recordings were joined.
        return wait_s if 0.001 < wait_s < 2 * self._period_s else 0.0

    def late_s(self, now_s: float) -> float:
        """How overdue the next frame is, by the steady clock."""
        return now_s - max(self._due_s, self._made_s)

    def missed(self, passed_over: int, now_s: float) -> int:
        """How many of the frames passed over since the last were due. Ask before `take`."""
        periods_late = self.late_s(now_s) / self._period_s if self._period_s else math.inf
        return int(max(min(passed_over, periods_late), 0))

    def take(self, now_s: float) -> bool:
        """Whether a frame is due. Lateness of under a period is made up, so the rate is exact."""
        if self.wait_s(now_s):
            return False
        on_schedule = abs(now_s - self._due_s) < self._period_s
        self._due_s = (self._due_s if on_schedule else now_s) + self._period_s
        return True
