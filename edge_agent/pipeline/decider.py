"""Accept or offload, and learn from the answers. Nothing here does I/O or reads a clock."""

import threading
from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from edge_agent.events.order import InOrder
from edge_agent.events.visits import MAX_GAP_S, Sighting, Visits
from edge_agent.learning.curiosity import FIRST_LESSON
from edge_agent.learning.metric import Features
from edge_agent.pipeline.comparison import would_share
from edge_agent.pipeline.gate import Cells, Gate, Scene
from edge_agent.pipeline.local_model import Observation
from edge_agent.policy import Decision, Policy
from edge_agent.policy.base import to_chance
from edge_agent.records import (
    DecidedBy,
    Event,
    Outcome,
    Reading,
    Result,
    Row,
    Sample,
    Verdict,
    answered,
)
from edge_agent.status.estimate import begin_period
from edge_agent.status.ledger import Ledger, Snapshot


class Look(Struct):
    """What was made of a frame, for later frames of its scene to share."""

    reading: Reading
    is_familiar: bool
    features: Features | None
    scene_s: float | None
    verdict: Verdict | None = None
    followers: list[Sample] = []
    """The frames that wait for the verdict."""

    @property
    def lesson(self) -> float:
        if self.reading.advice:
            return self.reading.advice.lesson
        # A learner gives no advice before its first answer, which is worth the most.
        return 0.0 if self.features is None else FIRST_LESSON


class Offload(Struct):
    """A sample that the server should be asked about."""

    observation: Observation
    decision: Decision
    look: Look
    scene: Scene[Look] | None


class Decider:
    """Owns the policy, the gate, the visits and the ledger. Every sample gets exactly one outcome.

    Any thread may call it. No call waits for anything but another's arithmetic. `tell` is given
    each visit's events in their order, under the lock, so it must not block. Frames are always
    followed, since their visits spare offloads, and other samples if it `follows_all`.
    """

    def __init__(
        self,
        policy: Policy,
        ledger: Ledger,
        repeat_s: float,
        max_gap_s: float = MAX_GAP_S,
        tell: Callable[[list[Event]], None] = lambda events: None,
        *,
        follows_all: bool = False,
    ) -> None:
        begin_period(ledger, policy.name, policy.costs)
        self._lock = threading.Lock()
        self._policy = policy
        self._ledger = ledger
        self._gate: Gate[Look] = Gate(repeat_s)
        self._repeats_answers = repeat_s > 0
        self._visits, self._order = Visits(max_gap_s), InOrder()
        self._visits_of_always_offload = Visits(max_gap_s)
        self._tell, self._follows_all = tell, follows_all

    @property
    def samples(self) -> int:
        """How many samples have had their outcome, in all runs."""
        return self._ledger.samples

    @property
    def repeats(self) -> int:
        """How many of those never reached the policy."""
        return self._ledger.repeats

    @property
    def is_backed_up(self) -> bool:
        """Whether so many answers wait behind an offload that a source which can wait should."""
        return self._order.is_half_full

    @property
    def is_quiet(self) -> bool:
        """Whether the frame that `skips_gate` was asked about is likely to be unchanged."""
        return self._gate.is_quiet

    def skips_gate(self) -> bool:
        """Whether the next frame should go straight to the model. Ask once for each."""
        with self._lock:
            return self._gate.lets_through()

    def recall(self, sample: Sample, cells: Cells) -> list[Outcome] | Scene[Look]:
        """An unchanged frame's outcome, or else the scene to `decide` it with.

        A frame that repeats one under way has no outcome yet. It comes with that offload's.
        """
        with self._lock:
            scene = self._gate.see(cells, sample.captured_at_s)
            if not (look := scene.recall(sample.captured_at_s)):
                return scene
            self._expect(sample)
            if look.verdict:
                return [self._outcome(sample, look, look.verdict, "repeat", "unchanged")]
            # Seconds of whole frames would not fit a small device's memory.
            look.followers.append(sample.without_payload())
            return []

    def decide(
        self, observation: Observation, scene: Scene[Look] | None = None
    ) -> list[Outcome] | Offload:
        """The sample's outcome, or an offload that must later be settled or fall back."""
        sample, reading = observation.sample, observation.reading
        with self._lock:
            if reading is None:
                self._ledger.add(unread := Outcome(sample, Result(sample.id, error=sample.error)))
                return [unread]
            self._expect(sample)
            features = observation.question.features if observation.question else None
            look = Look(
                reading,
                scene is not None and scene.is_familiar,
                features,
                scene.since_s if scene else None,
            )
            if corrected := observation.corrected or (scene and scene.person_said):
                look.verdict = corrected
                if scene:
                    scene.remember(look, sample.captured_at_s)
                return [self._outcome(sample, look, corrected, "repeat", "corrected")]
            may_share = self._repeats_answers and sample.is_frame
            if may_share and (verdict := self._visitors_verdict(reading, sample.captured_at_s)):
                return [self._outcome(sample, look, verdict, "repeat", "visit")]
            if advice := reading.advice:
                decision = self._policy.decide_on_advice(reading.level, reading.predicted, advice)
            else:
                decision = self._policy.decide(reading.level, reading.predicted)
            if scene:
                scene.remember(look, sample.captured_at_s)
            if decision.offload:
                return Offload(observation, decision, look, scene)
            look.verdict = self._local_verdict(reading, decision)
            return [self._outcome(sample, look, decision, "local", decision.reason, decision)]

    def settle(
        self,
        offload: Offload,
        verdict: Verdict,
        cost: float | None,
        server_label: str | None = None,
    ) -> list[Outcome]:
        """Learn from the server's answer to an offload."""
        asked, decision, look = offload.observation.sample, offload.decision, offload.look
        with self._lock:
            if verdict.positive is None and verdict.target is not None:
                self._policy.weigh_server(decision, verdict.target, verdict.certainty)
            self._policy.learn(decision, verdict.target, cost)
            frames, look.followers, look.verdict = look.followers, [], verdict
            first = self._outcome(asked, look, verdict, "server", decision.reason, decision, cost)
            rest = [self._outcome(f, look, verdict, "repeat", "unchanged") for f in frames]
            return [replace(first, server_label=server_label or verdict.label), *rest]

    def fall_back(self, offload: Offload, reason: str) -> list[Outcome]:
        """Give the local answer for an offload that got none. Nothing is learned or repeated."""
        asked, decision, look = offload.observation.sample, offload.decision, offload.look
        with self._lock:
            if offload.scene and offload.scene.answer is look:
                offload.scene.answer = None
            first = self._outcome(asked, look, decision, "fallback", reason, decision)
            frames = look.followers
            rest = [self._outcome(f, look, decision, "fallback", reason) for f in frames]
            return [first, *rest]

    def correct_scene(self, scene_s: float | None, verdict: Verdict | None) -> None:
        """Give a person's answer to the scene of a past frame. Any other gets a new look."""
        with self._lock:
            for scene in self._gate.scenes:
                is_shown = scene.since_s == scene_s
                if is_shown or not scene.person_said:
                    scene.answer, scene.person_said = None, verdict if is_shown else None

    def is_visitor(self, verdict: Verdict, is_frame: bool, is_familiar: bool) -> bool:
        """Whether a late answer shows something that is worth a visit."""
        with self._lock:
            return self._follows(is_frame) and self._visits.is_visitor(verdict, is_familiar)

    def end_visit(self) -> None:
        """Hear that the source has ended, or has gone quiet."""
        with self._lock:
            self._tell(self._visits.end())

    def pace(self, share: float | None) -> None:
        """Tell the policy what share of the coming samples the budget allows it to offload."""
        with self._lock:
            self._policy.pace(share)

    def snapshot(self) -> Snapshot:
        """A copy of one moment, which can be estimated from and saved outside the lock."""
        policy = self._policy
        with self._lock:
            # Packing is many times quicker than a deep copy.
            packed = msgspec.msgpack.encode(self._ledger)
            report, state = policy.report(), policy.state()
        return Snapshot(msgspec.msgpack.decode(packed, type=Ledger), report, state)

    def _follows(self, is_frame: bool) -> bool:
        return self._follows_all or is_frame

    def _expect(self, sample: Sample) -> None:
        if self._follows(sample.is_frame):
            self._order.expect(sample.sequence)

    def _visitors_verdict(self, reading: Reading, now_s: float) -> Verdict | None:
        shared = self._visits.settled_answer(reading.local_label, self._side(reading), now_s)
        return Verdict(shared.label or "", shared.positive) if shared else None

    def _would_share(self, seen: Sighting | None, look: Look) -> bool:
        if not (self._repeats_answers and seen and seen.is_frame):
            return False
        plain, visits = look.reading.plain or look.reading, self._visits_of_always_offload
        return would_share(visits, seen, plain.local_label, self._side(plain))

    def _side(self, reading: Reading) -> bool | None:
        costs = self._policy.costs
        return costs.says_positive(to_chance(reading.level)) if costs.binary else None

    def _local_verdict(self, reading: Reading, decision: Decision) -> Verdict:
        positive = decision.positive if self._policy.costs.binary else None
        return Verdict(reading.label(decision.positive), positive)

    def _outcome(
        self,
        sample: Sample,
        look: Look,
        answer: Verdict | Decision,
        decided_by: DecidedBy,
        reason: str,
        decision: Decision | None = None,
        cost: float | None = None,
    ) -> Outcome:
        """`answer` is the server's or the policy's. `decision` is None for a repeated frame."""
        reading, risk = look.reading, decision.risk if decision else None
        if not isinstance(answer, Verdict):
            risk, answer = answer.risk, self._local_verdict(reading, answer)
        result = answered(sample.id, reading, answer, decided_by, reason, cost=cost, risk=risk)
        target = answer.target if decision else None
        outcome = Outcome(
            sample,
            result,
            decision,
            target,
            cost,
            plain=reading.plain,
            features=look.features,
            is_familiar=look.is_familiar,
            scene_s=look.scene_s,
            lesson=look.lesson,
        )
        seen = _sighting(outcome, look, answer) if self._follows(sample.is_frame) else None
        self._ledger.add(outcome, always_offload_shares=self._would_share(seen, look))
        for due in self._order.add(sample.sequence, seen) if seen else ():
            self._tell(self._visits.add(due))
        return outcome


def _sighting(outcome: Outcome, look: Look, verdict: Verdict) -> Sighting:
    sample, chance = outcome.sample, to_chance(look.reading.level)
    if verdict.target is not None:
        chance = 1.0 if verdict.positive is None else verdict.target
    picture = sample.payload
    if isinstance(picture, Row) or verdict.positive is False:
        picture = None
    time_s = sample.captured_at_s
    return Sighting(outcome.result, time_s, chance, sample.is_frame, look.is_familiar, picture)
