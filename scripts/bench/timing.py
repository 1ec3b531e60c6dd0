"""Side-by-side timing."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import NamedTuple

Contender = Callable[[], AbstractContextManager[Callable[[], object]]]
"""Sets up outside the clock, and yields the work to time."""


class Timing(NamedTuple):
    cpu_ms: float
    wall_ms: float


def interleaved(contenders: Mapping[str, Contender], items: int, rounds: int) -> dict[str, Timing]:
    """Per item, the median of the rounds. Taking turns spreads heat and noise evenly."""
    taken: dict[str, list[Timing]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with contender() as work:
                cpu_s, wall_s = time.process_time(), time.perf_counter()
                work()
                cpu_s, wall_s = time.process_time() - cpu_s, time.perf_counter() - wall_s
            taken[name].append(Timing(1000 * cpu_s / items, 1000 * wall_s / items))
    return {
        name: Timing(*map(statistics.median, zip(*timings, strict=True)))
        for name, timings in taken.items()
    }
