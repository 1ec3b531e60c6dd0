"""The report's charts, drawn from the runs in its tables. Each is narrow enough for a phone."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from edge_agent.lab import charts
from edge_agent.lab.play import OfflineOptimal, Run
from edge_agent.lab.trace import Trace
from edge_agent.policy import LEVELS, Action

_SIZE_INCHES = (4.6, 4.2)
_LEVELS_PER_BIN = 8
_ACTION_COLOURS = {
    Action.OFFLOAD: "#f2b45c",
    Action.NEGATIVE: "#b4c6d6",
    Action.POSITIVE: "#5f87a8",
}


def cost_so_far(runs: Sequence[Run]) -> Figure:
    panel, counts = _over_time(runs[0], "cost per sample so far")
    counts = counts[counts > counts[-1] // 100]
    for run in runs:
        panel.plot(counts, run.paid.cumsum()[counts - 1] / counts, **charts.line(run.policy.name))
    panel.set_ylim(0, None)
    return _with_legend(panel)


def regret_so_far(runs: Sequence[Run], best: Run) -> Figure:
    panel, counts = _over_time(runs[0], "regret so far")
    optimum = next(run for run in runs if isinstance(run.policy, OfflineOptimal))
    for run in runs:
        # Its steep line would flatten the others.
        if run.policy.name != "always-offload" or run is best:
            regret = (run.paid - optimum.paid).cumsum()[counts - 1]
            panel.plot(counts, regret, **charts.line(run.policy.name))
    return _with_legend(panel)


def forecasts(trace: Trace, runs: Sequence[Run]) -> Figure:
    """Forecasts are taken from the decisions, since a policy's own curve may have another axis.

    With many classes, that of hi-bayes is over levels that it has shifted for each class.
    """
    panel = _panel("level", "labelled positive" if trace.binary else "local class is right")
    levels, truths, counts = charts.observed_curve(trace, _LEVELS_PER_BIN)
    sizes = 6 + 120 * np.sqrt(counts / counts.max())
    panel.scatter(levels, truths, sizes, "#888888", alpha=0.7, lw=0, label="the trace", zorder=5)
    for run in runs:
        if run.forecast is not None and not np.isnan(run.forecast).any():
            expected = charts.observed_curve(Trace(trace.level, run.forecast), _LEVELS_PER_BIN)[1]
            panel.plot(levels, expected, **charts.line(run.policy.name))
    panel.set(xlim=(-4, LEVELS + 3), ylim=(-0.04, 1.04))
    panel.yaxis.set_major_formatter(PercentFormatter(1))
    return _with_legend(panel)


def decisions(trace: Trace, runs: Sequence[Run]) -> Figure:
    """A strip a policy, in which each bin of levels is split by what was done with its samples."""
    panel = _panel("level", "")
    words = {Action.OFFLOAD: "offloaded", Action.POSITIVE: "accepted"}
    if trace.binary:
        words |= {Action.POSITIVE: "said positive", Action.NEGATIVE: "said negative"}
    edges = np.arange(0, LEVELS + 1, _LEVELS_PER_BIN)
    counts = np.histogram(trace.level, edges)[0].clip(1)
    for row, run in enumerate(runs):
        base = np.full(len(counts), row + 0.4)
        for action, word in words.items():
            top = base - 0.8 * np.histogram(trace.level[run.actions == action], edges)[0] / counts
            colour = _ACTION_COLOURS[action]
            panel.stairs(top, edges, baseline=base, fill=True, color=colour, lw=0, label=word)
            base = top
    panel.set_yticks(range(len(runs)), [f"{r.policy.name}\n{r.offload_share:.1%}" for r in runs])
    panel.tick_params(axis="y", labelsize=8.5)
    panel.set(xlim=(0, LEVELS), ylim=(len(runs) - 0.5, -0.5))
    panel.grid(False)
    return _with_legend(panel)


def against_price(
    sweeps: Mapping[str, Mapping[float, Run]], up: str, value: Callable[[Run, float], float]
) -> Figure:
    """A dot for each row of the price tables, above its price."""
    panel = _panel("price of an offload", up)
    for name, sweep in sweeps.items():
        values = [value(run, price) for price, run in sweep.items()]
        panel.plot([f"{price:g}" for price in sweep], values, marker="o", **charts.line(name))
    return _with_legend(panel)


def _panel(across: str, up: str) -> Axes:
    return Figure(_SIZE_INCHES).add_subplot(xlabel=across, ylabel=up)


def _over_time(run: Run, up: str) -> tuple[Axes, np.ndarray]:
    """A panel, and the sample counts at which to draw."""
    charts.count_samples(panel := _panel("", up))
    return panel, np.unique(np.linspace(1, len(run.paid), 300).astype(int))


def _with_legend(panel: Axes) -> Figure:
    figure = panel.figure
    assert isinstance(figure, Figure)
    charts.add_legend(figure, columns=2)
    return figure
