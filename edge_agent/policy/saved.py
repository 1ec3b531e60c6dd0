"""Checks on the values of a saved state, which a power cut or an editor may have damaged."""

from random import Random
from typing import Any

from edge_agent.policy.base import Policy

MAX_VALUE = 1e15
"""Larger values could overflow a policy's arithmetic."""


def header(policy: Policy) -> dict[str, Any]:
    return {"policy": policy.name, "binary": policy.costs.binary}


def check_header(policy: Policy, state: dict[str, Any]) -> None:
    if any(state[key] != value for key, value in header(policy).items()):
        raise ValueError("the state belongs to another policy or task")


def number(value: Any, low: float = 0, high: float = MAX_VALUE) -> float:
    if type(value) not in (int, float) or not low <= value <= high:
        raise ValueError(f"expected a number from {low:g} to {high:g}")
    return float(value)


def whole(value: Any, low: int = 0, high: float = MAX_VALUE) -> int:
    if type(value) is not int:
        raise ValueError("expected a whole number")
    return int(number(value, low, high))


def items(value: Any, most: int, least: int = 0) -> list[Any]:
    if not isinstance(value, list) or not least <= len(value) <= most:
        raise ValueError(f"expected a list of {least} to {most} items")
    return value


def numbers(value: Any, length: int, low: float = 0, high: float = MAX_VALUE) -> list[float]:
    return [number(item, low, high) for item in items(value, length, length)]


def generator(value: Any) -> Random:
    """The generator that was saved as `list(random.getstate()[1])`."""
    words, random = tuple(whole(word, 0, 2**32 - 1) for word in value), Random()
    if not any(words[:-1]):
        raise ValueError("the generator would give only zeros")
    random.setstate((Random.VERSION, words, None))
    return random
