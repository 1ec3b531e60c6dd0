"""Accept or offload, and learn from the answers. Nothing here does I/O or reads a clock."""

import threading

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from edge_agent.pipeline.gate import RepeatGate
from edge_agent.pipeline.local_model import Observation
from edge_agent.policy import Decision, Policy
from edge_agent.records import DecidedBy, Outcome, Result, Verdict, answered
from edge_agent.status.estimate import begin_period
from edge_agent.status.ledger import Ledger, Snapshot


class Offload(Struct):
    """A sample that the server should be asked about, and the frames that share its answer."""

    observation: Observation
    decision: Decision
    verdict: Verdict | None = None
    followers: list[Observation] = []


class Decider:
    """Owns the policy, the gate and the ledger, and gives every sample exactly one outcome.

    Any thread may call it. No call waits for anything but another's arithmetic.
    """

    def __init__(self, policy: Policy, ledger: Ledger, repeat_s: float) -> None:
        begin_period(ledger, policy.name, policy.costs)
        self._lock = threading.Lock()
        self._policy = policy
        self._ledger = ledger
        self._gate: RepeatGate[Offload] = RepeatGate(repeat_s)

    @property
    def samples(self) -> int:
        """How many samples have had their outcome, in all runs."""
        return self._ledger.samples

    def decide(self, observation: Observation) -> list[Outcome] | Offload:
        """The sample's outcome, or an offload that must later be settled or fall back.

        A frame that repeats one under way has no outcome yet. It comes with that offload's.
        """
        sample, reading, scene = observation.sample, observation.reading, observation.scene
        with self._lock:
            if reading is None:
                self._ledger.add(unread := Outcome(sample, Result(sample.id, error=sample.error)))
                return [unread]
            if scene and (earlier := self._gate.recall(scene, sample.captured_at_s)):
                if earlier.verdict:
                    return [self._outcome(observation, earlier.verdict, "repeat", "unchanged")]
                # Seconds of whole frames would not fit a small device's memory.
                earlier.followers.append(Observation(sample.without_payload(), reading))
                return []
            if advice := reading.advice:
                decision = self._policy.decide_on_advice(reading.level, reading.predicted, advice)
            else:
                decision = self._policy.decide(reading.level, reading.predicted)
            if not decision.offload:
                return [self._outcome(observation, decision, "local", decision.reason, decision)]
            offload = Offload(observation, decision)
            if scene:
                self._gate.remember(scene, offload, sample.captured_at_s)
            return offload

    def settle(
        self,
        offload: Offload,
        verdict: Verdict,
        cost: float | None,
        server_label: str | None = None,
    ) -> list[Outcome]:
        """Learn from the server's answer to an offload."""
        asked, decision = offload.observation, offload.decision
        with self._lock:
            self._policy.learn(decision, verdict.target, cost)
            frames, offload.followers, offload.verdict = offload.followers, [], verdict
            first = self._outcome(asked, verdict, "server", decision.reason, decision, cost)
            first = replace(first, server_label=server_label or verdict.label)
            return [first, *(self._outcome(f, verdict, "repeat", "unchanged") for f in frames)]

    def fall_back(self, offload: Offload, reason: str) -> list[Outcome]:
        """Give the local answer for an offload that got none. Nothing is learned."""
        asked, decision, frames = offload.observation, offload.decision, offload.followers
        with self._lock:
            self._gate.forget(offload)
            first = self._outcome(asked, decision, "fallback", reason, decision)
            return [first, *(self._outcome(f, decision, "fallback", reason) for f in frames)]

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

    def _outcome(
        self,
        observation: Observation,
        answer: Verdict | Decision,
        decided_by: DecidedBy,
        reason: str,
        decision: Decision | None = None,
        cost: float | None = None,
    ) -> Outcome:
        """`answer` is the server's or the policy's. `decision` is None for a repeated frame."""
        sample, reading = observation.sample, observation.reading
        assert reading is not None
        risk = decision.risk if decision else None
        if not isinstance(answer, Verdict):
            positive = answer.positive if self._policy.costs.binary else None
            risk, answer = answer.risk, Verdict(reading.label(answer.positive), positive)
        result = answered(sample.id, reading, answer, decided_by, reason, cost=cost, risk=risk)
        target = answer.target if decision else None
        outcome = Outcome(sample, result, decision, target, cost, plain=reading.plain)
        self._ledger.add(outcome)
        return outcome
