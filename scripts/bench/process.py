"""What only a whole process shows: start-up, memory and idling."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from edge_agent.model.tflite import interpreter_class

AGENT = [sys.executable, "-m", "edge_agent"]
IDLE_S = 4


def first_line_s(command: Sequence[object]) -> float:
    started_s = time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], **pipes) as process:
        if not process.stdout.readline():
            raise SystemExit(f"no output from {command}")
        return time.perf_counter() - started_s


def start_up(arguments: Sequence[object], rounds: int = 5) -> dict[str, float]:
    imports = f"import {interpreter_class().__module__}, PIL.Image, requests; print(flush=True)"
    commands = {"bare_s": [sys.executable, "-c", imports], "agent_s": [*AGENT, *arguments]}
    taken = [[first_line_s(command) for command in commands.values()] for _ in range(rounds)]
    return dict(zip(commands, map(statistics.median, zip(*taken, strict=True)), strict=True))


def memory_and_idling(arguments: Sequence[object], samples: int) -> dict[str, float]:
    """`arguments` make the agent watch a folder of so many samples."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*AGENT, *map(str, arguments)], **pipes) as process:
        try:
            if not all(process.stdout.readline() for _ in range(samples)):
                raise SystemExit("the agent stopped early")
            time.sleep(1)
            before_s = _cpu_s(process.pid)
            time.sleep(IDLE_S)
            idle_share = (_cpu_s(process.pid) - before_s) / IDLE_S
            return {"peak_mb": peak_mb(process.pid), "idle_core_share": idle_share}
        finally:
            process.terminate()


def peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def _cpu_s(pid: int) -> float:
    # Linux's identifier for another process's CPU clock, as clock_getcpuclockid(3) forms it.
    return time.clock_gettime((~pid << 3) | 2)
