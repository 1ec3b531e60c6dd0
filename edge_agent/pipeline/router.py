"""Takes each decision where it has to go: to delivery, or over the link and back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from edge_agent.link.failure import LinkError
from edge_agent.pipeline.decider import Decider, Offload
from edge_agent.pipeline.delivery import Delivery
from edge_agent.pipeline.local_model import LocalModel, Observation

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

    def route(self, observation: Observation, *, live: bool) -> None:
        """Get the sample its outcome, now or later. A `live` frame never waits for the link."""
        step = self.decider.decide(observation)
        if isinstance(step, Offload):
            assert self.link is not None
            self.link.submit(observation.sample, partial(self._end, step), live=live)
        else:
            self.delivery.send(step)

    def _end(self, offload: Offload, answer: Answer | LinkError) -> None:
        if isinstance(answer, LinkError):
            outcomes = self.decider.fall_back(offload, answer.reason)
        else:
            assert offload.observation.reading is not None
            task, cost = self.local_model.task, self.local_model.pricing.price(answer)
            verdict = task.judge(offload.observation.reading, answer.reply)
            outcomes = self.decider.settle(offload, verdict, cost, task.spelled(answer.reply.label))
        self.delivery.send(outcomes)
        self.delivery.write_in_background()
