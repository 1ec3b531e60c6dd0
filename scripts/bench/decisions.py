"""Each policy's time to decide and learn, against the round number."""

import time

import numpy as np

from edge_agent.policy import POLICY_NAMES, Costs, make_policy

FIRST_MARK = 100
_BLOCK = 10_000


def microseconds_by_round(rounds: int) -> dict[str, dict[str, dict[int, float]]]:
    """By task and policy: at each power of ten, the mean since the one before."""
    marks = [mark for power in range(9) if (mark := FIRST_MARK * 10**power) <= rounds]
    tasks = {"binary": Costs.for_binary(0.7, 1), "many classes": Costs.for_many_classes()}
    return {
        task: {
            name: _time(name, costs, marks)
            for name in POLICY_NAMES
            if costs.binary or name != "h2t2"
        }
        for task, costs in tasks.items()
    }


def _time(name: str, costs: Costs, marks: list[int]) -> dict[int, float]:
    policy = make_policy(name, costs, seed=0, horizon=marks[-1], thresholds=[0.7])
    rng, means, played = np.random.default_rng(0), {}, 0
    for mark in marks:
        taken_s, first = 0.0, played
        while played < mark:
            count = min(_BLOCK, mark - played)
            chance = rng.beta(0.4, 0.4, count) if costs.binary else rng.beta(1.2, 0.9, count)
            columns = (
                (chance * 255.999).astype(int),
                rng.integers(1 if costs.binary else 1000, size=count),
                (rng.random(count) < chance).astype(float),
                rng.uniform(0.15, 0.45, count),
            )
            block = list(zip(*(column.tolist() for column in columns), strict=True))
            started_s = time.process_time()
            for level, predicted, label, cost in block:
                if (decision := policy.decide(level, predicted)).offload:
                    policy.learn(decision, label, cost)
            taken_s += time.process_time() - started_s
            played += count
        means[mark] = 1e6 * taken_s / (mark - first)
    return means
