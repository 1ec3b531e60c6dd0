from bisect import bisect
from operator import add
from typing import Annotated, Any, NamedTuple, Self

from msgspec import Meta, Struct, field
from msgspec.structs import astuple

from edge_agent.policy.base import LEVELS, Costs, Decision, Report, to_chance
from edge_agent.policy.fixed import first_positive_level
from edge_agent.records import Outcome

BAND_EDGES = (0.01, 0.05, 0.18, 0.5, 0.82, 0.95, 0.99)
"""Samples are grouped by their expected chance of being positive (many classes: right)."""
RISK_BANDS = len(BAND_EDGES) + 1
MAX_SPANS = 32
FIRST_SPAN_SAMPLES = 64
MIN_AUDIT_CHANCE = 1e-5
LEVELS_PER_RISK, RISKS_AVERAGED = 8, 20
COUNTS = {
    "local": "answered locally",
    "offloads": "by the server",
    "repeats": "repeated for an unchanged scene",
    "fallbacks": "fell back",
    "errors": "unreadable",
}
"""The counts that add up to `samples`, with the words that follow each in a summary."""

_FOUR = Meta(min_length=4, max_length=4)
Tally = Annotated[int, Meta(ge=0, le=2**53)]
Amount = Annotated[float, Meta(ge=0, le=1e30)]
PerLevel = Annotated[list[Tally], Meta(min_length=LEVELS, max_length=LEVELS)]
PerGroup = Annotated[list[Amount], Meta(min_length=32, max_length=32)]
PerSide = Annotated[list[Amount], Meta(min_length=2, max_length=2)]
"""One amount for misses, then one for false alarms."""


class _Sums:
    __slots__ = ()

    def __add__(self: Any, other: Any) -> Any:
        """Add field by field, and lists item by item."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        return type(self)(*([*map(add, a, b)] if type(a) is list else a + b for a, b in pairs))


class Band(_Sums, Struct, array_like=True):
    """Local answers that were about equally sure, and the audits that stand for them."""

    answers: Annotated[list[Tally], _FOUR] = field(default_factory=lambda: [0] * 4)
    """How many there were of each kind. See `place`."""
    expected_positives: Amount = 0.0
    rarity: Amount = 0.0
    """The sum, over those answers, of one over the chance of an audit."""
    audited: Amount = 0.0
    audited_positives: Amount = 0.0
    """An audit made with chance p stands for (1 - p) / p local answers."""

    @staticmethod
    def place(*, said: bool, model_said: bool) -> int:
        """The index for a side that was answered, and the side that always-local would answer."""
        return said + 2 * model_said


class Span(_Sums, Struct, array_like=True):
    """A stretch of consecutive samples, so that drift can be told from noise."""

    bands: Annotated[list[Band], Meta(min_length=RISK_BANDS, max_length=RISK_BANDS)] = field(
        default_factory=lambda: [Band() for _ in range(RISK_BANDS)]
    )
    samples: Tally = 0
    offloads: Tally = 0
    channel_cost: Amount = 0.0
    extra_asks: Annotated[int, Meta(ge=-(2**53), le=2**53)] = 0
    """How many more answers than `samples` always-offload would have paid for."""


class Period(Struct):
    """The evidence gathered under one policy and one set of prices."""

    policy: str = ""
    costs: Costs = field(default_factory=Costs.for_binary)
    first_positive: Tally = LEVELS // 2
    spans: Annotated[list[Span], Meta(min_length=1, max_length=MAX_SPANS)] = field(
        default_factory=lambda: [Span()]
    )
    span_samples: Tally = FIRST_SPAN_SAMPLES
    has_risk: bool = False
    """Whether expectations are the policy's, learned from labels, or only the model's scores."""
    unchecked: Annotated[list[Band], _FOUR] = field(
        default_factory=lambda: [Band() for _ in range(4)]
    )
    """Local answers that no audit could have reached, indexed as `Band.answers` is."""
    overruled: PerSide = field(default_factory=lambda: [0.0, 0.0])
    overruled_weight: PerSide = field(default_factory=lambda: [0.0, 0.0])
    """Offloads that always-local would have got wrong, and the same by how sure the server was."""

    @classmethod
    def start(cls, policy: str, costs: Costs) -> Self:
        return cls(policy, costs, first_positive_level(costs))

    def add(self, outcome: Outcome, decision: Decision) -> None:
        result, target, plain = outcome.result, outcome.target, outcome.plain
        span = self.spans[-1]
        if span.samples >= self.span_samples:
            span = self._next_span()
        span.samples += 1
        positive, level, risk = decision.positive, decision.level, decision.risk
        audit_chance = decision.probability
        if risk is None:
            expected = to_chance(level)
        else:
            expected, self.has_risk = 1 - risk if positive else risk, True
        model_said = (plain.level if plain else level) >= self.first_positive
        if plain and not self.costs.binary:
            # The plain model "says positive" where it would be right just if the learner is.
            model_said = (plain.local_label == result.label) == (target != 0)
        if result.decided_by == "server":
            span.offloads += 1
            span.channel_cost += result.cost or 0.0
            if target is not None:
                band = span.bands[bisect(BAND_EDGES, expected)]
                self._add_label(band, audit_chance, model_said, target)
            return
        place = Band.place(said=positive, model_said=model_said)
        if audit_chance < MIN_AUDIT_CHANCE or decision.offload:
            band = self.unchecked[place]
        else:
            band = span.bands[bisect(BAND_EDGES, expected)]
            band.rarity += 1 / audit_chance
        band.answers[place] += 1
        band.expected_positives += expected

    def add_shared(self, outcome: Outcome) -> None:
        """A frame that shares the server's answer for a visitor. Always-local would be alone."""
        result, plain = outcome.result, outcome.plain or outcome.result
        if self.costs.binary:
            model_said = (plain.level or 0) >= self.first_positive
            self._add_label(Band(), 1, model_said, float(bool(result.positive)))
        else:
            self._add_label(Band(), 1, True, float(plain.local_label == result.label))

    def _add_label(self, band: Band, audit_chance: float, model_said: bool, target: float) -> None:
        costs = self.costs if self.costs.binary else Costs.for_binary()
        positive, break_even = costs.says_positive(target), costs.break_even
        if MIN_AUDIT_CHANCE <= audit_chance < 1:
            band.audited += 1 / audit_chance - 1
            band.audited_positives += positive * (1 / audit_chance - 1)
        if positive != model_said:
            room = break_even if model_said else 1 - break_even
            self.overruled[model_said] += 1
            self.overruled_weight[model_said] += abs(target - break_even) / room if room else 1.0

    def _next_span(self) -> Span:
        if len(self.spans) == MAX_SPANS:
            pairs = zip(self.spans[::2], self.spans[1::2], strict=True)
            self.spans = [first + second for first, second in pairs]
            self.span_samples *= 2
        self.spans.append(Span())
        return self.spans[-1]


class Estimate(_Sums, Struct, frozen=True):
    """A figure with its 95% limits. Adding limits holds however two errors are related."""

    estimate: Amount = 0.0
    low: Amount = 0.0
    high: Amount = 0.0


class Totals(_Sums, Struct, frozen=True):
    """What the evidence of one or more periods comes to."""

    misses: Estimate = Estimate()
    false_alarms: Estimate = Estimate()
    cost: Estimate = Estimate()
    always_local: Estimate = Estimate()
    always_offload: Amount = 0.0
    unpriced: Tally = 0
    """Samples left out of `always_offload`, because no price was known in their time."""
    answers: Tally = 0
    """The local answers that `misses` and `false_alarms` are among."""
    unchecked: Tally = 0


class Ledger(Struct):
    """The running account of what was answered, by whom, and at what cost. Its size is bounded."""

    samples: Tally = 0
    errors: Tally = 0
    local: Tally = 0
    offloads: Tally = 0
    """Samples that the server answered."""
    fallbacks: Tally = 0
    repeats: Tally = 0
    paced: Tally = 0
    """Local answers that the policy would have offloaded, but for the budget."""
    channel_cost: Amount = 0.0
    fallback_reasons: dict[str, Tally] = {}
    traffic: PerLevel = field(default_factory=lambda: [0] * LEVELS)
    offloaded: PerLevel = field(default_factory=lambda: [0] * LEVELS)
    risks: PerGroup = field(default_factory=lambda: [0.0] * (LEVELS // LEVELS_PER_RISK))
    """The risk that the policy has lately given each group of levels, or 0 before any."""
    period: Period = field(default_factory=Period)
    settled: Totals = Totals()
    """Earlier periods, each at its own prices."""

    def add(self, outcome: Outcome, *, always_offload_shares: bool = False) -> None:
        """Every policy is costed on the samples that the model saw, so on no unchanged frame."""
        result, decision = outcome.result, outcome.decision
        self.samples += 1
        decided_by = result.decided_by
        if decided_by == "local":
            self.local += 1
            self.paced += result.reason == "budget"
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
            self.period.add(outcome, decision)
            if decision.risk is not None:
                risk = self.risks[place := decision.level // LEVELS_PER_RISK] or decision.risk
                self.risks[place] = risk + (decision.risk - risk) / RISKS_AVERAGED
            # Always-offload would have fallen back too, and paid nothing.
            self.period.spans[-1].extra_asks -= always_offload_shares or decided_by == "fallback"
        elif result.reason == "visit":
            self.period.add_shared(outcome)
            self.period.spans[-1].extra_asks += not always_offload_shares


class Snapshot(NamedTuple):
    """A copy of all that had been counted and learned at one moment."""

    ledger: Ledger
    report: Report
    policy_state: dict[str, Any]
