"""The words and the table that compare runs, for the terminal and the report alike."""

from collections.abc import Sequence

from edge_agent.lab.play import OfflineOptimal, Run
from edge_agent.policy import LEVELS, Action, Costs


def comparison(runs: Sequence[Run]) -> list[list[str]]:
    """A header and one row a run. One of them is the offline optimum."""
    optimum = _optimum(runs)
    binary = optimum.policy.costs.binary
    errors = ["misses", "false alarms"] if binary else ["errors"]
    table = [["policy", "offloads", "share", *errors, "total cost", "per sample", "regret"]]
    decimals = _decimals(max(run.total_cost for run in runs), digits=4)
    mean_decimals = _decimals(max(run.cost_per_sample for run in runs), digits=4)
    for run in runs:
        counts = [run.misses, run.false_alarms] if binary else [run.false_alarms]
        costs = f"{run.total_cost:,.{decimals}f}", f"{run.cost_per_sample:,.{mean_decimals}f}"
        regret = f"{run.total_cost - optimum.total_cost:+z,.{decimals}f}"
        offloads = f"{run.offloads:,}", f"{run.offload_share:.1%}"
        table.append([run.policy.name, *offloads, *(f"{n:,.0f}" for n in counts), *costs, regret])
    return table


def aligned(table: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:])])
        for name, *figures in table
    )


def describe_costs(costs: Costs, offload: str) -> str:
    errors = (
        f"A false alarm costs {costs.false_positive:g}, a miss {costs.false_negative:g}"
        if costs.binary
        else f"An error costs {costs.false_positive:g}"
    )
    return f"{errors} and an offload {offload}."


def describe_optimum(runs: Sequence[Run]) -> str:
    """The thresholds are exact, so that `--policy fixed` repeats the optimum's decisions."""
    policy = _optimum(runs).policy
    actions = policy.report().actions
    edges = [actions.count(Action.NEGATIVE), LEVELS - actions.count(Action.POSITIVE)]
    shown = " ".join(map(_threshold, edges if policy.costs.binary else edges[1:]))
    return f"Regret is the cost above the best fixed policy in hindsight: --thresholds {shown}"


def _threshold(level: int) -> str:
    """The largest three-digit probability that has exactly `level` levels below it."""
    return f"{level * 1000 // LEVELS / 1000:g}"


def _optimum(runs: Sequence[Run]) -> Run:
    return next(run for run in runs if isinstance(run.policy, OfflineOptimal))


def _decimals(largest: float, digits: int) -> int:
    """Enough to show the largest value to so many digits, in whatever unit it is."""
    exponent = int(f"{largest:e}".partition("e")[2])
    return max(1, digits - 1 - exponent)
