"""The look that every plot shares. Importing this needs the `plot` extra."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter
from numpy.typing import NDArray

from edge_agent.lab.trace import Trace

STYLE: dict[Any, Any] = {
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4,
    "figure.constrained_layout.use": True,
    "svg.fonttype": "none",
    "text.parse_math": False,
}
# Okabe and Ito's colours, which colour-blind readers can tell apart.
_LINES: dict[str, dict[str, Any]] = {
    "hi-bayes": {"color": "#0072b2", "linewidth": 2.2, "zorder": 3},
    "hi-lcb-2d": {"color": "#d55e00"},
    "hedge-hi-restart": {"color": "#009e73"},
    "hedge-hi": {"color": "#cc79a7"},
    "h2t2": {"color": "#e69f00"},
    "hil-f": {"color": "#56b4e9"},
    "fixed": {"color": "#7a5c45"},
    "always-local": {"color": "#888888", "linestyle": ":"},
    "always-offload": {"color": "#888888", "linestyle": "-."},
    "offline-optimal": {"color": "black", "linestyle": "--", "linewidth": 1.1, "zorder": 4},
}
_OWN_COLOURS = ("#9a5fe0", "#e6194b", "#8a9a00", "#00a5a5", "#e040c0")


def line(policy: str) -> dict[str, Any]:
    """Arguments for `plot` that give a policy the same line everywhere."""
    own = {"color": _OWN_COLOURS[sum(map(ord, policy)) % len(_OWN_COLOURS)], "linewidth": 2.2}
    # Matplotlib leaves a label that starts with an underscore out of the legend.
    return {"label": " " * policy.startswith("_") + policy, **_LINES.get(policy, own)}


def add_legend(figure: Figure, columns: int = 5) -> None:
    """One legend below all panels."""
    handles = (handle for panel in figure.axes for handle in panel.get_legend_handles_labels()[0])
    distinct = {handle.get_label(): handle for handle in handles}
    figure.legend(handles=distinct.values(), loc="outside lower center", ncols=columns)


def count_samples(panel: Axes) -> None:
    """Make the x axis one of sample counts."""
    panel.set_xlabel("samples")
    panel.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    panel.locator_params(axis="x", nbins=3, integer=True)


def observed_curve(trace: Trace, levels_per_bin: int) -> tuple[NDArray[Any], ...]:
    """For each bin that has samples: their mean level, mean truth and number."""
    bins = trace.level // levels_per_bin
    counts = np.bincount(bins)
    seen = counts > 0
    means = (
        np.bincount(bins, values)[seen] / counts[seen] for values in (trace.level, trace.best_truth)
    )
    return (*means, counts[seen])
