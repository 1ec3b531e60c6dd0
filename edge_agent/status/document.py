"""The one status document, which every view shows. docs/monitoring.md explains its keys."""

from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from edge_agent.policy.base import Change, Curve
from edge_agent.records import Result
from edge_agent.status.ledger import Estimate


class CostStatus(Struct):
    """The cost so far, beside that of the two simple policies."""

    so_far: Estimate
    always_local: Estimate
    always_offload: float | None
    saving: str | UnsetType = UNSET
    """One sentence on how it compares with `always_offload`."""


class Disagreement(Struct):
    """How many of the local answers the server would have changed, by kind of error."""

    among: int
    unchecked: int
    confidence: float
    kinds: dict[str, Estimate]


class LinkStatus(Struct):
    """How the link to the server is doing."""

    state: Literal["untried", "up", "failing", "down"]
    in_flight: int
    round_trip_s: float | None
    retry_in_s: float
    problem: str | None
    age_s: float | UnsetType | None = UNSET
    """The time since an exchange last showed the state. Nothing is sent just to find out."""


class SourceStatus(Struct):
    """Whether samples come as they should, and the seconds since this run's last."""

    state: Literal["up", "down"]
    last_sample_s: float | None
    problem: str | None


class Problem(Struct):
    """Something that is wrong now. Its name and message are those of its alert."""

    problem: str
    message: str
    age_s: float


class CapStatus(Struct):
    """What the last period used of one cap, what is left, and a period's use at this rate."""

    unit: str
    period: str
    cap: int
    used: int
    left: int
    projected: int
    resumes_in_s: int | UnsetType = UNSET
    """How long until the cap allows another offload, or 0 if it does now."""


class RecentResult(Result, frozen=True, omit_defaults=True):
    """A result with its time and, if asked for, a small picture as a data URL."""

    time: float = 0.0
    thumbnail: str | UnsetType | None = UNSET


class Levels(Struct):
    """Per level: its samples, its offloads, what the policy does there, and what it has learned."""

    traffic: list[int]
    offloaded: list[int]
    actions: list[str]
    curve: Curve | None


class Learning(Struct):
    """How many answers have been learned, how many are still held, and their classes."""

    answers: int
    kept: int
    classes: dict[str, int]


class Stretch(Struct):
    """Some consecutive decisions, and the share of them that the server answered."""

    samples: int
    offload_share: float


class HistoryStatus(Struct):
    """What became of the samples that had to wait for an answer, in all runs."""

    answered_late: int = 0
    late_cost: float = 0.0
    """The channel cost of those answers."""
    dropped: int = 0
    """How many will never be answered, as there was no room or the server refused them."""
    problem: str | None = None
    """Why the history cannot be written just now."""


class Status(Struct, kw_only=True):
    """All that an operator can see. It is saved with the state, so a new key needs a default."""

    as_of: float
    live: bool = True
    problems: list[Problem] = []
    source: SourceStatus | None = None
    policy: str
    samples: int
    local: int
    offloads: int
    fallbacks: int
    repeats: int
    errors: int
    channel_cost: float
    offload_share: float
    fallback_reasons: dict[str, int]
    binary: bool
    prices: dict[str, float | None]
    cost: CostStatus
    disagreement: Disagreement
    model: str
    cost_source: str
    link: LinkStatus | None
    link_bytes: int
    budget: list[CapStatus]
    kept_local_by_budget: int = 0
    dropped_frames: int
    dropped_results: dict[str, int]
    unmatched_labels: dict[str, int] = {}
    learning: Learning | None = None
    offloads_over_time: list[Stretch] = []
    waiting: int = 0
    history: HistoryStatus | None = None
    changes: list[Change]
    recent: list[RecentResult]
    levels: Levels
