#!/usr/bin/env python3
"""Show what learning saves, on streams that pass once with nothing learned at the start.

With no FOLDER it uses the bundled meter digits. A FOLDER holds photos of some of the model's
classes, in one subfolder a class or with a labels.csv that has the columns `file` and `name`.
"""

import argparse
import csv
import random
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from compare_pairing import true_names

from edge_agent import Agent
from edge_agent.commands.demo.meters import MeterDigits
from edge_agent.commands.demo.server import loopback_server
from edge_agent.errors import ConfigError, import_extra, run_command
from edge_agent.formats.fitting import aligned
from edge_agent.model.images import IMAGE_SUFFIXES
from edge_agent.policy import LEVELS

WINDOW = 100


class Stream(NamedTuple):
    name: str
    pictures: list[bytes]
    truth: list[str]
    options: dict[str, Any]


class Run(NamedTuple):
    asked: np.ndarray
    wrong: np.ndarray
    levels: np.ndarray

    def cost(self, price: float) -> float:
        return float(np.mean(self.wrong + price * self.asked))


def streams(folders: list[Path], models: list[str], seed: int) -> Iterator[Stream]:
    if not folders:
        digits = MeterDigits()
        options = {"model": models[0], "classes": sorted({*digits.truth.values()})}
        yield Stream("meter digits", [*digits.pictures.values()], [*digits.truth.values()], options)
    for folder in folders:
        files = sorted(p for p in folder.glob("*/*") if p.suffix.lower() in IMAGE_SUFFIXES)
        named = [(path, path.parent.name) for path in files]
        if (folder / "labels.csv").exists():
            named = [*true_names([folder]).items()]
        if not named:
            raise ConfigError(f"{folder} has no labels.csv, and no subfolders of photos")
        random.Random(seed).shuffle(named)
        pictures, truth = [path.read_bytes() for path, _ in named], [name for _, name in named]
        for model in models:
            yield Stream(f"{folder.name}, {Path(model).stem}", pictures, truth, {"model": model})


def run(stream: Stream, **options: Any) -> Run:
    with Agent(**stream.options, deadline=120, **options) as agent:
        results = [agent.classify(each, str(n)) for n, each in enumerate(stream.pictures, 1)]
    if any(result.decided_by not in ("local", "server") for result in results):
        raise ConfigError(f"some photos got no proper answer: {agent.status()['link']}")
    said = [result.label.partition(",")[0] for result in results]
    asked = np.array([result.decided_by == "server" for result in results])
    return Run(asked, np.not_equal(said, stream.truth), np.array([r.level for r in results]))


def best_threshold(local: Run, served: Run, price: float) -> Run:
    """The papers' offline optimum: one threshold, chosen with every true label in view."""
    below = (local.levels < threshold for threshold in range(LEVELS + 1))
    runs = (Run(ask, np.where(ask, served.wrong, local.wrong), local.levels) for ask in below)
    return min(runs, key=lambda each: each.cost(price))


def compare(
    stream: Stream, server: str | None, prices: list[float], seed: int
) -> Iterator[tuple[float, dict[str, Run]]]:
    """Without a server, the true labels answer."""
    local = run(stream, policy="always-local")
    served = Run(np.ones_like(local.asked), np.zeros_like(local.wrong), local.levels)
    with ExitStack() as resources:
        if server:
            served = run(stream, policy="always-offload", server=server)
        else:
            table = Path(resources.enter_context(tempfile.TemporaryDirectory()), "answers.csv")
            with table.open("w", newline="") as file:
                csv.writer(file).writerows([("id", "label"), *enumerate(stream.truth, 1)])
            server = resources.enter_context(loopback_server(["--answers", str(table)], None))
        for price in prices:
            options = {"server": server, "cost_offload": price, "seed": seed}
            runs = {"learning": run(stream, **options)}
            if "classes" not in stream.options:
                runs["--no-learn"] = run(stream, learn=False, **options)
            runs["best threshold"] = best_threshold(local, served, price)
            yield price, runs | {"always offload": served}


def plot(found: dict[tuple[str, float], dict[str, Run]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.8), layout="constrained")
    shares, costs = figure.subplots(1, 2)
    dearest = max(price for _, price in found)
    for (name, price), runs in found.items():
        if price == dearest:
            asked = np.convolve(runs["learning"].asked, np.ones(WINDOW) / WINDOW, "valid")
            shares.semilogx(np.arange(len(asked)) + WINDOW, 100 * asked, label=name)
    shares.set(xlabel="pictures so far", ylabel=f"% of the last {WINDOW} offloaded", ylim=(0, 100))
    shares.set_title(f"It asks less and less (an offload costs {dearest:g})")
    shares.legend(fontsize=8)
    ratios = {
        f"{name} at {price:g}": runs["learning"].cost(price) / runs["best threshold"].cost(price)
        for (name, price), runs in found.items()
    }
    costs.bar_label(costs.barh([*ratios], [*ratios.values()]), fmt="%.2f", padding=2, fontsize=8)
    costs.axvline(1, color="black", linewidth=1)
    costs.set(title="Cost over the best fixed threshold's", ylim=(len(ratios) - 0.5, -0.5))
    costs.tick_params(axis="y", labelsize=8)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", metavar="FOLDER")
    parser.add_argument("--meters", action="store_true", help="add the digits to the folders")
    parser.add_argument("--model", nargs="+", default=["mobilenet-v2"])
    parser.add_argument("--server", help="a real server, in place of the true labels")
    parser.add_argument("--cost-offload", type=float, nargs="+", default=[0.1, 0.3])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, metavar="FILE")
    given = parser.parse_args()
    if given.plot:
        import_extra("matplotlib", "plot", "--plot")
    chosen = [*streams(given.folders, given.model, given.seed)]
    chosen += streams([], given.model, given.seed) if given.meters and given.folders else []
    found = {
        (stream.name, price): runs
        for stream in chosen
        for price, runs in compare(stream, given.server, given.cost_offload, given.seed)
    }
    table = [["stream", "price", "method", "accuracy", "offloaded", "cost a picture"]]
    for (name, price), runs in found.items():
        for method, each in runs.items():
            shares = (f"{share:.1%}" for share in (1 - each.wrong.mean(), each.asked.mean()))
            table.append([name, f"{price:g}", method, *shares, f"{each.cost(price):.4f}"])
    print(aligned(table))
    if given.plot:
        plot(found, given.plot)
    return 0


if __name__ == "__main__":
    sys.exit(run_command("measure_learning", main))
