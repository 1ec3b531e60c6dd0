"""How often the status page's intervals hold the truth, on traces where every label is known.

python scripts/coverage_of_estimates.py [--runs N] [--samples N] [--policy NAME] [TRACE ...]

Without traces it uses those of the bundled models.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from studies.bundled_traces import bundled_traces

from edge_agent.formats.fitting import aligned
from edge_agent.lab.play import play
from edge_agent.lab.trace import Trace, read_trace
from edge_agent.policy import Action, Costs, Decision, make_policy
from edge_agent.policy.fixed import first_positive_level
from edge_agent.records import Outcome, Result, Sample
from edge_agent.status.estimate import begin_period, total
from edge_agent.status.ledger import Ledger, Totals

STREAMS = ("steady", "bursts", "new scene", "labels flip")
POLICIES = ("hi-bayes", "hedge-hi", "h2t2", "hi-lcb-2d", "fixed")
PRICES = (0.05, 0.1, 0.3)


def stream(trace: Trace, kind: str, samples: int, seed: int) -> Trace:
    """Rows drawn at random. The two drifts set in at a random point of the middle half."""
    random = np.random.default_rng(seed)
    rows = random.integers(len(trace), size=samples)
    later = np.arange(samples) >= random.uniform(0.25, 0.75) * samples
    if kind == "bursts":
        rows = rows[np.cumsum(random.random(samples) < 0.05)]
    drawn = trace.take(rows)
    if kind == "new scene":  # The scores change, and no longer say anything about the labels.
        level = np.where(later, random.integers(256, size=samples), drawn.level)
        return replace(drawn, level=level)
    if kind == "labels flip":  # A third of them, with nothing to see in the scores.
        flipped = later & (random.random(samples) < 1 / 3)
        return replace(drawn, truth=np.where(flipped, 1 - drawn.truth, drawn.truth))
    return drawn


def measure(trace: Trace, name: str, costs: Costs, seed: int) -> tuple[Totals, dict[str, float]]:
    """The estimates after one run, and the true values of what they estimate."""
    ledger = Ledger()
    begin_period(ledger, name, costs)
    local, sample = Result("", decided_by="local"), Sample("")
    server = Result("", decided_by="server", cost=costs.offload)

    def note(rows: Trace, decisions: list[Decision]) -> None:
        for decision, truth in zip(decisions, rows.truth.tolist(), strict=True):
            result, target = (server, truth) if decision.offload else (local, None)
            ledger.add(Outcome(sample, result, decision, target))

    policy = make_policy(name, costs, seed=seed, horizon=len(trace), thresholds=[0.8])
    run = play(policy, trace, note)
    positive = costs.says_positive(trace.truth)
    plain = trace.level >= first_positive_level(costs)
    truths = {
        "false_alarms": np.sum((run.actions == Action.POSITIVE) & ~positive),
        "always_local": costs.false_negative * np.sum(~plain & positive)
        + costs.false_positive * np.sum(plain & ~positive),
        "local": ledger.local,
    }
    if costs.binary:
        truths["misses"] = np.sum((run.actions == Action.NEGATIVE) & positive)
    return total(ledger.period), truths


def coverage(traces: list[Trace], name: str, kind: str, runs: int, samples: int) -> list[float]:
    """The share of intervals that hold, for disagreements and for always-local; then the median
    truth, estimate and limits of all disagreement, as shares of the local answers."""
    held, held_always_local, shares = [], [], []
    for seed in range(runs):
        trace, price = traces[seed % len(traces)], PRICES[seed // len(traces) % len(PRICES)]
        costs = Costs(trace.binary, 0.7 if trace.binary else 1, 1, price)
        totals, truths = measure(stream(trace, kind, samples, seed), name, costs, seed)
        local = truths.pop("local")
        for key, truth in truths.items():
            figure = getattr(totals, key)
            holds = figure.low - 1e-6 <= truth <= figure.high + 1e-6
            (held_always_local if key == "always_local" else held).append(holds)
        if local:
            both = totals.misses + totals.false_alarms
            truth = truths.get("misses", 0) + truths["false_alarms"]
            shares.append(np.array([truth, both.estimate, both.low, both.high]) / local)
    return [np.mean(held), np.mean(held_always_local), *np.median(shares, axis=0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("traces", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--samples", type=int, default=20_000)
    parser.add_argument("--policy", action="append")
    arguments = parser.parse_args()
    traces = [read_trace(path) for path in arguments.traces] or list(bundled_traces().values())
    table = [["policy", "stream", "held", "always-local held", "true", "estimate", "low", "high"]]
    for name in arguments.policy or POLICIES:
        usable = [trace for trace in traces if trace.binary or name != "h2t2"]
        for kind in STREAMS:
            figures = coverage(usable, name, kind, arguments.runs, arguments.samples)
            table.append([name, kind, *(f"{figure:.1%}" for figure in figures)])
    print(aligned(table))


if __name__ == "__main__":
    main()
