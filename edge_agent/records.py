"""The values that pass between stages."""

from __future__ import annotations

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from msgspec import Struct, field, to_builtins
from msgspec.structs import replace

from edge_agent.policy import Decision
from edge_agent.policy.base import Advice, Certainty

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from PIL.Image import Image

DecidedBy: TypeAlias = Literal["local", "server", "fallback", "repeat", "person"]


class Row(Struct, frozen=True):
    """One row of a table."""

    values: Sequence[float]
    """The local model's inputs, in its order, all finite."""
    columns: Sequence[str]
    cells: Sequence[object]
    """Every cell as it was read, since a server's model may use further columns."""


class RawFrame(ABC):
    """A video's frame in its decoder's own format. Converting all of it is seldom needed."""

    size: tuple[int, int]
    """Its width and height when upright."""

    @abstractmethod
    def render(self, size: tuple[int, int]) -> Image:
        """The upright frame in RGB, at this size. Any thread may call it. Raises SampleError."""


Picture: TypeAlias = "bytes | Image | RawFrame"
"""An encoded image file, or pixels that a camera or a caller has decoded already."""


def payload_bytes(payload: Picture | Row | None) -> int:
    """About how much memory it holds."""
    if payload is None:
        return 0
    if isinstance(payload, bytes):
        return len(payload)
    if isinstance(payload, Row):
        return 100 * len(payload.cells) + sum(len(c) for c in payload.cells if isinstance(c, str))
    return 4 * payload.size[0] * payload.size[1]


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
    """Unix time at which it was taken, as far as the source knows, or else was read."""
    is_frame: bool = False
    """Whether it comes from a camera or a video, and so may show the same scene as the last."""

    def without_payload(self) -> Sample:
        return replace(self, payload=None, squashed=None)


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
    certainty: Certainty = Certainty()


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


class Entry(Result, frozen=True, omit_defaults=True):
    """A past result as it now stands, after any late answer or correction."""

    time: float = 0.0
    """When its sample was taken."""
    entry: int = 0
    """Its number in the history. Unlike an id, no later run uses it again."""
    was: str | None = None
    """The label that it had before a late answer or a person gave another."""
    waiting: bool = False
    visit: int | None = None
    has_picture: bool = False


def revised(entry: Entry, verdict: Verdict, decided_by: DecidedBy) -> Entry:
    was = None if verdict.label == entry.label else entry.label
    label, positive = verdict.label, verdict.positive
    return replace(entry, label=label, positive=positive, decided_by=decided_by, was=was)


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
    features: NDArray[Any] | None = None
    """What the learner took of the sample."""
    is_familiar: bool = False
    """Whether the gate had seen this frame's view before."""
    scene_s: float | None = None
    """When the gate first saw that view, which tells it from any other."""
    lesson: float = 0.0
    """How many errors the learner expects that the right answer would save on later samples."""
    lacked_a_link: bool = False
    """Whether it is a fallback that is worth asking about again."""


class Event(Struct, frozen=True, kw_only=True, tag_field="type", omit_defaults=True):
    """Something worth telling a person. docs/camera.md explains the fields of each kind."""

    time: float
    picture: Any = None
    """A `Picture`, if any. Delivery turns it into a small file. It is no part of the JSON."""

    def fields(self) -> dict[str, Any]:
        return dict(to_builtins(replace(self, picture=None)))


class VisitStarted(Event, frozen=True, kw_only=True, tag="visit_started"):
    """Something has come, and the answer is settled."""

    visit: int
    label: str
    decided_by: DecidedBy
    id: str
    first: str
    late: bool = False
    """Whether it passed during an outage, and was found by a late answer."""


class VisitEnded(Event, frozen=True, kw_only=True, tag="visit_ended"):
    """It has gone."""

    visit: int
    label: str
    id: str
    first: str
    last: str
    seconds: float


class Revised(Event, frozen=True, kw_only=True, tag="revised"):
    """A late answer or a person has changed a result."""

    id: str
    label: str
    was: str
    decided_by: DecidedBy
    positive: bool | None = None


def revision(old: Entry, new: Entry, now_s: float) -> list[Event]:
    """The event that announces a change of answer, if there was one."""
    if (old.label, old.positive) == (new.label, new.positive):
        return []
    event = Revised(
        time=round(now_s, 3),
        id=new.id,
        label=new.label or "",
        was=old.label or "",
        decided_by=new.decided_by or "local",
        positive=new.positive,
    )
    return [event]


class Alert(Event, frozen=True, kw_only=True, tag="alert"):
    """A problem has begun, or is over."""

    problem: str
    active: bool
    message: str
