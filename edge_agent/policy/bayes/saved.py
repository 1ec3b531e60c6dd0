"""Checks on saved state, which comes from a file that may be damaged."""

from typing import Any

import numpy as np

from edge_agent.policy.bayes.scale import Floats

LARGEST = 1e15


def number(value: Any, low: float = 0, high: float = LARGEST) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ValueError(f"expected a number from {low:g} to {high:g}, not {value!r:.40}")
    return float(value)


def whole(value: Any, low: float = 0, high: float = LARGEST) -> int:
    if not number(value, low, high).is_integer():
        raise ValueError(f"expected a whole number, not {value!r}")
    return int(value)


def items(value: Any, most: int) -> list[Any]:
    if not isinstance(value, list) or len(value) > most:
        raise ValueError(f"expected a list of at most {most} items")
    return value


def numbers(value: Any, length: int, low: float = 0, high: float = LARGEST) -> list[float]:
    if len(items(value, length)) < length:
        raise ValueError(f"expected {length} numbers, not {len(value)}")
    return [number(item, low, high) for item in value]


def array(value: Any, length: int, low: float = 0, high: float = LARGEST) -> Floats:
    return np.array(numbers(value, length, low, high))
