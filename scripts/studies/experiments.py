"""The papers' experiments as numbers. `reproduce.py` draws them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.formats.own_policy import build_policy
from edge_agent.lab.play import OfflineOptimal, Run, play
from edge_agent.lab.trace import Trace
from edge_agent.policy import Costs

POINTS_IN_TIME = 100


@dataclass(frozen=True)
class Setting:
    """The defaults are those of HI-LCB-2D's figure 2."""

    false_positive: float = 0.7
    false_negative: float = 1.0
    offload: float = 0.3
    alpha: float = 0.52
    tau: int = 500

    def costs(self, binary: bool) -> Costs:
        if binary:
            return Costs.for_binary(self.false_positive, self.false_negative)
        return Costs.for_many_classes(offload=self.offload)


class Means(NamedTuple):
    cost: float
    accuracy: float
    offload_share: float
    cost_so_far: NDArray[np.float64]
    """The total at each of `checkpoints`."""


def checkpoints(samples: int) -> NDArray[np.int_]:
    return np.linspace(0, samples, POINTS_IN_TIME + 1)[1:].astype(int)


@dataclass(frozen=True)
class Experiment:
    """Every policy meets the same seeded streams. `tick` is called after each measurement."""

    samples: int
    runs: int
    seed: int
    tick: Callable[[], object]

    def measure(self, policy: str, scenes: Sequence[Trace], setting: Setting) -> Means:
        """Average over streams that show each scene in turn, for equal stretches."""
        figures = []
        for run in range(self.runs):
            seed = self.seed * self.runs + run
            plays = _play(policy, self._stretches(scenes, setting, seed), setting, seed)
            paid = np.concatenate([each.paid for each in plays])
            errors = sum(each.misses + each.false_alarms for each in plays)
            offloads = sum(each.offloads for each in plays)
            so_far = paid.cumsum()[checkpoints(len(paid)) - 1]
            figures.append((paid.mean(), 1 - errors / len(paid), offloads / len(paid), so_far))
        self.tick()
        return Means(*(np.mean(column, axis=0) for column in zip(*figures, strict=True)))

    def _stretches(self, scenes: Sequence[Trace], setting: Setting, seed: int) -> list[Trace]:
        random, stretches = np.random.default_rng(seed), []
        for scene in scenes:
            rows = random.integers(len(scene), size=self.samples // len(scenes))
            # The paper asks only for independent costs with the given mean.
            cost = setting.offload * random.uniform(0.5, 1.5, len(rows))
            stretches.append(replace(scene.take(rows), cost=cost))
        return stretches


def _play(name: str, stretches: Sequence[Trace], setting: Setting, seed: int) -> list[Run]:
    costs = setting.costs(stretches[0].binary)
    if name == OfflineOptimal.name:
        return [play(OfflineOptimal(costs, stretch), stretch) for stretch in stretches]
    horizon = sum(map(len, stretches))
    policy = build_policy(
        name, costs, seed=seed, horizon=horizon, alpha=setting.alpha, tau=setting.tau
    )
    return [play(policy, stretch) for stretch in stretches]
