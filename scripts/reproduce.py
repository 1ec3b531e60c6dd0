#!/usr/bin/env python3
"""Redraw the experiments of the HI-LCB-2D and Hedge-HI papers, with hi-bayes added.

By default the traces come from the bundled models. Needs the `plot` extra.
"""

import argparse
import csv
import io
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from studies.experiments import POINTS_IN_TIME, Experiment, Means, Setting, checkpoints
from tqdm import tqdm

from edge_agent.errors import ConfigError, import_extra, run_command
from edge_agent.formats.own_policy import is_own
from edge_agent.lab.trace import Trace, read_trace
from edge_agent.policy import LEVELS

OPTIMUM = "offline-optimal"
YARDSTICKS = ("always-local", "always-offload", OPTIMUM)
BINARY_POLICIES = ("hi-bayes", "hi-lcb-2d", "h2t2", *YARDSTICKS)
HEADLINE_POLICIES = ("hi-bayes", "hi-lcb-2d", "h2t2", "hedge-hi-restart")
# Name, policy and τ.
HEDGE_LINES = (
    ("hedge-hi-restart, τ = 100", "hedge-hi-restart", 100),
    ("hedge-hi-restart, τ = 500", "hedge-hi-restart", 500),
    *((name, name, 500) for name in ("hedge-hi", "hil-f", "hi-bayes", *YARDSTICKS)),
)
GAMMAS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
ALPHAS = (0.52, 0.75, 1, 1.5, 2, 3)
DELTAS = (0.2, 0.4, 0.6, 0.8, 1)
LAMBDAS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
PANELS_IN_ROW = 4


@dataclass
class Plotter:
    charts: Any
    traces: Mapping[str, Trace]
    panels: Mapping[str, Trace]
    """The traces that get a panel in the papers' figures."""
    binary: Experiment
    hedge: Experiment
    own: Mapping[str, str]
    """The researcher's policies, as `FILE.py:NAME`, by their names in the figures."""
    numbers: list[Sequence[object]] = field(default_factory=list)

    def figures(self) -> Iterator[tuple[str, int, Callable[[], Any]]]:
        """Each figure's name, its number of measurements, and what draws it."""
        if scenes := len(_of_kind(self.traces, binary=True)):
            yield "regret", 2 * scenes * (len(HEADLINE_POLICIES) + len(self.own) + 1), self.regret
        if panels := len(_of_kind(self.panels, binary=True)):
            lines = panels * (len(BINARY_POLICIES) + len(self.own))
            yield "lcb-2-samples", lines, self.convergence
            yield "lcb-3-gamma", lines * len(GAMMAS), self.against_gamma
            yield "lcb-4-alpha", panels * 2 * len(ALPHAS), self.against_alpha
            yield "lcb-5-6-levels", 0, self.levels
            yield "lcb-7-deltas", lines * 2 * len(DELTAS), self.against_deltas
        if panels := len(_of_kind(self.panels, binary=False)):
            lines = panels * (len(HEDGE_LINES) + len(self.own))
            yield "hedge-2-lambda", lines * len(LAMBDAS), self.against_lambda

    def _grid(self, binary: bool, *row_labels: str) -> tuple[Any, list[tuple[str, Trace, Any]]]:
        """A figure with a column of panels for each trace, one panel for each label."""
        traces = _of_kind(self.panels, binary)
        columns = min(len(traces), PANELS_IN_ROW)
        rows = len(row_labels) * -(-len(traces) // columns)
        figure = self.charts.Figure((max(7, 2.9 * columns), 2.3 * rows + 0.7))
        grid, result = figure.add_gridspec(rows, columns), []
        for place, (name, trace) in enumerate(traces.items()):
            block, column = divmod(place, columns)
            top = block * len(row_labels)
            stack = [
                figure.add_subplot(grid[top + row, column], ylabel="" if column else label)
                for row, label in enumerate(row_labels)
            ]
            stack[0].set_title(name, fontsize=8.5, parse_math=False)
            result.append((name, trace, stack))
        return figure, result

    def _measure(
        self, figure: str, name: str, policy: str, scenes: Sequence[Trace], setting: Setting
    ) -> Means:
        experiment = self.binary if scenes[0].binary else self.hedge
        means = experiment.measure(self.own.get(policy, policy), scenes, setting)
        self.numbers.append((figure, name, policy, *vars(setting).values(), *means[:3]))
        return means

    def regret(self) -> Any:
        traces = _of_kind(self.traces, binary=True)
        scenes = list(traces.values())
        streams = {
            "A steady scene": [[scene] for scene in scenes],
            "The scene changes halfway": list(zip(scenes, scenes[1:] + scenes[:1], strict=True)),
        }
        figure = self.charts.Figure((9.5, 3.7))
        samples = checkpoints(self.binary.samples)
        for panel, (title, group) in zip(figure.subplots(1, 2), streams.items(), strict=True):
            totals = {}
            for policy in (*HEADLINE_POLICIES, *self.own, OPTIMUM):
                runs = (
                    self._measure(title, name, policy, stream, Setting())
                    for name, stream in zip(traces, group, strict=True)
                )
                totals[policy] = np.array([run.cost_so_far for run in runs])
            for policy in (*HEADLINE_POLICIES, *self.own):
                # Beating the thresholds on one trace must not hide regret on another.
                regret = (totals[policy] - totals[OPTIMUM]).clip(0).mean(axis=0)
                panel.plot([0, *samples], [0, *regret], **self.charts.line(policy))
            panel.set_title(f"{title} (mean of {len(group)} traces)")
            self.charts.count_samples(panel)
        figure.axes[0].set_ylabel("cost above the best fixed thresholds")
        return figure

    def convergence(self) -> Any:
        figure, columns = self._grid(True, "cost per sample so far")
        samples = checkpoints(self.binary.samples)
        for name, trace, (panel,) in columns:
            for policy in (*BINARY_POLICIES, *self.own):
                means = self._measure("samples", name, policy, [trace], Setting())
                panel.plot(samples, means.cost_so_far / samples, **self.charts.line(policy))
            _zoom(panel)
            self.charts.count_samples(panel)
        return figure

    def _sweep(
        self,
        panel: Any,
        name: str,
        trace: Trace,
        key: str,
        values: Sequence[float],
        base: Setting,
        policies: Sequence[str] = (),
    ) -> None:
        for policy in policies or (*BINARY_POLICIES, *self.own):
            settings = (replace(base, **{key: value}) for value in values)
            costs = [self._measure(key, name, policy, [trace], each).cost for each in settings]
            panel.plot(values, costs, **self.charts.line(policy))
        _zoom(panel)

    def against_gamma(self) -> Any:
        figure, columns = self._grid(True, "cost per sample")
        for name, trace, (panel,) in columns:
            self._sweep(panel, name, trace, "offload", GAMMAS, Setting())
            panel.set_xlabel("mean offload cost γ")
        return figure

    def against_alpha(self) -> Any:
        figure, columns = self._grid(True, "cost per sample")
        policies = ("hi-lcb-2d", OPTIMUM)
        for name, trace, (panel,) in columns:
            self._sweep(panel, name, trace, "alpha", ALPHAS, Setting(offload=0.35), policies)
            panel.set_xlabel("α")
        return figure

    def against_deltas(self) -> Any:
        figure, columns = self._grid(True, "cost per sample", "cost per sample")
        for name, trace, (upper, lower) in columns:
            self._sweep(upper, name, trace, "false_positive", DELTAS, Setting())
            self._sweep(lower, name, trace, "false_negative", DELTAS, Setting())
            upper.set_xlabel("cost of a false alarm δ₁")
            lower.set_xlabel("cost of a miss δ₋₁")
        return figure

    def levels(self) -> Any:
        figure, columns = self._grid(True, "share labelled 1", "samples")
        for _, trace, (curve, histogram) in columns:
            levels, truths, _ = self.charts.observed_curve(trace, levels_per_bin=26)
            curve.plot([0, 1], [0, 1], ":", color="grey", label="a calibrated model")
            curve.plot(levels / LEVELS, truths, "o-", color="#444444", label="observed")
            histogram.hist(trace.level / LEVELS, 10, range=(0, 1), color="#999999", rwidth=0.9)
            histogram.set_xlabel("score for class 1")
        return figure

    def against_lambda(self) -> Any:
        figure, columns = self._grid(False, "loss per sample", "accuracy", "share offloaded")
        for name, trace, stack in columns:
            for label, policy, tau in (*HEDGE_LINES, *((own, own, 500) for own in self.own)):
                settings = (Setting(1, 1, price, tau=tau) for price in LAMBDAS)
                means = [self._measure("lambda", name, policy, [trace], s)[:3] for s in settings]
                style = self.charts.line(policy) | {"label": label}
                if tau == 100:
                    style["linestyle"] = (0, (4, 1.5))
                for panel, values in zip(stack, zip(*means, strict=True), strict=True):
                    panel.plot(LAMBDAS, values, **style)
            stack[-1].set_xlabel("offload cost λ")
        return figure


def _of_kind(traces: Mapping[str, Trace], binary: bool) -> dict[str, Trace]:
    return {name: trace for name, trace in traces.items() if trace.binary == binary}


def _zoom(panel: Any) -> None:
    """`always-offload` may leave the panel, where it would flatten the other lines."""
    lines = (line for line in panel.lines if line.get_label() != "always-offload")
    panel.set_ylim(0, 1.15 * max(max(line.get_ydata()) for line in lines) or 1)


def _load(folder: Path | None) -> dict[str, Trace]:
    if folder is None:
        from studies.bundled_traces import bundled_traces

        return bundled_traces()
    if not (paths := sorted(folder.glob("*.[cC][sS][vV]"))):
        raise ConfigError(f"there are no traces in {folder}: give a folder of .csv files")
    return {path.stem: read_trace(path) for path in paths}


def _save(figure: Any, path: Path) -> None:
    """With a palette, which takes a third of the bytes."""
    rendered = io.BytesIO()
    figure.savefig(rendered, format="png", dpi=110)
    Image.open(rendered).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        path, optimize=True
    )


def reproduce(arguments: argparse.Namespace) -> int:
    matplotlib = import_extra("matplotlib", "plot", "drawing")
    from edge_agent.lab import charts

    matplotlib.rcParams.update(charts.STYLE)
    own = {Path(reference).name: reference for reference in arguments.policy}
    if not all(map(is_own, own)) or len(own) < len(arguments.policy):
        raise ConfigError(
            "--policy adds your own to the figures: give each as its own FILE.py:NAME"
        )
    traces = _load(arguments.traces)
    if unknown := set(arguments.panels) - set(traces):
        raise ConfigError(f"there is no trace {min(unknown)}: choose from {', '.join(traces)}")
    panels = {name: traces[name] for name in arguments.panels or traces}
    runs, hedge_runs = (10, 100) if arguments.full else (arguments.runs, 5 * arguments.runs)
    with tqdm(unit="line", disable=None) as progress:
        binary = Experiment(arguments.samples, runs, arguments.seed, progress.update)
        hedge = replace(binary, samples=arguments.samples // 10, runs=hedge_runs)
        plotter = Plotter(charts, traces, panels, binary, hedge, own)
        figures = [each for each in plotter.figures() if each[0].startswith(arguments.only)]
        if not figures:
            raise ConfigError(f"these traces give no figure called {arguments.only}: drop --only")
        progress.reset(sum(measurements for _, measurements, _ in figures))
        arguments.output.mkdir(parents=True, exist_ok=True)
        for name, _, draw in figures:
            progress.set_description(name)
            figure = draw()
            charts.add_legend(figure, columns=4 if name.startswith("hedge") else 6)
            _save(figure, path := arguments.output / f"{name}.png")
            progress.write(str(path))
    if arguments.csv:
        header = ["figure", "trace", "policy", *vars(Setting()), *Means._fields[:3]]
        with arguments.csv.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([header, *plotter.numbers])
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("traces", nargs="?", type=Path, help="a folder of traces, as replay reads them")
    add("--output", type=Path, default=Path("build/experiments"), help="default: %(default)s")
    add("--panels", nargs="+", default=[], metavar="TRACE", help="which traces get a panel")
    add("--policy", action="append", default=[], metavar="FILE.py:NAME", help="add your own")
    add("--only", default="", metavar="NAME", help="draw the figures whose names start so")
    add("--samples", type=int, default=100_000, help="in a run; Hedge-HI's has a tenth")
    add("--runs", type=int, default=1, help="to average; Hedge-HI's has five times as many")
    add("--full", action="store_true", help="the papers' 10 and 100 runs")
    add("--seed", type=int, default=0)
    add("--csv", type=Path, metavar="FILE", help="also write the figures' numbers")
    arguments = parser.parse_args()
    if arguments.samples < 10 * POINTS_IN_TIME or arguments.runs < 1 or arguments.seed < 0:
        parser.error("give at least 1000 --samples, 1 or more --runs and a --seed of 0 or more")
    return run_command("reproduce", lambda: reproduce(arguments))


if __name__ == "__main__":
    sys.exit(main())
