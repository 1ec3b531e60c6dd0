"""Checks on saved state, with the upper bounds that keep this policy's arithmetic finite."""

from typing import Any

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.bayes.scale import Floats

LARGEST = 1e15


def number(value: Any, low: float = 0, high: float = LARGEST) -> float:
    if saved.number(value, low) > high:
        raise ValueError(f"expected a number up to {high:g}")
    return float(value)


def whole(value: Any, low: int = 0, high: float = LARGEST) -> int:
    return int(number(saved.count(value, low), low, high))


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
