"""Time for budgets: it carries on across restarts, and no step of the wall clock moves it."""

import time
from pathlib import Path

import msgspec

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# systemd-timesyncd, which Raspberry Pi OS runs, creates this once the wall clock is right.
SYNCHRONIZED = Path("/run/systemd/timesync/synchronized")


class ClockState(msgspec.Struct, frozen=True):
    """What a `SteadyClock` needs to carry on after a restart."""

    now_s: float
    boot_id: str
    uptime_s: float
    wall_offset_s: float | None
    """The wall clock less this one, when the wall clock was last known to be right."""
    may_be_behind: bool


class SteadyClock:
    """A clock that is never fast. It counts time switched off once the wall clock is right."""

    def __init__(self) -> None:
        self._boot_id = BOOT_ID.read_text().strip() if BOOT_ID.exists() else ""
        self._offset_s = -time.monotonic()
        self._wall_offset_s: float | None = None
        self._may_be_behind = False

    def now_s(self) -> float:
        if self._may_be_behind and self._wall_offset_s is not None and SYNCHRONIZED.exists():
            self._may_be_behind = False
            self._offset_s += max(0.0, time.time() - self._wall_offset_s - self.now_s())
        return time.monotonic() + self._offset_s

    def state(self) -> ClockState:
        now_s = self.now_s()
        if SYNCHRONIZED.exists():
            self._wall_offset_s = time.time() - now_s
        uptime_s = time.monotonic()
        return ClockState(now_s, self._boot_id, uptime_s, self._wall_offset_s, self._may_be_behind)

    def resume(self, saved: ClockState) -> None:
        rebooted = saved.boot_id != self._boot_id
        self._offset_s = saved.now_s - (0.0 if rebooted else min(saved.uptime_s, time.monotonic()))
        self._wall_offset_s = saved.wall_offset_s
        self._may_be_behind = rebooted or saved.may_be_behind
