"""Accept or offload: where the policy, the link and the outputs meet."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from edge_agent.ledger import Ledger
from edge_agent.link.failure import LinkError
from edge_agent.model.task import Task, Verdict
from edge_agent.observer import Observation
from edge_agent.outputs.base import Output
from edge_agent.policy import Decision, Policy
from edge_agent.records import DecidedBy, Outcome, Result, Row, Sample

if TYPE_CHECKING:
    from edge_agent.link.link import Ending, Link
    from edge_agent.link.pricing import Pricing
    from edge_agent.repeat import RepeatGate

Listener: TypeAlias = Callable[[Result], None]

ROWS_PER_FLUSH = 256


class Offload(Struct):
    """One request, and the unchanged frames that share its answer."""

    decision: Decision
    verdict: Verdict | None = None
    followers: list[tuple[Observation, Listener | None]] = []


class Dispatcher:
    """Any thread may call it. `lock` guards the policy, the ledger and the outputs."""

    def __init__(
        self,
        task: Task,
        policy: Policy,
        pricing: Pricing,
        link: Link | None,
        gate: RepeatGate[Offload],
        ledger: Ledger,
    ) -> None:
        self.lock = threading.RLock()
        self.outputs: list[Output] = []
        self.on_delivered: Callable[[str], None] | None = None
        self._task = task
        self._policy = policy
        self._pricing = pricing
        self._link = link
        self._gate = gate
        self._ledger = ledger
        self._unflushed: list[str] = []

    def dispatch(
        self,
        observation: Observation,
        keep_waiting: Callable[[], bool] | None,
        listener: Listener | None = None,
    ) -> None:
        """Give the sample its one result, now or when its offload ends."""
        sample, reading, scene = observation.sample, observation.reading, observation.scene
        with self.lock:
            if reading is None:
                self._emit(Outcome(sample, Result(sample.id, error=sample.error)), listener)
                return
            if scene and (earlier := self._gate.recall(scene, time.monotonic())):
                self._follow(earlier, observation, listener)
                return
            decision = self._policy.decide(reading.level, reading.predicted)
            if not decision.offload:
                result = self._local_result(observation, decision, "local", decision.reason)
                self._emit(Outcome(sample, result, decision), listener)
                return
            offload = Offload(decision)
            if scene:
                self._gate.remember(scene, offload, time.monotonic())
        assert self._link is not None
        self._link.submit(sample, partial(self._end, observation, offload, listener), keep_waiting)

    def flush(self) -> None:
        with self.lock:
            flushed, self._unflushed = self._unflushed, []
            if False not in [output.flush() for output in self.outputs] and self.on_delivered:
                for sample_id in flushed:
                    self.on_delivered(sample_id)

    def close_outputs(self) -> None:
        with self.lock, ExitStack() as closing:
            for output in self.outputs:
                closing.callback(output.close)
            self.flush()

    def _follow(self, offload: Offload, frame: Observation, listener: Listener | None) -> None:
        if offload.verdict:
            result = _server_result(frame, offload.verdict, "repeat", "unchanged", 0.0)
            self._emit(Outcome(frame.sample, result), listener)
        else:
            # Seconds of whole frames would not fit a small device's memory.
            offload.followers.append(
                (Observation(Sample(frame.sample.id), frame.reading), listener)
            )

    def _end(
        self, observation: Observation, offload: Offload, listener: Listener | None, ending: Ending
    ) -> None:
        with self.lock:
            if isinstance(ending, LinkError):
                self._fall_back(observation, offload, listener, ending.reason)
            else:
                assert observation.reading is not None
                verdict = offload.verdict = self._task.judge(observation.reading, ending.reply)
                decision, cost = offload.decision, self._pricing.price(ending)
                self._policy.learn(decision, verdict.target, cost)
                result = _server_result(observation, verdict, "server", decision.reason, cost)
                result = replace(result, risk=_rounded(decision.risk))
                self._emit(
                    Outcome(observation.sample, result, decision, verdict.target, cost), listener
                )
                for follower in offload.followers:
                    self._follow(offload, *follower)
            offload.followers.clear()
            self.flush()

    def _fall_back(
        self, observation: Observation, offload: Offload, listener: Listener | None, reason: str
    ) -> None:
        self._gate.forget(offload)
        result = self._local_result(observation, offload.decision, "fallback", reason)
        self._emit(Outcome(observation.sample, result, offload.decision), listener)
        for frame, frame_listener in offload.followers:
            result = self._local_result(frame, offload.decision, "fallback", reason)
            self._emit(Outcome(frame.sample, result), frame_listener)

    def _local_result(
        self, observation: Observation, decision: Decision, decided_by: DecidedBy, reason: str
    ) -> Result:
        reading = observation.reading
        assert reading is not None
        return Result(
            observation.sample.id,
            reading.label(decision.positive),
            decision.positive if self._task.binary else None,
            decided_by,
            reason,
            reading.local_label,
            reading.level,
            0.0,
            _rounded(decision.risk),
        )

    def _emit(self, outcome: Outcome, listener: Listener | None) -> None:
        self._ledger.add(outcome)
        if listener:
            listener(outcome.result)
        for output in self.outputs:
            output.write(outcome)
        self._unflushed.append(outcome.result.id)
        # A write costs as much as classifying a row, so rows go out in batches, or on a pause.
        is_row = type(outcome.sample.payload) is Row
        if not is_row or listener or len(self._unflushed) >= ROWS_PER_FLUSH:
            self.flush()


def _server_result(
    observation: Observation, verdict: Verdict, by: DecidedBy, reason: str, cost: float | None
) -> Result:
    reading = observation.reading
    assert reading is not None
    answer = (verdict.label, verdict.positive, by, reason)
    return Result(observation.sample.id, *answer, reading.local_label, reading.level, cost or 0.0)


def _rounded(risk: float | None) -> float | None:
    return None if risk is None else round(risk, 4)
