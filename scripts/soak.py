#!/usr/bin/env python3
"""A million rows through a real agent and a real server, with link faults and restarts mixed in.

Fails if a run loses a sample or answers one twice, if a restart forgets what was saved, if a sample
that fell back is neither answered late nor counted as dropped, or if memory, disk, threads or file
descriptors grow over the long run in the middle. All on loopback.
"""

import argparse
import asyncio
import contextlib
import csv
import json
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import psutil

from edge_agent.commands.demo.server import loopback_server
from edge_agent.model.bundled import MODELS
from edge_agent.storage.history import HISTORY_FILE, History

MODEL = "breast-cancer-logistic"
ROWS_PER_S = 5000
DEADLINE_S = 0.5
# Each run's share of the samples, and how it ends. None is the end of its input.
RUNS = [
    *((0.05, ending) for ending in (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGKILL)),
    (0.7, signal.SIGTERM),
    (0.05, signal.SIGKILL),
    (0.05, None),
]
MAX_MEMORY_GROWTH_MB = 3
HISTORY_MB, MAX_STATE_MB = 10, 11
MAX_UNSTORED_S = 5.0
# The link adds a thread, with two descriptors, whenever more offloads overlap than ever before.
MAX_THREADS, MAX_DESCRIPTORS = 40, 80

CANNED = {
    "portal": b"HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n<html></html>",
    "overloaded": b"HTTP/1.1 503 Busy\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n",
    "garbage": b"\x00\xff not http\r\n\r\n",
    "oversized": b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n",
    "reset": b"",
}
FAULTS = [*CANNED, "silent", "trickle"]


def oracle(features: dict[str, float]) -> str:
    """The server's model: a rule that the local one often disagrees with."""
    return "malignant" if features["worst_radius"] > 16.8 else "benign"


class FaultyLink:
    """A relay that is healthy for a few seconds, then has some fault for a moment, and so on."""

    def __init__(self, server_port: int, seed: int) -> None:
        self._server_port = server_port
        self._random = random.Random(seed)
        self._fault: str | None = None
        self.outages: Counter[str] = Counter()
        loop = asyncio.new_event_loop()
        listener = loop.run_until_complete(asyncio.start_server(self._relay, "127.0.0.1", 0))
        self.port = listener.sockets[0].getsockname()[1]
        threading.Thread(
            target=loop.run_until_complete, args=(self._weather(),), daemon=True
        ).start()

    async def _weather(self) -> None:
        while True:
            for fault in self._random.sample(FAULTS, len(FAULTS)):
                await asyncio.sleep(self._random.uniform(2, 8))
                self._fault = fault
                self.outages[fault] += 1
                await asyncio.sleep(self._random.uniform(0.1, 1.5))
                self._fault = None

    async def _relay(self, agent_in: asyncio.StreamReader, agent: asyncio.StreamWriter) -> None:
        server_in, server = await asyncio.open_connection("127.0.0.1", self._server_port)

        async def pass_replies() -> None:
            with contextlib.suppress(OSError):
                while data := await server_in.read(65536):
                    agent.write(data)

        replies = asyncio.create_task(pass_replies())
        with contextlib.suppress(OSError):
            while (data := await agent_in.read(65536)) and not self._fault:
                server.write(data)
            replies.cancel()
            if self._fault in CANNED:
                agent.write(CANNED[self._fault])
            elif self._fault == "silent":
                await agent_in.read()
            while self._fault == "trickle":
                agent.write(b"H")
                await asyncio.sleep(0.1)
                await agent.drain()
        replies.cancel()
        server.close()
        agent.close()


@dataclass
class Run:
    fed: int = 0
    answered: Counter[int] = field(default_factory=Counter)
    endings: Counter[str] = field(default_factory=Counter)
    usage: list[tuple[float, int, int, float]] = field(default_factory=list)
    """Megabytes of memory, threads, descriptors and megabytes of state, over time."""
    fell_back_at_s: list[float] = field(default_factory=list)
    ended_at_s: float = 0.0

    def read(self, lines: IO[str]) -> None:
        for line in lines:
            if line.endswith("\n"):
                result = json.loads(line)
                self.answered[int(result["id"].partition("-")[2])] += 1
                by = result.get("decided_by", "error")
                self.endings[f"{by} ({result['reason']})" if by == "fallback" else by] += 1
                self.fell_back_at_s += [time.monotonic()] * (by == "fallback")
        self.ended_at_s = time.monotonic()


def blended_rows(seed: int) -> tuple[str, list[str]]:
    """Mixtures of real rows, so that many lie near the boundary."""
    with (MODELS / MODEL / "rows.csv").open() as file:
        header, *rows = (row[2:] for row in csv.reader(file))
    values, rng = np.array(rows, float), np.random.default_rng(seed)
    first, second = rng.integers(len(values), size=(2, 50_000))
    weights = rng.random((50_000, 1))
    blends = weights * values[first] + (1 - weights) * values[second]
    return ",".join(["id", *header]), [",".join(f"{v:.5g}" for v in row) for row in blends]


def run_agent(
    options: list[str], state: Path, header: str, rows: list[str], count: int, ending: int | None
) -> Run:
    run, rng = Run(), random.Random(count)
    command = [sys.executable, "-m", "edge_agent", "--model", MODEL, "--source", "-", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, text=True, **pipes) as process:
        reader = threading.Thread(target=run.read, args=(process.stdout,))
        reader.start()
        watched = psutil.Process(process.pid)
        print(header, file=process.stdin)
        # A signal comes while rows are still unread, so feed it until enough are answered.
        while len(run.answered) < count if ending else run.fed < count:
            for _ in range(ROWS_PER_S // 20):
                run.fed += 1
                print(f"{process.pid}-{run.fed},{rng.choice(rows)}", file=process.stdin)
            process.stdin.flush()
            time.sleep(1 / 20 if len(run.answered) < count - ROWS_PER_S // 10 else 0)
            memory_mb = watched.memory_info().rss / 1e6
            run.usage.append((memory_mb, watched.num_threads(), watched.num_fds(), disk_mb(state)))
        if ending:
            process.send_signal(ending)
        else:
            process.stdin.close()
        reader.join()
    if process.returncode != (-ending if ending == signal.SIGKILL else 0):
        sys.exit(f"the agent ended with status {process.returncode}")
    return run


def disk_mb(state: Path) -> float:
    with contextlib.suppress(FileNotFoundError):  # A file was replaced meanwhile.
        return sum(file.stat().st_size for file in state.iterdir()) / 1e6
    return 0.0


def fates_in(state: Path) -> Counter[str]:
    """What has become of the samples that fell back."""
    history = History(state / HISTORY_FILE)
    history.write()
    waiting, totals = history.status()
    history.database.close()
    return Counter(waiting=waiting, answered=totals.answered_late, dropped=totals.dropped)


def history_faults_of(run: Run, ending: int | None, stored: int) -> list[str]:
    """Only a kill may lose fallbacks, and only those of its last seconds."""
    safe_until_s = run.ended_at_s - MAX_UNSTORED_S * (ending == signal.SIGKILL)
    least = sum(at_s <= safe_until_s for at_s in run.fell_back_at_s)
    # A kill can also come between storing a sample and writing its line.
    most = len(run.fell_back_at_s) + 64 * (ending == signal.SIGKILL)
    return ["lost waiting samples"] * (stored < least) + ["stored some twice"] * (stored > most)


def saved_samples(state: Path) -> int:
    command = [sys.executable, "-m", "edge_agent", "status", "--json", "--state-dir", state]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["samples"]


def faults_of(run: Run, ending: int | None, saved: int) -> list[str]:
    answered = len(run.answered)
    lost = (max(run.answered) if ending else run.fed) - answered
    faults = ["answered twice"] * (run.answered.total() > answered)
    if ending == signal.SIGKILL:
        # Only the offloads that were in flight can be missing.
        return faults + ["lost samples"] * (lost > 16) + ["saved nothing"] * (saved <= 0)
    return faults + ["lost samples"] * (lost > 0) + ["saved a wrong count"] * (saved != answered)


def growth_of(run: Run) -> list[str]:
    """Compare the second tenth of the run, after warming up, with the last."""
    tenths = np.array_split(np.array(run.usage), 10)
    early, late = tenths[1].max(axis=0), tenths[-1].max(axis=0)
    names = "MB of memory", "threads", "descriptors", "MB of state"
    for name, before, after in zip(names, early, late, strict=True):
        print(f"  {name}: {before:.4g} early, {after:.4g} late")
    _, threads, descriptors, state_mb = np.max(run.usage, axis=0)
    grew = late[0] - early[0] > MAX_MEMORY_GROWTH_MB or state_mb > MAX_STATE_MB
    return ["grew"] * bool(grew or threads > MAX_THREADS or descriptors > MAX_DESCRIPTORS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    header, rows = blended_rows(arguments.seed)
    faults, endings, saved, fates = [], Counter[str](), 0, Counter[str]()
    with (
        tempfile.TemporaryDirectory() as folder,
        loopback_server(["--function", f"{__file__}:oracle"], token=None) as url,
    ):
        link = FaultyLink(int(url.rpartition(":")[2]), arguments.seed)
        state, events = Path(folder, "state"), Path(folder, "events.jsonl")
        options = ["--server", f"http://127.0.0.1:{link.port}", "--deadline", str(DEADLINE_S)]
        options += ["--cost-offload", "0.2", "--state-dir", str(state), "--events", str(events)]
        options += ["--history-mb", str(HISTORY_MB)]
        for share, ending in RUNS:
            run = run_agent(options, state, header, rows, round(share * arguments.samples), ending)
            before, saved = saved, saved_samples(state)
            stored, fates = fates.total(), fates_in(state)
            found = faults_of(run, ending, saved - before)
            found += history_faults_of(run, ending, fates.total() - stored)
            how = signal.Signals(ending).name if ending else "end of input"
            print(
                f"{len(run.answered):>9,} answered, {saved - before:>9,} saved, {how}",
                *found,
                flush=True,
            )
            faults += found + (growth_of(run) if share > 0.5 else [])
            endings += run.endings
        # One more run, with no faults and no rows, asks about whatever still waits.
        run_agent([*options, "--server", url], state, header, rows, 0, None)
        fates, lines = fates_in(state), map(json.loads, events.read_text().splitlines())
        revised = Counter(event["id"] for event in lines if event["type"] == "revised")
    print(f"fallbacks: {dict(fates)}, of which {len(revised):,} were revised")
    faults += ["samples still wait"] * (fates["waiting"] > 0)
    faults += ["revised twice"] * (revised.total() > len(revised))
    print(f"{endings.total():,} samples and {link.outages.total()} outages")
    for name, count in endings.most_common():
        print(f"{count:>11,} {name}")
    if not (endings["server"] and revised) or not any(
        name.startswith("fallback") for name in endings
    ):
        faults.append("the link was not exercised")
    print("FAILED: " + ", ".join(faults) if faults else "passed")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
