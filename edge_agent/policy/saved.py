"""Checks on the values of a saved state, which a power cut or an editor may have damaged."""

from typing import Any

from edge_agent.policy.base import LEVELS, Policy

_LARGEST = 1e30


def header(policy: Policy) -> dict[str, Any]:
    return {"policy": policy.name, "binary": policy.costs.binary}


def check_header(policy: Policy, state: dict[str, Any]) -> None:
    if any(state[key] != value for key, value in header(policy).items()):
        raise ValueError("the state belongs to another policy or task")


def number(value: Any, least: float = 0) -> float:
    if type(value) not in (int, float) or not least <= value <= _LARGEST:
        raise ValueError(f"expected a finite number from {least:g} up")
    return float(value)


def count(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value <= _LARGEST:
        raise ValueError(f"expected a whole number from {least} up")
    return value


def per_level(values: Any, *, signed: bool = False) -> list[float]:
    if not isinstance(values, list) or len(values) != LEVELS:
        raise ValueError(f"expected {LEVELS} numbers")
    return [number(value, -_LARGEST if signed else 0) for value in values]
