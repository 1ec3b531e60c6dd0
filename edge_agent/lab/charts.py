"""The look that every plot shares. Importing this needs the `plot` extra."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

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


def line(policy: str) -> dict[str, Any]:
    """Arguments for `plot` that give a policy the same line everywhere."""
    return {"label": policy, **_LINES[policy]}


def add_legend(figure: Figure, panels: Sequence[Axes], columns: int = 5) -> None:
    """One legend below all panels."""
    entries = {}
    for panel in panels:
        handles, labels = panel.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def checkpoints(rounds: int, first: int = 1) -> NDArray[np.int_]:
    """Sample counts up to `rounds`, evenly spaced on a logarithmic axis."""
    return np.unique(np.geomspace(first, rounds, 120).round().astype(int))
