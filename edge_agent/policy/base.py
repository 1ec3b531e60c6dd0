"""What every policy is given and what it gives back. No I/O, no clock, NumPy only."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar, NamedTuple, Self

LEVELS = 256


def to_level(probability: float) -> int:
    level = round(LEVELS * probability)
    return level if 0 <= level < LEVELS else 0 if level < 0 else LEVELS - 1


def to_chance(level: int) -> float:
    """The probability that a level stands for. It is never 0 or 1."""
    return (level + 0.5) / LEVELS


@dataclass(frozen=True)
class Costs:
    """Prices in the user's own unit.

    With many classes, "positive" means "the local class is right": accepting says positive, and a
    false positive is any error.
    """

    binary: bool
    false_positive: float
    false_negative: float
    offload: float | None = None
    """The price of an offload where it is known beforehand; otherwise `learn` reveals it."""

    @classmethod
    def for_binary(
        cls, false_positive: float = 1, false_negative: float = 1, offload: float | None = None
    ) -> Self:
        return cls(True, false_positive, false_negative, offload)

    @classmethod
    def for_many_classes(cls, error: float = 1, offload: float | None = None) -> Self:
        return cls(False, error, error, offload)

    @property
    def largest_error(self) -> float:
        return max(self.false_positive, self.false_negative)

    @property
    def break_even(self) -> float:
        """The probability from which saying positive is the cheaper answer."""
        if not self.binary:
            return 0.0
        total = self.false_positive + self.false_negative
        return self.false_positive / total if total else 0.5

    def says_positive(self, chance: Any) -> Any:
        """The cheaper side for a probability or an array of them. A plain 0 is always negative."""
        return (chance > 0) & (chance >= self.break_even)

    @property
    def dearest_useful_offload(self) -> float:
        """From this price up, asking does not pay even for the most doubtful sample."""
        return self.false_negative * (self.break_even if self.binary else 1)


class Action(IntEnum):
    """What a policy does with a sample."""

    NEGATIVE = 0
    POSITIVE = 1
    """With many classes, this means accepting the local class."""
    OFFLOAD = 2


class Decision(NamedTuple):
    """One choice, with all that `learn` will need, since answers come late or never."""

    offload: bool
    positive: bool
    """The cheaper local answer: final if accepted, the fallback if an offload fails."""
    reason: str
    level: int
    predicted: int = 0
    """With many classes, the index of the local model's class."""
    probability: float = 1.0
    """The chance that this sample had of being offloaded."""
    risk: float | None = None
    """The estimated chance that the local answer is wrong, if the policy estimates it."""
    ticket: Any = None
    """Whatever else the policy needs to learn from this decision. Nothing else reads it."""


class Advice(NamedTuple):
    """What a learner between the model and the policy knows about a sample, beyond its level."""

    chance: float
    """The calibrated chance that the level stands for, before rounding."""
    lesson: float
    """How many errors its answer should save on later samples."""
    audit_rate: float
    """How often to ask anyway, if an offload costs a tenth of an error."""
    server_error: float
    """The chance that the server's answer is wrong."""
    model_level: int
    """The plain model's level, which moves with the scene and not with the learner's progress."""


class Certainty(NamedTuple):
    """With many classes, how sure the server is. Without scores it is taken to be quite sure."""

    confidence: float = 1.0
    """Its probability of its own answer."""
    lead: float = 1.0
    """Where it overrules the local class, how far that exceeds its probability of that class."""


@dataclass(frozen=True)
class Curve:
    """Per level, the chance of a positive label (many classes: of being right), with 90% bounds."""

    mean: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True)
class Change:
    """A change that a policy noticed in its stream."""

    round: int
    kind: str
    """`scene`, `labels` or `cost`."""


@dataclass(frozen=True)
class Report:
    """What a policy has learned."""

    actions: list[Action]
    """Per level, what it now does when it is not exploring."""
    offload_cost: float | None = None
    curve: Curve | None = None
    changes: tuple[Change, ...] = ()
    """The last few changes that it noticed, oldest first."""


class Policy(ABC):
    """Decides per sample and learns from offloads. Not thread-safe."""

    name: ClassVar[str]
    costs: Costs

    @abstractmethod
    def decide(self, level: int, predicted: int = 0) -> Decision:
        """Play one round."""

    def decide_on_advice(self, level: int, predicted: int, advice: Advice) -> Decision:
        """Play one round behind a learner. A policy is free to go by the level alone."""
        return self.decide(level, predicted)

    @abstractmethod
    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        """Take an offload's outcome: at most once a decision, at any later time, in any order.

        `label` is 1 for positive (many classes: the local class was right), 0 for the opposite, or
        the server's probability of it. Either value is None where the reply did not give it.
        """

    def weigh_server(self, decision: Decision, label: float, certainty: Certainty) -> None:  # noqa: B027
        """With many classes, hear how sure the server was of the `label` that `learn` gets next."""

    @abstractmethod
    def report(self) -> Report: ...

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Everything learned, and the generator's position, as plain JSON values."""

    @abstractmethod
    def restore(self, state: dict[str, Any]) -> None:
        """Continue from `state`, which may have been saved under other prices.

        Raises ValueError, KeyError or TypeError for anything that `state()` could not have given.
        """

    def pace(self, share: float | None) -> None:  # noqa: B027
        """Hear that a budget allows about this share of coming samples to be offloaded.

        None lifts the limit. The caller enforces the budget, so a policy is free to ignore this.
        """
