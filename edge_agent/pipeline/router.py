"""Takes each decision where it has to go: to delivery, or over the link and back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from edge_agent.errors import SampleError
from edge_agent.link.failure import LinkError
from edge_agent.model.fit import ImageFit
from edge_agent.model.images import Size, decode_picture
from edge_agent.pipeline.decider import Decider, Look, Offload
from edge_agent.pipeline.delivery import Delivery
from edge_agent.pipeline.gate import DETAIL, GRID, Scene, cells_of, halved
from edge_agent.pipeline.local_model import LocalModel, Observation
from edge_agent.pipeline.study import Study
from edge_agent.records import Outcome, Row, Sample

if TYPE_CHECKING:  # Without a server, the HTTP library is never loaded.
    from edge_agent.link.client import Answer
    from edge_agent.link.link import Link


@dataclass
class Router:
    """Joins the decider, the link and delivery. It keeps no state, so any thread may call it."""

    local_model: LocalModel
    decider: Decider
    link: Link | None
    delivery: Delivery
    study: Study

    def route_frame(self, sample: Sample, *, live: bool) -> None:
        """Take a frame through the gate, and through the model only if its scene needs a look."""
        model, frame, fit = self.local_model, sample.payload, self.local_model.classifier.fit
        assert fit and frame is not None and not isinstance(frame, Row)
        if self.decider.skips_gate():
            self.route(model.read(sample), live=live)
            return
        # In a busy scene one decode serves both. In a quiet one the model seldom needs its share.
        is_encoded = isinstance(frame, bytes)
        is_glance = is_encoded and self.decider.is_quiet
        needed = partial(_needed_size, fit, is_encoded, is_glance)
        try:
            decoded = decode_picture(frame, fit.region, needed)
        except SampleError as error:
            self.route(Observation(replace(sample, payload=None, error=str(error))), live=live)
            return
        cells = cells_of(halved(decoded, fit.region) if is_encoded else decoded, fit.region)
        step = self.decider.recall(sample, cells)
        if isinstance(step, list):
            self.delivery.send(step)
            return
        seen = model.read(sample if is_glance else replace(sample, payload=decoded))
        if seen.reading:
            seen = replace(seen, sample=replace(seen.sample, payload=frame))
        self.route(seen, step, live=live)

    def route(
        self, observation: Observation, scene: Scene[Look] | None = None, *, live: bool
    ) -> None:
        """Get the sample its outcome, now or later. A `live` frame never waits for the link."""
        step = self.decider.decide(observation, scene)
        if isinstance(step, Offload):
            assert self.link is not None
            self.link.submit(observation.sample, partial(self._end, step, live), live=live)
        else:
            self.delivery.send(step)

    def _end(self, offload: Offload, live: bool, answer: Answer | LinkError) -> None:
        if isinstance(answer, LinkError):
            first, *followers = self.decider.fall_back(offload, answer.reason)
            self._deliver([replace(first, lacked_a_link=not answer.is_final), *followers])
            return
        model, asked, reply = self.local_model, offload.observation, answer.reply
        assert asked.reading is not None
        verdict, cost = model.task.judge(asked.reading, reply), model.pricing.price(answer)
        outcomes = self.decider.settle(offload, verdict, cost, model.task.spelled(reply.label))
        if model.student and asked.question:
            learned = self.study.start(partial(model.student.learn, asked.question, verdict, reply))
            # A live frame does not wait for the learner. Any other does, so that a run repeats.
            if not live:
                learned.result()
        self._deliver(outcomes)

    def _deliver(self, outcomes: list[Outcome]) -> None:
        self.delivery.send(outcomes)
        self.delivery.write_in_background()


def _needed_size(fit: ImageFit, is_encoded: bool, is_glance: bool, size: Size) -> Size:
    """What serves the gate and, unless this is only a glance, the model."""
    width, height = DETAIL if is_glance else fit.scaled(size)
    if is_encoded:
        return max(width, DETAIL[0]), max(height, DETAIL[1])
    # A raw frame gets just this size, so it must keep the proportions that the model wants.
    factor = max(GRID[0] / width, GRID[1] / height, 1)
    return round(width * factor), round(height * factor)
