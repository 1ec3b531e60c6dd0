"""The values that pass between stages."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias

from msgspec import Struct, field

from edge_agent.policy import Decision
from edge_agent.policy.base import Advice

if TYPE_CHECKING:
    from PIL.Image import Image

DecidedBy: TypeAlias = Literal["local", "server", "fallback", "repeat"]


class Row(Struct, frozen=True):
    """One row of a table."""

    values: Sequence[float]
    """The local model's inputs, in its order, all finite."""
    columns: Sequence[str]
    cells: Sequence[object]
    """Every cell as it was read, since a server's model may use further columns."""


Picture: TypeAlias = "bytes | Image"
"""An encoded image file, or pixels that a camera or a caller has decoded already."""


class Sample(Struct, frozen=True):
    """One picture or row to classify."""

    id: str
    payload: Picture | Row | None = None
    error: str | None = None
    """Set in place of the payload when the source could not read the sample."""
    squashed: Image | None = None
    """The local model's input, where that is the whole region in colour."""
    sequence: int = field(default_factory=itertools.count(1).__next__)
    """Rises with each sample taken, so it restores the order of outcomes, which come in any."""
    captured_at_s: float = field(default_factory=time.time)
    """Unix time at which a camera sent it, or else at which it was read."""

    def without_payload(self) -> Sample:
        return Sample(self.id, None, self.error, None, self.sequence, self.captured_at_s)


class Reading(Struct, frozen=True, gc=False):
    """The local model's view of one sample."""

    level: int
    predicted: int
    """The index of the likeliest class."""
    local_label: str
    negative_label: str
    positive_label: str
    """The likeliest class on each side. With many classes, both are `local_label`."""
    model_label: str | None = None
    """With learning on, the model's own likeliest class."""
    plain: Reading | None = None
    advice: Advice | None = None
    """Where a learner has revised the reading, these are the one before and its advice."""

    def label(self, positive: bool) -> str:
        """The local answer, once the policy has chosen a side."""
        return self.positive_label if positive else self.negative_label


class Verdict(Struct, frozen=True, gc=False):
    """A final answer, from the server or from the device."""

    label: str
    positive: bool | None
    """This is None with many classes."""
    target: float | None = None
    """What the answer teaches, as `Policy.learn` takes it."""


class Result(Struct, frozen=True, gc=False, omit_defaults=True):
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
    model_label: str | None = None
    """With learning on, what the model alone would have said."""


def answered(
    sample_id: str,
    reading: Reading,
    verdict: Verdict,
    decided_by: DecidedBy,
    reason: str,
    *,
    cost: float | None,
    risk: float | None,
) -> Result:
    """The result of a sample that could be read, in a live run or a replay."""
    return Result(
        id=sample_id,
        label=verdict.label,
        positive=verdict.positive,
        decided_by=decided_by,
        reason=reason,
        local_label=reading.local_label,
        level=reading.level,
        cost=cost or 0.0,
        risk=None if risk is None else round(risk * 10_000) / 10_000,
        model_label=reading.model_label,
    )


class Outcome(Struct, frozen=True):
    """A result with how it came about, as outputs see it."""

    sample: Sample
    result: Result
    decision: Decision | None = None
    """The policy makes none for an error, or for an unchanged scene."""
    target: float | None = None
    """What the server's answer taught the policy, as `Policy.learn` takes it."""
    cost: float | None = None
    """The offload's cost, where it is known."""
    server_label: str | None = None
    """The server's own likeliest class. The prices can put the result on the other side."""
    plain: Reading | None = None
    """The model's own reading, where a learner has revised it."""
