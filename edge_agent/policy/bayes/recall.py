"""Remembering scenes that have ended, so that each night need not be learned anew."""

from copy import deepcopy
from typing import Any, Self

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.bayes.bursts import Bursts
from edge_agent.policy.bayes.curve import LabelCounts
from edge_agent.policy.bayes.scale import BANDS
from edge_agent.policy.bayes.scene import SceneWatch, Traffic

PAST_SCENES = 2
RETURN_LEAD = 12.0
"""The log of the likelihood ratio at which a past scene is taken to be back."""
STRAY_SHARE = 0.002
"""Any scene may put this share of its samples in any band, so one sample proves little."""


class Scene:
    """All that was learned while the levels kept one histogram."""

    def __init__(self) -> None:
        self.counts, self.traffic = LabelCounts(), Traffic()
        self.watch, self.bursts = SceneWatch(), Bursts()
        self.age = 0
        """Its rounds since the labels last changed, less those in which no label came."""
        self.stop_test()

    def successor(self) -> Self:
        """A new scene, which starts from this one's labels."""
        fresh = type(self)()
        fresh.counts, fresh.bursts.correlation = deepcopy(self.counts), self.bursts.correlation
        return fresh

    def stop_test(self) -> None:
        self.evidence = [0.0] * BANDS
        """Per band, the log of how much likelier a sample is here than in the present scene."""
        self.lead = 0.0
        """Page's test for this scene's return: the evidence since its likeliest moment."""

    def compare_with(self, present: Self) -> None:
        here, there = self.watch.past, present.watch.past
        if here.any() and there.any():
            ratios = (here / here.sum() + STRAY_SHARE) / (there / there.sum() + STRAY_SHARE)
            repeats = max(self.bursts.correlation_time, present.bursts.correlation_time)
            self.evidence = (np.log(ratios) / repeats).round(3).tolist()

    def state(self) -> dict[str, Any]:
        return {
            "curve": self.counts.state(),
            "traffic": self.traffic.state(),
            "scene": self.watch.state(),
            "bursts": self.bursts.state(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.counts.restore(state["curve"])
        self.traffic.restore(state["traffic"])
        self.watch.restore(state["scene"])
        self.bursts.restore(state["bursts"])

    def past_state(self) -> dict[str, Any]:
        return self.state() | {"age": self.age, "evidence": list(self.evidence), "lead": self.lead}

    @classmethod
    def restored_past(cls, state: dict[str, Any]) -> Self:
        self = cls()
        self.restore(state)
        self.age, self.lead = saved.whole(state["age"]), saved.number(state["lead"])
        self.evidence = saved.numbers(state["evidence"], BANDS, -RETURN_LEAD, RETURN_LEAD)
        return self
