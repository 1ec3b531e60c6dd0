"""A budget for a trace, which has no clock: each period is a number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import floor, inf

from edge_agent.link.budget import PERIODS_S, Cap
from edge_agent.link.pricing import USUAL_OFFLOAD_BYTES


@dataclass
class _Period:
    offloads: float
    rows: float
    end: float = 0
    left: int = 0


class Allowance:
    """The offloads that one run over `rows` may make. Each cap is renewed as its period ends.

    A last, unfinished period gets its share of the cap, so a day's trace cannot spend a month's.
    """

    def __init__(self, caps: Sequence[Cap], rows_per_s: float, rows: int) -> None:
        self._rows = rows
        self._periods = [
            _Period(
                cap.amount / (USUAL_OFFLOAD_BYTES if cap.unit == "bytes" else 1),
                PERIODS_S[cap.period] * rows_per_s,
            )
            for cap in caps
        ]

    @property
    def total(self) -> float:
        return min(self._offloads_in(period, self._rows) for period in self._periods)

    def share_from(self, row: int) -> float:
        """The share of coming rows that can be offloaded. Call it for each row in turn."""
        share = inf
        for period in self._periods:
            while row >= period.end:
                start, period.end = period.end, min(period.end + period.rows, self._rows)
                period.left = self._offloads_in(period, period.end - start)
            share = min(share, period.left / (period.end - row))
        return share

    def spend(self) -> None:
        for period in self._periods:
            period.left -= 1

    @staticmethod
    def _offloads_in(period: _Period, rows: float) -> int:
        # Rounding error must not cost a whole period its last offload.
        return floor(round(period.offloads * rows / period.rows, 6))
