"""A replay as one self-contained HTML page."""

import io
from collections.abc import Sequence
from dataclasses import replace
from html import escape

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from edge_agent.lab import charts, summary
from edge_agent.lab.play import OfflineOptimal, Run, play
from edge_agent.lab.settings import ReplaySettings
from edge_agent.lab.trace import Trace
from edge_agent.policy import LEVELS, Action, Costs

MAX_SWEEP_ROWS = 50_000
_PRICE_SHARES = (0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
"""The swept prices, as shares of the price from which offloading never pays."""
_PER_CLASS_NOTE = " hi-bayes also adjusts its curve for each class, which is not drawn."
_WIDTH_INCHES = 9
_ACTION_COLOURS = {
    Action.NEGATIVE: "#c9d7e3",
    Action.OFFLOAD: "#f2b45c",
    Action.POSITIVE: "#5f87a8",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Replay of {name}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1c2329; background: white;
  max-width: 56rem; margin: 2rem auto; padding: 0 1rem }}
h1 {{ font-size: 1.6rem; overflow-wrap: anywhere }}
h2 {{ font-size: 1.2rem; margin: 2.5rem 0 0 }}
div {{ overflow-x: auto }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: right;
  white-space: nowrap }}
tr > :first-child {{ text-align: left }}
svg {{ width: 100%; min-width: 36rem; height: auto }}
</style>
<h1>Replay of {name}</h1>
{body}
</html>
"""


def report_page(
    name: str, setting: str, trace: Trace, runs: Sequence[Run], settings: ReplaySettings
) -> str:
    swept = trace.take(slice(MAX_SWEEP_ROWS))
    prices = _sweep_prices(runs[0].policy.costs)
    with rc_context(charts.STYLE):
        body = [
            f"<p>{escape(setting)}</p>",
            _table(summary.comparison(runs)),
            f"<p>{escape(summary.describe_optimum(runs))}</p>",
            _section(
                "Cost over time",
                "Exploring is paid for early. A policy has learned once its regret levels off.",
                _cost_over_time(runs),
            ),
            _section(
                "What was learned",
                "Dots are the whole trace, of which a policy sees only what it offloads. Shading "
                "gives 90% bounds. The bars show what each policy does at the end of the trace."
                + ("" if trace.binary else _PER_CLASS_NOTE),
                _learned(trace, runs),
            ),
            _section(
                "Errors against offloads, as the price varies",
                f"Each point is a fresh replay of {len(swept):,} samples, with an offload priced "
                f"at {', '.join(f'{price:g}' for price in prices)}. Lower left is better.",
                _trade_off(swept, runs, prices, settings),
            ),
        ]
    return _PAGE.format(name=escape(name), body="\n".join(body))


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"
        for tag, row in zip(["th"] + ["td"] * (len(rows) - 1), rows, strict=True)
    )
    return f"<div><table>{''.join(lines)}</table></div>"


def _section(title: str, caption: str, figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(
        text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = text.getvalue().partition("<svg")[2]
    return f'<h2>{title}</h2><p>{caption}</p><div><svg role="img" aria-label="{title}"{svg}</div>'


def _cost_over_time(runs: Sequence[Run]) -> Figure:
    figure = Figure((_WIDTH_INCHES, 3.8))
    mean, regret = figure.subplots(1, 2)
    rounds = len(runs[0].paid)
    counts = np.unique(np.linspace(1, rounds, 300).astype(int))
    totals = {run.policy.name: run.paid.cumsum()[counts - 1] for run in runs}
    settled = counts > rounds // 100
    for name, total in totals.items():
        mean.plot(counts[settled], (total / counts)[settled], **charts.line(name))
        if name != "always-offload" or name == runs[0].policy.name:
            regret.plot(counts, total - totals[OfflineOptimal.name], **charts.line(name))
    mean.set(ylabel="cost per sample so far", ylim=(0, None))
    regret.set(ylabel="regret so far")
    for panel in (mean, regret):
        charts.count_samples(panel)
    charts.add_legend(figure)
    return figure


def _learned(trace: Trace, runs: Sequence[Run]) -> Figure:
    reports = {run.policy.name: run.policy.report() for run in runs}
    del reports["always-offload"]
    heights = (3, 0.3 * len(reports))
    figure = Figure((_WIDTH_INCHES, sum(heights) + 1.2))
    curves, bars = figure.subplots(2, sharex=True, height_ratios=heights)
    levels, truths, counts = charts.observed_curve(trace, levels_per_bin=8)
    sizes = 6 + 120 * np.sqrt(counts / counts.max())
    curves.scatter(levels, truths, sizes, "#555555", alpha=0.6, lw=0, label="the trace", zorder=5)
    # Several curves would hide one another, so the first policy that has one is drawn.
    for name, report in reports.items():
        if curve := report.curve:
            style = charts.line(name)
            curves.plot(curve.mean, **style)
            curves.fill_between(
                range(LEVELS), curve.low, curve.high, color=style["color"], alpha=0.15, linewidth=0
            )
            break
    curves.set(ylabel="positive" if trace.binary else "local class is right", ylim=(-0.04, 1.04))
    curves.yaxis.set_major_formatter(PercentFormatter(1))
    curves.legend()
    for row, report in enumerate(reports.values()):
        actions = np.array(report.actions)
        for action, colour in _ACTION_COLOURS.items():
            edges = np.flatnonzero(np.diff(actions == action, prepend=False, append=False))
            spans = [(start - 0.5, stop - start) for start, stop in edges.reshape(-1, 2)]
            bars.broken_barh(spans, (row - 0.4, 0.8), color=colour, linewidth=0)
    bars.set_yticks(range(len(reports)), reports)
    bars.set(xlabel="level", xlim=(-3, LEVELS + 2), ylim=(len(reports) - 0.5, -0.5))
    bars.grid(False)
    words = {Action.OFFLOAD: "offloads", Action.POSITIVE: "accepts"}
    if trace.binary:
        words = {Action.NEGATIVE: "says negative", **words, Action.POSITIVE: "says positive"}
    keys = [Patch(color=_ACTION_COLOURS[action], label=word) for action, word in words.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))
    return figure


def _sweep_prices(costs: Costs) -> list[float]:
    never_pays = costs.dearest_useful_offload
    return [float(f"{share * (never_pays or 1):.2g}") for share in _PRICE_SHARES]


def _trade_off(
    trace: Trace, runs: Sequence[Run], prices: Sequence[float], settings: ReplaySettings
) -> Figure:
    figure = Figure((_WIDTH_INCHES, 4.2))
    panel = figure.subplots()
    costs = runs[0].policy.costs
    for name in (run.policy.name for run in runs):
        unmoved = name in ("fixed", "always-local", "always-offload")
        points = []
        for price in prices[:1] if unmoved else prices:
            run = play(settings.policy_for(name, replace(costs, offload=price), trace), trace)
            points.append((run.offload_share, run.cost_per_sample - price * run.offload_share))
        style = charts.line(name)
        style["marker"] = "o"
        if unmoved:
            marker = {"always-local": "s", "always-offload": "D"}.get(name, "*")
            style |= {"linestyle": "", "marker": marker, "markersize": 8}
        panel.plot(*zip(*points, strict=True), **style)
    panel.set(xlabel="share offloaded", ylabel="cost of errors per sample")
    panel.xaxis.set_major_formatter(PercentFormatter(1))
    charts.add_legend(figure)
    return figure
