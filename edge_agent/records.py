"""The values that pass between stages."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Struct

from edge_agent.errors import SampleError

if TYPE_CHECKING:
    from PIL.Image import Image

    from edge_agent.policy import Decision

DecidedBy: TypeAlias = Literal["local", "server", "fallback", "repeat"]


class Row(Struct, frozen=True):
    """One row of a table."""

    values: Sequence[float]
    """The local model's inputs, in its order, all finite."""
    columns: Sequence[str]
    cells: Sequence[object]
    """Every cell as it was read, since a server's model may use further columns."""


def finite_number(column: str, cell: object) -> float:
    if cell is None:
        raise SampleError(f"column {column}: the value is empty")
    try:
        number = float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise SampleError(f"column {column}: {cell!r:.40} is not a finite number")
    return number


Picture: TypeAlias = "bytes | Image"
"""An encoded image file, or pixels that a camera or a caller has decoded already."""


class Sample(Struct, frozen=True):
    id: str
    payload: Picture | Row | None = None
    error: str | None = None
    """Set in place of the payload when the source could not read the sample."""
    squashed: Image | None = None
    """The local model's input, where that is the whole region in colour."""


class Result(Struct, frozen=True, omit_defaults=True):
    """The one answer that a sample gets. Fields that do not apply are None: JSON omits them."""

    id: str
    label: str | None = None
    positive: bool | None = None
    decided_by: DecidedBy | None = None
    reason: str | None = None
    local_label: str | None = None
    level: int | None = None
    cost: float | None = None
    """The channel cost paid."""
    risk: float | None = None
    """The policy's estimate of the chance that its local answer is wrong, if it has one."""
    error: str | None = None


class Outcome(Struct, frozen=True):
    """A result with how it came about, as outputs see it."""

    sample: Sample
    result: Result
    decision: Decision | None = None
    """None for a sample that the policy never saw: an error, or an unchanged scene."""
    target: float | None = None
    """What the server's answer taught the policy, as `Policy.learn` takes it."""
    cost: float | None = None
    """The offload's cost, where it is known."""
