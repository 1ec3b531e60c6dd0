"""The running account of what was answered, by whom, and at what cost. Its size is bounded."""

from bisect import bisect
from typing import Annotated, Self

from msgspec import Meta, Struct, field

from edge_agent.policy.base import LEVELS, Costs, Decision
from edge_agent.policy.fixed import first_positive_level
from edge_agent.records import Outcome, Result

BAND_EDGES = (0.01, 0.05, 0.18, 0.5, 0.82, 0.95, 0.99)
"""Samples are grouped by their expected chance of being positive (many classes: right)."""
BANDS = len(BAND_EDGES) + 1
MOST_SPANS = 32
FIRST_SPAN_SAMPLES = 64
LEAST_AUDIT_CHANCE = 1e-5

Count = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
PerLevel = Annotated[list[Count], Meta(min_length=LEVELS, max_length=LEVELS)]
PerSide = Annotated[list[Amount], Meta(min_length=2, max_length=2)]
"""For the answer negative, then positive: so misses, then false alarms."""


class Band(Struct, array_like=True):
    """Local answers that were about equally sure, and the audits that stand for them."""

    answers: Annotated[list[Count], Meta(min_length=4, max_length=4)] = field(
        default_factory=lambda: [0] * 4
    )
    """Indexed by the answer given, plus twice the answer that always-local would give."""
    expected_positives: Amount = 0.0
    rarity: Amount = 0.0
    """The sum, over those answers, of one over the chance of an audit."""
    audited: Amount = 0.0
    audited_positives: Amount = 0.0
    """An audit made with chance p stands for (1 - p) / p local answers."""

    def merge(self, other: Self) -> None:
        self.answers = [a + b for a, b in zip(self.answers, other.answers, strict=True)]
        self.expected_positives += other.expected_positives
        self.rarity += other.rarity
        self.audited += other.audited
        self.audited_positives += other.audited_positives


class Span(Struct, array_like=True):
    """A stretch of consecutive samples, so that drift can be told from noise."""

    bands: Annotated[list[Band], Meta(min_length=BANDS, max_length=BANDS)] = field(
        default_factory=lambda: [Band() for _ in range(BANDS)]
    )
    samples: Count = 0
    offloads: Count = 0
    channel_cost: Amount = 0.0

    def merge(self, other: Self) -> Self:
        for band, later in zip(self.bands, other.bands, strict=True):
            band.merge(later)
        self.samples += other.samples
        self.offloads += other.offloads
        self.channel_cost += other.channel_cost
        return self


class Period(Struct):
    """The evidence gathered under one policy and one set of prices."""

    policy: str = ""
    costs: Costs = field(default_factory=Costs.for_binary)
    first_positive: Count = LEVELS // 2
    spans: Annotated[list[Span], Meta(min_length=1, max_length=MOST_SPANS)] = field(
        default_factory=lambda: [Span()]
    )
    span_samples: Count = FIRST_SPAN_SAMPLES
    has_risk: bool = False
    """Whether expectations are the policy's, learned from labels, or only the model's scores."""
    unchecked: Annotated[list[Band], Meta(min_length=4, max_length=4)] = field(
        default_factory=lambda: [Band() for _ in range(4)]
    )
    """Local answers that no audit could have reached, indexed as `Band.answers` is."""
    overruled: PerSide = field(default_factory=lambda: [0.0, 0.0])
    overruled_weight: PerSide = field(default_factory=lambda: [0.0, 0.0])
    """Offloads that always-local would have got wrong, and the same by how sure the server was."""

    @classmethod
    def start(cls, policy: str, costs: Costs) -> Self:
        return cls(policy, costs, first_positive_level(costs))

    def add(self, result: Result, decision: Decision, target: float | None) -> None:
        span = self.spans[-1]
        if span.samples >= self.span_samples:
            span = self._next_span()
        span.samples += 1
        positive, level, risk = decision.positive, decision.level, decision.risk
        audit_chance = decision.probability
        if risk is None:
            expected = (level + 0.5) / LEVELS
        else:
            expected, self.has_risk = 1 - risk if positive else risk, True
        plain = level >= self.first_positive
        if result.decided_by == "server":
            span.offloads += 1
            span.channel_cost += result.cost or 0.0
            if target is not None:
                band = span.bands[bisect(BAND_EDGES, expected)]
                self._add_label(band, audit_chance, plain, target)
            return
        kind = positive + 2 * plain
        if audit_chance < LEAST_AUDIT_CHANCE or decision.offload:
            band = self.unchecked[kind]
        else:
            band = span.bands[bisect(BAND_EDGES, expected)]
            band.rarity += 1 / audit_chance
        band.answers[kind] += 1
        band.expected_positives += expected

    def _add_label(self, band: Band, audit_chance: float, plain: bool, target: float) -> None:
        break_even = self.costs.break_even if self.costs.binary else 0.5
        positive = target > 0 and target >= break_even
        if LEAST_AUDIT_CHANCE <= audit_chance < 1:
            band.audited += 1 / audit_chance - 1
            band.audited_positives += positive * (1 / audit_chance - 1)
        if positive != plain:
            room = break_even if plain else 1 - break_even
            self.overruled[plain] += 1
            self.overruled_weight[plain] += abs(target - break_even) / room if room else 1.0

    def _next_span(self) -> Span:
        if len(self.spans) == MOST_SPANS:
            pairs = zip(self.spans[::2], self.spans[1::2], strict=True)
            self.spans = [first.merge(second) for first, second in pairs]
            self.span_samples *= 2
        self.spans.append(Span())
        return self.spans[-1]


class Estimate(Struct, frozen=True):
    estimate: Amount = 0.0
    low: Amount = 0.0
    high: Amount = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        """Adding the limits holds however the two errors are related."""
        return Estimate(
            self.estimate + other.estimate, self.low + other.low, self.high + other.high
        )


class Totals(Struct, frozen=True):
    """What the evidence of one or more periods comes to."""

    misses: Estimate = Estimate()
    false_alarms: Estimate = Estimate()
    cost: Estimate = Estimate()
    always_local: Estimate = Estimate()
    always_offload: Amount = 0.0
    unpriced: Count = 0
    """Samples left out of `always_offload`, because no price was known in their time."""
    answers: Count = 0
    """The local answers that `misses` and `false_alarms` are among."""
    unchecked: Count = 0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(*(getattr(self, n) + getattr(other, n) for n in self.__struct_fields__))


class Ledger(Struct):
    samples: Count = 0
    errors: Count = 0
    local: Count = 0
    offloads: Count = 0
    """Samples that the server answered."""
    fallbacks: Count = 0
    repeats: Count = 0
    channel_cost: Amount = 0.0
    fallback_reasons: dict[str, Count] = {}
    traffic: PerLevel = field(default_factory=lambda: [0] * LEVELS)
    offloaded: PerLevel = field(default_factory=lambda: [0] * LEVELS)
    period: Period = field(default_factory=Period)
    settled: Totals = Totals()
    """Earlier periods, each at its own prices."""

    def add(self, outcome: Outcome) -> None:
        result, decision = outcome.result, outcome.decision
        self.samples += 1
        decided_by = result.decided_by
        if decided_by == "local":
            self.local += 1
        elif decided_by == "server":
            self.offloads += 1
            self.offloaded[result.level or 0] += 1
            self.channel_cost += result.cost or 0.0
        elif decided_by == "fallback":
            self.fallbacks += 1
            reason = result.reason or ""
            self.fallback_reasons[reason] = self.fallback_reasons.get(reason, 0) + 1
        elif decided_by == "repeat":
            self.repeats += 1
        else:
            self.errors += 1
        if decision:
            self.traffic[decision.level] += 1
            self.period.add(result, decision, outcome.target)
