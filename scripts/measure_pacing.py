"""What pacing a budget saves over spending it first come, first served.

python scripts/measure_pacing.py [TRACE ...]

Without traces it uses those of the bundled models. An error costs 1.
"""

import argparse
from pathlib import Path

import numpy as np
from studies.bundled_traces import bundled_traces

from edge_agent.lab.trace import Trace, read_trace
from edge_agent.policy import Costs
from edge_agent.policy.bayes import HiBayes

PRICE = 0.05
PERIOD = 2000
"""Samples between renewals of the budget."""
PERIODS = 10
SHARES = (0.02, 0.05, 0.1, 0.2)


def errors_and_offloads(trace: Trace, share: float, paced: bool) -> tuple[float, int]:
    costs = (Costs.for_binary if trace.binary else Costs.for_many_classes)(offload=PRICE)
    policy = HiBayes(costs, seed=1)
    predicted = np.zeros(len(trace), int) if trace.predicted is None else trace.predicted
    errors, offloads, left = 0.0, 0, 0
    rows = zip(trace.level.tolist(), predicted.tolist(), trace.truth.tolist(), strict=True)
    for index, (level, guess, truth) in enumerate(rows):
        if index % PERIOD == 0:
            left = round(share * PERIOD)
        if paced and index % 10 == 0:
            policy.pace(left / (PERIOD - index % PERIOD))
        decision = policy.decide(level, guess)
        if decision.offload and left:
            left, offloads = left - 1, offloads + 1
            policy.learn(decision, truth, PRICE)
        else:
            errors += abs(decision.positive - truth)
    return errors, offloads


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", nargs="*", type=Path)
    traces = [read_trace(path) for path in parser.parse_args().traces] or bundled_traces().values()
    streams = [trace.resampled(PERIOD * PERIODS, seed=0) for trace in traces]
    print("budget  first come: errors, offloads  paced: errors, offloads")
    for share in SHARES:
        first_come, paced = (
            np.mean([errors_and_offloads(stream, share, pace) for stream in streams], axis=0)
            / (PERIOD * PERIODS)
            for pace in (False, True)
        )
        errors, offloads = first_come
        print(f"{share:6.0%} {errors:19.2%} {offloads:9.2%} {paced[0]:14.2%} {paced[1]:9.2%}")


if __name__ == "__main__":
    main()
