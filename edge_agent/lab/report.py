"""A replay as one self-contained HTML page."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from html import escape

from matplotlib import rc_context
from matplotlib.figure import Figure

from edge_agent.lab import charts, figures, summary
from edge_agent.lab.play import OfflineOptimal, Run, play
from edge_agent.lab.settings import ReplaySettings
from edge_agent.lab.trace import Trace

MAX_SWEEP_ROWS = 50_000
_PRICE_SHARES = (0.03, 0.1, 0.2, 0.35, 0.5, 0.7, 1.0)
"""The swept prices, as shares of the price from which offloading never pays."""
_UNMOVED_BY_PRICE = ("fixed", "always-local", "always-offload")
_SWEPT: dict[str, Callable[[Run, float], float]] = {
    "percent offloaded": lambda run, _: 100 * run.offload_share,
    "cost of errors per sample": lambda run, price: run.cost_per_sample - price * run.offload_share,
}
_LEFT_OUT_ON_PHONES = ("offloads", "per sample", "regret")
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Replay of {name}</title>
<style>
:root {{ color-scheme: light dark; --rule: #8884; --best: #2e9e6b2b }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 1.5rem auto;
  padding: 0 .75rem }}
h1 {{ font-size: 1.3rem }}
h2 {{ font-size: 1.15rem; margin: 2rem 0 .5rem }}
h1, h2, p, summary, code {{ overflow-wrap: anywhere }}
header {{ background: var(--best); border-radius: .5rem; padding: .1rem 1rem }}
header h2 {{ margin-top: .8rem }}
code {{ display: block; padding: .6rem; background: Canvas; user-select: all }}
code span {{ display: inline-block }}
div {{ overflow-x: auto }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid var(--rule); text-align: right }}
tr > :first-child {{ text-align: left }}
.marked {{ background: var(--best); font-weight: 600 }}
small {{ display: block; font-weight: 400; opacity: .75 }}
summary {{ padding: .4rem 0; cursor: pointer }}
figure {{ display: flex; flex-wrap: wrap; gap: 1rem; justify-content: center; margin: 1rem 0 }}
svg {{ flex: 1 1 20rem; min-width: 0; max-width: 30rem; height: auto; fill: currentColor }}
@media (max-width: 40rem) {{
  table {{ font-size: .75rem }}
  th, td {{ padding: .3rem .2rem }}
  .wide {{ display: none }}
}}
</style>
<h1>Replay of {name}</h1>
{body}
</html>
"""


def report_page(
    name: str, setting: str, trace: Trace, runs: Mapping[str, Run], settings: ReplaySettings
) -> str:
    """`runs` are keyed by what `--policy` takes."""
    ranked = summary.ranked(runs)
    best = ranked[choice := summary.best_live(ranked)]
    options = settings.live_options(choice, best.policy.costs)
    notes = {best.policy.name: "best", OfflineOptimal.name: "cannot be run live"}
    with rc_context(charts.STYLE):
        body = [
            f"<header><h2>Use {escape(best.policy.name)}</h2>",
            _paragraph(summary.describe_best(ranked)),
            f"<p><code>{' '.join(f'<span>{escape(each)}</span>' for each in options)}</code></p>",
            "</header>",
            _paragraph(setting),
            _table(summary.comparison(ranked), best.policy.name, notes),
            _paragraph(summary.describe_optimum(ranked)),
            *_price_section(trace, ranked, settings),
            "<h2>Cost over time</h2>",
            _paragraph("Exploring is paid for early. Regret levels off once a policy has learned."),
            _figures(
                ("Cost per sample", figures.cost_so_far(list(ranked.values()))),
                ("Regret", figures.regret_so_far(list(ranked.values()), best)),
            ),
            "<h2>What happened at each level</h2>",
            _paragraph(
                "Dots are the whole trace, of which a policy sees only what it offloads. A line is "
                "what a policy expected of the same samples when it met them. The bars show all "
                "that each policy did, exploring included, beside the share that it offloaded."
            ),
            _figures(
                ("Labels and forecasts", figures.forecasts(trace, list(ranked.values()))),
                ("Decisions", figures.decisions(trace, list(ranked.values()))),
            ),
        ]
    return _PAGE.format(name=escape(name), body="\n".join(body))


def _price_section(trace: Trace, ranked: Mapping[str, Run], settings: ReplaySettings) -> list[str]:
    swept = trace.take(slice(MAX_SWEEP_ROWS))
    settings = replace(settings, hours=settings.hours * len(swept) / len(trace))
    costs = ranked[OfflineOptimal.name].policy.costs
    dearest = costs.dearest_useful_offload or 1
    prices = {float(f"{share * dearest:.2g}") for share in _PRICE_SHARES}
    if costs.offload is not None:
        prices.add(costs.offload)

    def run_at(name: str, price: float) -> Run:
        # A second run at the table's price would make other random choices, and disagree with it.
        if price == costs.offload and len(swept) == len(trace):
            return ranked[name]
        policy = settings.policy_for(name, replace(costs, offload=price), swept)
        return play(policy, swept, allowance=settings.allowance(swept))

    names = sorted(ranked, key=lambda name: name == OfflineOptimal.name)
    sweeps = {
        ranked[name].policy.name: {price: run_at(name, price) for price in sorted(prices)}
        for name in names
        if name not in _UNMOVED_BY_PRICE
    }
    given = "" if costs.offload is None else f"{costs.offload:g}"
    tables = {name: _table(summary.by_price(sweep), given, {}) for name, sweep in sweeps.items()}
    lead, *others = tables
    return [
        "<h2>At which price?</h2>",
        _paragraph(
            f"Each row is {lead} on {len(swept):,} samples, at that price for an offload. "
            "The other policies follow."
        ),
        tables[lead],
        *(f"<details><summary>{escape(name)}</summary>{tables[name]}</details>" for name in others),
        _figures(*((up, figures.against_price(sweeps, up, by)) for up, by in _SWEPT.items())),
    ]


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _table(rows: Sequence[Sequence[str]], marked: str, notes: Mapping[str, str]) -> str:
    """`marked` and `notes` name rows by their first cell."""
    classes = [' class="wide"' * (title in _LEFT_OUT_ON_PHONES) for title in rows[0]]
    lines = []
    for row in rows:
        tag, cells = "th" if row is rows[0] else "td", [escape(cell) for cell in row]
        if row[0] in notes:
            cells[0] += f"<small>{notes[row[0]]}</small>"
        lines.append('<tr class="marked">' if row[0] == marked else "<tr>")
        lines += (f"<{tag}{how}>{cell}</{tag}>" for how, cell in zip(classes, cells, strict=True))
        lines.append("</tr>")
    return f"<div><table>{''.join(lines)}</table></div>"


def _figures(*titled: tuple[str, Figure]) -> str:
    drawings = []
    for title, figure in titled:
        text, metadata = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=metadata)
        # Ink and grid take the page's colours, so that one drawing serves both themes.
        svg = text.getvalue().partition("<svg")[2].replace(": #000000", ": currentColor")
        svg = svg.replace(f": {charts.STYLE['grid.color']}", ": var(--rule)")
        drawings.append(f'<svg role="img" aria-label="{title}"{svg}')
    return f"<figure>{''.join(drawings)}</figure>"
