"""The words and the table that compare runs, for the terminal and the report alike."""

from collections.abc import Mapping

from edge_agent.lab.play import OfflineOptimal, Run
from edge_agent.lab.trace import Trace
from edge_agent.policy import DEFAULT_POLICY, LEVELS, Action, Costs


def ranked(runs: Mapping[str, Run]) -> dict[str, Run]:
    """The cheapest first. Among equals, the one that offloads least."""
    return dict(sorted(runs.items(), key=lambda item: (item[1].total_cost, item[1].offloads)))


def best_live(runs: Mapping[str, Run]) -> str:
    return next(name for name in ranked(runs) if name != OfflineOptimal.name)


def comparison(runs: Mapping[str, Run]) -> list[list[str]]:
    """A header and one row a run, the cheapest first. One of them is the offline optimum."""
    optimum = runs[OfflineOptimal.name]
    table = [
        ["policy", "offloads", "share", *_errors(optimum), "total cost", "per sample", "regret"]
    ]
    decimals = _decimals(max(run.total_cost for run in runs.values()), digits=4)
    mean_decimals = _decimals(max(run.cost_per_sample for run in runs.values()), digits=4)
    for run in ranked(runs).values():
        costs = f"{run.total_cost:,.{decimals}f}", f"{run.cost_per_sample:,.{mean_decimals}f}"
        regret = f"{run.total_cost - optimum.total_cost:+z,.{decimals}f}"
        offloads = f"{run.offloads:,}", f"{run.offload_share:.1%}"
        table.append([run.policy.name, *offloads, *_errors(run).values(), *costs, regret])
    return table


def by_price(sweep: Mapping[float, Run]) -> list[list[str]]:
    """A header and one row for each price of an offload."""
    rows = [
        [f"{price:g}", f"{run.offload_share:.1%}", *_errors(run).values()]
        for price, run in sweep.items()
    ]
    return [["price", "share offloaded", *_errors(next(iter(sweep.values())))], *rows]


def _errors(run: Run) -> dict[str, str]:
    if run.policy.costs.binary:
        return {"misses": f"{run.misses:,.0f}", "false alarms": f"{run.false_alarms:,.0f}"}
    return {"errors": f"{run.false_alarms:,.0f}"}


def describe_costs(costs: Costs, offload: str) -> str:
    errors = (
        f"A false alarm costs {costs.false_positive:g}, a miss {costs.false_negative:g}"
        if costs.binary
        else f"An error costs {costs.false_positive:g}"
    )
    return f"{errors} and an offload {offload}."


def describe_labels(trace: Trace) -> str:
    words = []
    if trace.true_label is not None:
        words.append("Policies learn from the server's labels, and are scored by the true ones.")
    if (trace.best_truth % 1).any():
        words.append("Labels are probabilities, so errors and their costs are expected values.")
    return " ".join(words)


def describe_best(runs: Mapping[str, Run]) -> str:
    best = runs[choice := best_live(runs)]
    live = {name: run for name, run in runs.items() if name not in (choice, OfflineOptimal.name)}
    savings = [
        f"{1 - best.total_cost / run.total_cost:.1%} less than {run.policy.name}"
        for name, run in ranked(live).items()
        if name in (best_live(live), "always-local") and run.total_cost > best.total_cost
    ]
    words = f"Of the {len(live) + 1} live policies compared, {best.policy.name} costs least"
    words += f": {' and '.join(savings)}." if savings else "."
    if choice == DEFAULT_POLICY:
        words += "\nThat is the policy alone: replay cannot learn answers, as the agent does."
    return words


def describe_optimum(runs: Mapping[str, Run]) -> str:
    """The thresholds are exact, so that `--policy fixed` repeats the optimum's decisions."""
    policy = runs[OfflineOptimal.name].policy
    actions = policy.report().actions
    edges = [actions.count(Action.NEGATIVE), LEVELS - actions.count(Action.POSITIVE)]
    shown = " ".join(map(_threshold, edges if policy.costs.binary else edges[1:]))
    return (
        f"{policy.name} has seen every label, so it cannot be run live. Regret is the cost above "
        f"it.\nIts choice in hindsight: --thresholds {shown}"
    )


def _threshold(level: int) -> str:
    """The largest three-digit probability that has exactly `level` levels below it."""
    return f"{level * 1000 // LEVELS / 1000:g}"


def _decimals(largest: float, digits: int) -> int:
    """Enough to show the largest value to so many digits, in whatever unit it is."""
    exponent = int(f"{largest:e}".partition("e")[2])
    return max(1, digits - 1 - exponent)
