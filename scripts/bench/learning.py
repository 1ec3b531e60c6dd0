"""What learning adds to a frame and to a row, once the learner's memory is full."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.inputs import ROW_MODEL, read_rows, write_folder, write_table
from bench.timing import interleaved
from edge_agent import Agent
from edge_agent.formats.wire import Reply
from edge_agent.pipeline.local_model import LocalModel, Observation
from edge_agent.records import Row, Sample

ROUNDS = 5


def frames_case(
    options: dict[str, Any], frames: Sequence[bytes], scratch: Path, seconds: float
) -> dict[str, float]:
    """CPU ms: a frame without the learner, a frame with it, and learning one answer."""
    files = write_folder(scratch / "learning", frames, round(12 * seconds))
    samples = [Sample("", frame) for frame in frames]
    return _case(options | {"source": files[0].parent, "threads": 1}, len(files), samples, scratch)


def rows_case(server: str, scratch: Path, seconds: float, *, singly: bool) -> dict[str, float]:
    """The same for a row: in a table, or else given `singly` to `Agent.classify`."""
    count = round((500 if singly else 2500) * seconds)
    table = write_table(scratch / "learning.csv", count)
    rows, options = read_rows(table), {"model": ROW_MODEL, "server": server}
    samples = [Sample("", Row(row, (), ())) for row in rows[:100]]
    if singly:
        return _case(options, count, samples, scratch, lambda agent: [*map(agent.classify, rows)])
    return _case(options | {"source": table}, count, samples, scratch)


def _case(
    options: dict[str, Any],
    count: int,
    samples: Sequence[Sample],
    scratch: Path,
    use: Callable[[Agent], object] = Agent.run,
) -> dict[str, float]:
    # No link is opened under a budget of 0, and the policy still decides every sample.
    options |= {"budget": "0/day", "cost_offload": 1e6, "output": scratch / "learning.jsonl"}
    with Agent(**options) as taught:
        capacity = len(taught.local_model.student.learner.knowledge.head.room)
        _teach(taught.local_model, samples, capacity)
        # This many answers take the memory through two thinnings, and leave it full again.
        answer_ms = _teach(taught.local_model, samples, capacity // 4)

    @contextmanager
    def agent(learn: bool) -> Iterator[Callable[[], object]]:
        with Agent(**options, learn=learn) as running:
            if learn:
                running.local_model.student.learner = taught.local_model.student.learner
            yield partial(use, running)
        if running.status()["samples"] - running.status()["errors"] != count:
            raise SystemExit(f"the agent did not answer every sample: {running.status()}")

    contenders = {"plain_ms": partial(agent, False), "learning_ms": partial(agent, True)}
    timings = interleaved(contenders, count, ROUNDS)
    return {name: timing.cpu_ms for name, timing in timings.items()} | {"answer_ms": answer_ms}


def _teach(model: LocalModel, samples: Sequence[Sample], answers: int) -> float:
    """Learn made-up answers, and return the CPU ms that each took. Their sense changes no time."""
    seen: list[Observation] = [model.observe(sample) for sample in samples]
    rng, taken_s = np.random.default_rng(0), 0.0
    for plain in itertools.islice(itertools.cycle(seen), answers):
        (asked,), reply = model.revise([plain]), Reply(rng.choice(model.task.labels[:10]).item())
        verdict, started_s = model.task.judge(asked.reading, reply), time.process_time()
        model.student.learn(asked.question, verdict, reply)
        taken_s += time.process_time() - started_s
    return 1000 * taken_s / answers
