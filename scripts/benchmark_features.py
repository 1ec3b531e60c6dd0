#!/usr/bin/env python3
"""Time each feature as users call it, on a small input, a usual one, and ten times that."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import requests
from bench import inputs
from bench.process import AGENT
from PIL import Image

from edge_agent import Agent
from edge_agent.commands.demo.server import loopback_server
from edge_agent.formats.fitting import aligned
from edge_agent.model.bundled import MODELS
from edge_agent.records import Entry
from edge_agent.storage.batch import Content, Record
from edge_agent.storage.history import HISTORY_FILE, History

Work = Callable[[], object]
SMALL_MODEL = ["--model", "fashion-small", "--policy", "always-local"]


def command(*arguments: object) -> Work:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return partial(subprocess.run, [*AGENT, *map(str, arguments)], check=True, **quiet)


def trace(path: Path, rows: int, classes: int = 2) -> Path:
    rng = np.random.default_rng(rows)
    chance = rng.beta(0.5, 0.5, rows)
    level, holds = (chance * 255.999).astype(int), rng.random(rows) < 0.05 + 0.9 * chance
    predicted = rng.integers(classes, size=rows)
    columns = [level, holds] if classes == 2 else [level, predicted, predicted + ~holds]
    header = "score,label" if classes == 2 else "score,prediction,label"
    np.savetxt(path, np.column_stack(columns), "%d", ",", header=header, comments="")
    return path


def thumbnails() -> list[bytes]:
    files = []
    for pixels in np.load(MODELS / "fashion-samples" / "samples.npz")["images"][:100]:
        Image.fromarray(pixels).save(encoded := io.BytesIO(), "JPEG")
        files.append(encoded.getvalue())
    return files


def filled_history(state: Path, entries: int, picture: bytes) -> Path:
    """Each entry is as large as a photo's, so 10,000 fill the default 200 MB."""
    if not state.exists():
        state.mkdir()
        history = History(state / HISTORY_FILE, max_bytes=1e12)
        for index in range(entries):
            entry = Entry(str(index), "other", False, "fallback", waiting=index % 2 == 0)
            history.add(Record(entry, Content(picture.ljust(18_000)), stake=1 / (1 + index)))
            if history.is_due:
                history.write()
        history.write()
        history.database.close()
    return state


def features(scratch: Path, size: int, url: str) -> Iterator[tuple[str, int, Work]]:
    """Each feature's name, its number of items, and the work to time."""
    binary, many = (
        trace(scratch / "two.csv", 10 * size),
        trace(scratch / "many.csv", 10 * size, 1000),
    )
    yield "replay, binary rows", 10 * size, command("replay", binary)
    yield "replay, rows of 1,000 classes", 10 * size, command("replay", many)
    yield "replay, every policy", 10 * size, command("replay", binary, "--policy", "all")
    yield (
        "replay with a report",
        10 * size,
        command("replay", binary, "--report", scratch / "r.html"),
    )

    table = inputs.write_table(scratch / "rows.csv", 10 * size)
    rows = ["--model", inputs.ROW_MODEL, "--server", url, "--budget", "0/day", "--source", table]
    yield "a table's rows", 10 * size, command(*rows)

    pictures = thumbnails()
    folder = inputs.write_folder(scratch / "files", pictures, size)[0].parent
    watching = [*SMALL_MODEL, "--source", folder, "--watch", "--state-dir", scratch / "state"]
    yield "a folder of 28 px files", size, command(*SMALL_MODEL, "--source", folder)
    yield "the same with --watch", size, command(*watching, "--limit", size)
    (folder / "new.jpg").write_bytes(pictures[0])
    yield "a restart, to the one new file", size, command(*watching, "--limit", 1)
    yield "status, after those samples", size, command("status", "--state-dir", scratch / "state")

    for name, arguments in [
        ("a start", [*SMALL_MODEL, "--source", folder / "new.jpg", "--history-mb", 1e6]),
        ("history --last 20", ["history", "--last", 20]),
        ("correct", ["correct", 0, "coat"]),
    ]:
        state = filled_history(scratch / "history", size, pictures[0])
        yield f"{name}, with a history of", size, command(*arguments, "--state-dir", state)

    def library(policy: str, count: int) -> None:
        with Agent(model="fashion-small", server=url, policy=policy) as agent:
            for index in range(count):
                agent.classify(pictures[index % len(pictures)])

    def post(count: int) -> None:
        with requests.Session() as session:
            for index in range(count):
                body, headers = pictures[index % len(pictures)], {"Content-Type": "image/jpeg"}
                session.post(f"{url}/v1/classify", body, headers=headers).raise_for_status()

    yield "Agent.classify, local", size, partial(library, "always-local", size)
    yield "Agent.classify, offloaded", size // 10, partial(library, "always-offload", size // 10)
    yield "the server, one request at a time", size // 10, partial(post, size // 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", type=int, nargs="+", default=[100, 10_000, 100_000], help="in files"
    )
    sizes = parser.parse_args().sizes
    table: dict[str, list[str]] = {}
    with loopback_server(["--model", "fashion-large"], token=None) as url:
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch:
                for name, count, work in features(Path(scratch), size, url):
                    started_s = time.perf_counter()
                    work()
                    table.setdefault(name, []).append(
                        f"{count:,}: {time.perf_counter() - started_s:.2f} s"
                    )
                    print(name, table[name][-1], file=sys.stderr)
    print(aligned([[name, *cells] for name, cells in table.items()]))


if __name__ == "__main__":
    main()
