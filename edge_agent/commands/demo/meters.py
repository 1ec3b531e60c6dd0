"""The learning demo: real meter digits, once through, on a model that has never seen a digit."""

import csv
import logging
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from edge_agent.agent import Agent
from edge_agent.commands.demo import DemoSettings, refuse_task_options
from edge_agent.commands.demo.server import loopback_server
from edge_agent.commands.run import has_lost_results, serve
from edge_agent.config import Settings
from edge_agent.errors import EXIT_INCOMPLETE
from edge_agent.formats.fitting import aligned, columns_of, wrapped
from edge_agent.model.bundled import MODELS
from edge_agent.outputs.base import Output
from edge_agent.records import Outcome, Result, Sample
from edge_agent.sources import Source
from edge_agent.system.access import read_token

log = logging.getLogger(__name__)

MODEL = "mobilenet-v2"
OFFLOAD_COST = 0.2
FIRST_STRETCH = 100


class MeterDigits(Source):
    """The bundled pictures in the order of their times, and the true label of each."""

    def __init__(self) -> None:
        with tarfile.open(MODELS / "meter-digits" / "stream.tar.xz") as archive:
            found = ((member.name, archive.extractfile(member)) for member in archive)
            files = {name: file.read() for name, file in found if file}
        self.table = files.pop("labels.csv")
        rows = csv.DictReader(self.table.decode().splitlines())
        self.truth = {row["id"]: row["label"] for row in rows}
        self.pictures = {name: files[f"pictures/{name}"] for name in self.truth}
        self.length = len(self.truth)

    def __iter__(self) -> Iterator[Sample]:
        return (Sample(name, picture) for name, picture in self.pictures.items())


class _Results(Output):
    name = "demo"

    def __init__(self) -> None:
        super().__init__()
        self.seen: list[Result] = []

    def write(self, outcome: Outcome) -> None:
        self.seen.append(outcome.result)


def run_demo(settings: Settings) -> int:
    refuse_task_options(settings)
    digits, results = MeterDigits(), _Results()
    with ExitStack() as resources:
        url = settings.server
        if url is None:
            table = Path(resources.enter_context(tempfile.TemporaryDirectory()), "labels.csv")
            table.write_bytes(digits.table)
            token = read_token(settings.token_file)
            url = resources.enter_context(loopback_server(["--answers", str(table)], token))
        demo = DemoSettings.of(
            settings,
            model=MODEL,
            classes=tuple(sorted(set(digits.truth.values()))),
            server=url,
            cost_offload=OFFLOAD_COST if settings.cost_offload is None else settings.cost_offload,
            limit=min(len(digits.truth), sys.maxsize if settings.limit is None else settings.limit),
        )
        agent = Agent(demo)
        agent.add_output(results)
        log.info(
            "this is the learning demo: %s knows nothing of digits, and reads %s pictures of meter "
            "wheels. It may ask a server that knows the answers, and learns each one that it buys",
            *(MODEL, f"{demo.limit:,}"),
        )
        serve(agent, digits, show_results=False)
    if not results.seen or len(results.seen) < (demo.limit or 0):
        return 0
    error_cost = agent.local_model.pricing.costs.largest_error
    in_order = sorted(results.seen, key=lambda result: result.id)
    print(_summary(in_order, digits.truth, error_cost), file=sys.stderr)
    return EXIT_INCOMPLETE if has_lost_results(agent.reporter.status()) else 0


def _summary(results: list[Result], truth: dict[str, str], error_cost: float) -> str:
    asked = np.array([result.decided_by == "server" for result in results])
    wrong = np.array([result.label != truth[result.id] for result in results])
    paid = np.array([result.cost or 0.0 for result in results])
    costs = paid + error_cost * wrong

    def row(start: int, end: int) -> list[str]:
        shares = (f"{each[start:end].mean():.1%}" for each in (asked, wrong))
        return [f"{start + 1:,} to {end:,}", *shares, f"{costs[start:end].mean():.3f}"]

    ends = [FIRST_STRETCH]
    while ends[-1] < len(results):
        ends.append(min(2 * ends[-1], ends[-1] + 1000))
    ends[-1] = len(results)
    rows = [row(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    rows.append(["all", *row(0, len(results))[1:]])
    closing = "It asked about nothing, so it learned nothing."
    if paid.any():
        price = paid[asked].mean()
        rows.append(["always offloading", "100.0%", "0.0%", f"{price:.3f}"])
        closing = (
            f"An offload cost {price:.3g} and a wrong answer {error_cost:g}. This run cost "
            f"{costs.mean() / price:.0%} of what always offloading would have. Each picture was "
            "shown once, and new meters turn up along the way."
        )
    elif asked.any():
        closing = "Offloads were free, so there was nothing to save."
    columns = columns_of(sys.stderr)
    table = aligned([["pictures", "offloaded", "wrong", "cost per picture"], *rows], columns)
    return f"\nDemo finished.\n\n{table}\n\n{wrapped(closing, columns)}"
