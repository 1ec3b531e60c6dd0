"""Caps on offloads or bytes that hold over every stretch of an hour, a day or 31 days."""

import itertools
import logging
import math
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from edge_agent.errors import ConfigError
from edge_agent.link.clock import ClockState, SteadyClock
from edge_agent.status.document import CapStatus
from edge_agent.storage.store import DamagedError, Store

log = logging.getLogger(__name__)

PERIODS_S = {"hour": 3600, "day": 86_400, "month": 31 * 86_400}
SLOTS = 120
# Spending is stored before it happens, in blocks of this share of the cap. A crash wastes a block.
LEASE_SHARE = 0.02
MAX_SAVED_UP_S = 7 * PERIODS_S["day"]
"""Unspent allowance carries over for this long, so that a weekly job gets its share."""
BURST_SAMPLES = 20
"""An endless source may spend what it has to spare within about this many samples: one visit."""

_BYTE_UNITS = {"b": 1, "byte": 1, "bytes": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_BYTE_UNITS |= {"kib": 2**10, "mib": 2**20, "gib": 2**30}
_CAP = re.compile(r"(\d{1,15}(?:\.\d+)?)\s*([a-z]*?)\s*(?:/|per\s|an?\s)\s*(hour|day|month)")


@dataclass(frozen=True)
class Cap:
    """The most that may be spent in any stretch of one period."""

    amount: int
    unit: str
    """`offloads` or `bytes`."""
    period: str

    @property
    def key(self) -> str:
        return f"{self.unit}/{self.period}"


def parse_cap(text: str) -> Cap:
    if match := _CAP.fullmatch(text.strip().lower()):
        number, unit, period = match.groups()
        if unit in _BYTE_UNITS:
            return Cap(int(float(number) * _BYTE_UNITS[unit]), "bytes", period)
        if unit in ("", "offload", "offloads") and number.isdigit():
            return Cap(int(number), "offloads", period)
    raise ConfigError(
        f"budget cannot be {text}: give offloads or bytes per hour, day or month, "
        "such as 500/day or 200MB/month"
    )


class _Usage(msgspec.Struct):
    """One cap's recent history, by time slot."""

    spent: dict[int, int] = {}
    samples: dict[int, int] = {}
    since_s: float = 0.0
    lease: int = 0


class _Saved(msgspec.Struct):
    clock: ClockState
    usage: dict[str, _Usage]


class _Meter:
    def __init__(self, cap: Cap, usage: _Usage, outlives_run: bool) -> None:
        self.cap, self.usage = cap, usage
        self.per_s = cap.amount / PERIODS_S[cap.period]
        self.burst = min(self.per_s * PERIODS_S["day"], cap.amount)
        self.is_rationed = outlives_run and cap.period == "month"
        """Later runs have a claim on the cap, so this one may spend only what has accrued."""
        self.slot_s = PERIODS_S[cap.period] / SLOTS
        self.slot = -1
        self.used = 0

    def advance(self, now_s: float) -> None:
        slot = int(now_s // self.slot_s)
        if slot != self.slot:
            self.slot = slot
            # The oldest slot counts whole until all of it has left the window.
            self.usage.spent = {s: n for s, n in self.usage.spent.items() if s >= slot - SLOTS}
            self.usage.samples = {s: n for s, n in self.usage.samples.items() if s >= slot - SLOTS}
            self.used = sum(self.usage.spent.values())

    def add(self, amount: int) -> None:
        # A refund in the next slot is forgone: a negative slot would outlive the charge.
        amount = max(amount, -self.usage.spent.get(self.slot, 0))
        self.usage.spent[self.slot] = self.usage.spent.get(self.slot, 0) + amount
        self.usage.lease -= amount
        self.used += amount

    def allowance(self, now_s: float) -> float:
        """What can be spent now. A month's cap starts with a day's share, and accrues evenly."""
        left = self.cap.amount - self.used
        if self.cap.period != "month":
            return left
        accrued, since_s = self.burst, self.usage.since_s
        for slot, amount in (*sorted(self.usage.spent.items()), (self.slot, 0)):
            until_s = min((slot + 1) * self.slot_s, now_s)
            accrued = min(accrued + self.per_s * (until_s - since_s), self.per_s * MAX_SAVED_UP_S)
            accrued, since_s = accrued - amount, until_s
        return min(accrued, left)

    def spare(self, now_s: float) -> float:
        """The allowance beyond half a burst, which is held back for the most valuable samples."""
        return max(self.allowance(now_s) - self.burst / 2, 0)

    def allows(self, amount: int, now_s: float) -> bool:
        # With no offloads left, even the server's description would be wasted.
        fits = self.used + max(amount, 1) <= self.cap.amount
        # The allowance may be overdrawn once, or a small one would never cover an offload.
        return fits and not (self.is_rationed and self.allowance(now_s) <= 0)

    def observed_s(self, now_s: float) -> float:
        return min(max(now_s - self.usage.since_s, 1e-3), PERIODS_S[self.cap.period])

    def status(self, now_s: float, offload_amount: int) -> CapStatus:
        cap, used = self.cap, self.used
        projected = round(used * PERIODS_S[cap.period] / self.observed_s(now_s))
        wait_s = -self.allowance(now_s) / self.per_s if self.is_rationed and cap.amount else 0.0
        excess = used + max(offload_amount, 1) - cap.amount
        for slot, amount in sorted(self.usage.spent.items()):
            if excess > 0:
                wait_s = max(wait_s, (slot + SLOTS + 1) * self.slot_s - now_s)
            excess -= amount
        left, resumes_in_s = max(cap.amount - used, 0), math.ceil(max(wait_s, 0))
        return CapStatus(cap.unit, cap.period, cap.amount, used, left, projected, resumes_in_s)

    def affordable_per_sample(self, now_s: float, samples_left: float) -> float:
        """The most that each sample may spend without running dry before old spending expires."""
        samples_per_s = sum(self.usage.samples.values()) / self.observed_s(now_s)
        available, lowest = self.cap.amount - self.used, math.inf
        for slot, amount in itertools.chain(sorted(self.usage.spent.items()), [(self.slot, 0)]):
            expires_in_s = (slot + SLOTS + 1) * self.slot_s - now_s
            expected = min(samples_per_s * expires_in_s or math.inf, samples_left)
            if expected < math.inf:
                lowest = min(lowest, max(available, 0) / max(expected, 1))
            available += amount
        if samples_left == math.inf:
            # What matters to a camera comes in bursts, which an even pace would miss.
            return lowest + self.spare(now_s) / BURST_SAMPLES
        if self.is_rationed:
            return min(lowest, max(self.allowance(now_s), 0) / max(samples_left, 1))
        return lowest


class Budget:
    """Grants offloads and bytes within the caps. With none it only counts. Thread-safe.

    Only claims and `save` ever wait for the disk.
    """

    def __init__(self, caps: Sequence[Cap], store: Store | None = None) -> None:
        self.has_caps = bool(caps)
        self.caps_bytes = any(cap.unit == "bytes" for cap in caps)
        self._store = store if caps else None
        self._lock = threading.Lock()
        self._claiming = threading.Lock()
        """It is held through a write to the disk, which `_lock` never is."""
        self._clock = SteadyClock()
        self._usage: dict[str, _Usage] = {}
        lost = not self._load()
        now_s = self._clock.now_s()
        tightest = {cap.key: cap for cap in sorted(caps, key=lambda cap: -cap.amount)}
        self._meters = [
            _Meter(cap, self._usage.setdefault(key, _Usage(since_s=now_s)), store is not None)
            for key, cap in tightest.items()
        ]
        for meter in self._advanced():
            meter.add(meter.cap.amount if lost else max(meter.usage.lease, 0))
            meter.usage.lease = 0
        self.offloads_sent = 0
        self.bytes_sent = 0
        self._latest_offload_bytes = 0
        """What the latest offload had to set aside, which tells whether the next would fit."""

    def claim(self, offloads: int, size_bytes: int) -> bool:
        """Spend this much if every cap allows it."""
        with self._claiming:
            with self._lock:
                wants = self._amounts(offloads, size_bytes)
                self._latest_offload_bytes = size_bytes if offloads else self._latest_offload_bytes
            if not self._grant(wants):
                return False
            self.correct(offloads, size_bytes)
            return True

    def claim_for_output(self, size_bytes: int, urgent: bool) -> bool:
        """Spend bytes on an output. What is not urgent gets only what offloads can spare."""
        with self._claiming:
            with self._lock:
                wants = [(m, size_bytes) for m in self._advanced() if m.cap.unit == "bytes"]
                if not urgent and any(m.spare(self._clock.now_s()) < n for m, n in wants):
                    return False
            if not self._grant(wants):
                return False
            with self._lock:
                for meter, amount in wants:
                    meter.add(amount)
            return True

    def correct(self, offloads: int, size_bytes: int) -> None:
        """Add the difference between what an exchange used and what it claimed."""
        with self._lock:
            self.offloads_sent += offloads
            self.bytes_sent += size_bytes
            for meter, amount in self._amounts(offloads, size_bytes):
                meter.add(amount)

    def pace(self, new_samples: int, samples_left: int | None) -> float | None:
        """Count samples, and return the share of coming ones that can be offloaded, if known."""
        with self._lock:
            share, now_s = math.inf, self._clock.now_s()
            offload_bytes = self.bytes_sent / self.offloads_sent if self.offloads_sent else 0
            for meter, each in self._amounts(1, round(offload_bytes)):
                samples = meter.usage.samples
                samples[meter.slot] = samples.get(meter.slot, 0) + new_samples
                if each:
                    left = math.inf if samples_left is None else samples_left
                    share = min(share, meter.affordable_per_sample(now_s, left) / each)
            return share if share < 1 else None

    def has_spare(self) -> bool:
        """Whether every cap has more left than it holds back for the most valuable samples."""
        with self._lock:
            return all(meter.spare(self._clock.now_s()) > 0 for meter in self._advanced())

    def status(self) -> list[CapStatus]:
        with self._lock:
            usual = self._amounts(1, self._latest_offload_bytes)
            return [meter.status(self._clock.now_s(), amount) for meter, amount in usual]

    def save(self, *, final: bool) -> None:
        """Store the time that has passed. A final save also hands back what was leased."""
        with self._claiming:
            if final:
                for meter in self._meters:
                    meter.usage.lease = 0
            self._write()

    def _advanced(self) -> list[_Meter]:
        for meter in self._meters:
            meter.advance(self._clock.now_s())
        return self._meters

    def _amounts(self, offloads: int, size_bytes: int) -> list[tuple[_Meter, int]]:
        return [(m, size_bytes if m.cap.unit == "bytes" else offloads) for m in self._advanced()]

    def _grant(self, wants: list[tuple[_Meter, int]]) -> bool:
        with self._lock:
            if not all(meter.allows(amount, self._clock.now_s()) for meter, amount in wants):
                return False
        return not self._store or self._lease(wants)

    def _lease(self, wants: list[tuple[_Meter, int]]) -> bool:
        if all(amount <= meter.usage.lease for meter, amount in wants):
            return True
        for meter, amount in wants:
            meter.usage.lease = max(amount, int(LEASE_SHARE * meter.cap.amount))
        # Twice, so that the copy which stands in for a damaged file holds the lease too.
        if self._write() and self._write():
            return True
        for meter, _ in wants:
            meter.usage.lease = 0
        return False

    def _write(self) -> bool:
        with self._lock:
            saved = msgspec.to_builtins(_Saved(self._clock.state(), self._usage), str_keys=True)
        return self._store is not None and self._store.write(saved)

    def _load(self) -> bool:
        """Return False if spending was stored but cannot be read."""
        try:
            content = self._store.read() if self._store else None
        except DamagedError as error:
            log.warning("%s, so the budget counts as spent: delete them to reset it", error)
            return False
        if content is not None:
            saved = msgspec.convert(content, _Saved, str_keys=True)
            self._clock.resume(saved.clock)
            self._usage = saved.usage
        return True
