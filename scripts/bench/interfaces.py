"""Each further way in and out of the agent, beside the least code that does the same job."""

import io
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import requests
from PIL import Image

from bench import inputs, peers, references
from bench.pipeline import LOCAL_ONLY, Pipeline
from bench.timing import Contender, interleaved
from edge_agent import Agent
from edge_agent.model.bundled import bundled_models

ROUNDS = 3
SNAPSHOT_FPS = 30
CLIP_FRAMES = 10

Case = tuple[str, int, Contender, Contender]
"""Its name, its number of samples, the bare code and the agent."""


def cases(
    pipeline: Pipeline, frames: Sequence[bytes], scratch: Path, seconds: float
) -> dict[str, dict[str, float]]:
    """CPU ms a sample. The learner and the gate are off, since each has cases of its own."""
    files = inputs.write_folder(scratch / "interfaces", frames, CLIP_FRAMES * round(seconds))
    pictures = _Pictures(pipeline, files, scratch)
    groups = [pictures.calls(), pictures.watched(), pictures.snapshots()]
    if shutil.which("ffmpeg") and find_spec("av"):
        groups.append(pictures.clips())
    if shutil.which("mosquitto") and find_spec("paho"):
        groups.append(pictures.published())
    groups.append(_rows(pipeline, round(1000 * seconds), scratch))
    figures = {}
    for name, count, bare, agent in itertools.chain(*groups):
        timings = interleaved({"bare_ms": bare, "agent_ms": agent}, count, ROUNDS)
        figures[name] = {who: timing.cpu_ms for who, timing in timings.items()}
    return figures


class _Pictures:
    def __init__(self, pipeline: Pipeline, files: list[Path], scratch: Path) -> None:
        self._model, self._form = pipeline.bare, pipeline.form
        self._files, self._count, self._scratch = files, len(files), scratch
        self._agent = partial(pipeline.agent, len(files), repeat_seconds=0, **LOCAL_ONLY)

    def calls(self) -> Iterator[Case]:
        mode, size = self._form
        arrays = [np.asarray(Image.open(file)) for file in self._files]

        def on_arrays() -> None:
            for array in arrays:
                picture = Image.fromarray(array)
                self._model.invoke(
                    (picture if mode == "RGB" else picture.convert(mode)).resize(size)
                )

        kinds = {
            "a file": (self._files, partial(self._floor, self._files)),
            "an array": (arrays, on_arrays),
        }
        for kind, (samples, bare) in kinds.items():
            yield from _calls(kind, samples, bare, self._agent)

    def watched(self) -> Iterator[Case]:
        @contextmanager
        def agent() -> Iterator[Callable[[], None]]:
            folder = {"source": self._files[0].parent, "watch": True, "limit": self._count}
            with (
                tempfile.TemporaryDirectory(dir=self._scratch) as state,
                self._agent(**folder, state_dir=state) as run,
            ):
                yield run

        yield "a watched folder", self._count, _plain(self._floor, self._files), agent

    def snapshots(self) -> Iterator[Case]:
        port, file = peers.free_port(), self._files[0]
        url = f"http://127.0.0.1:{port}/{file.name}"

        def poll() -> Iterator[io.BytesIO]:
            with requests.Session() as session:
                session.trust_env = False
                for _ in self._files:
                    yield io.BytesIO(session.get(url).content)
                    time.sleep(1 / SNAPSHOT_FPS)

        agent = partial(self._agent, source=url, fps=SNAPSHOT_FPS, limit=self._count)
        server = [sys.executable, "-m", "http.server", "-b", "127.0.0.1", "-d", file.parent, port]
        with peers.running(server, port):
            yield "a snapshot URL", self._count, _plain(lambda: self._floor(poll())), agent

    def clips(self) -> Iterator[Case]:
        import av

        from bench import video

        (folder := self._scratch / "clips").mkdir()
        for first in range(0, self._count, CLIP_FRAMES):
            given = ["-start_number", str(first), "-i", self._files[0].with_name("%06d.jpg")]
            coding = ["-frames:v", str(CLIP_FRAMES), *video.H264, folder / f"{first:06}.mp4"]
            subprocess.run([*video.FFMPEG, *given, *coding], check=True)

        def bare() -> None:
            for clip in folder.iterdir():
                with av.open(clip) as container:
                    list(video.floor(self._model, self._form, container.demux(video=0)))

        agent = partial(self._agent, source=folder, clips=True)
        yield "a folder of clips", self._count, _plain(bare), agent

    def published(self) -> Iterator[Case]:
        from paho.mqtt.client import CallbackAPIVersion, Client

        port = peers.free_port()

        def bare() -> None:
            client = Client(CallbackAPIVersion.VERSION2)
            client.connect("127.0.0.1", port)
            client.loop_start()
            for file in self._files:
                self._floor([file])
                sent = client.publish("bare", json.dumps({"id": file.name}), qos=1)
            sent.wait_for_publish()
            client.disconnect()
            client.loop_stop()

        def run_and_send_all(agent: Agent) -> None:
            agent.run()
            agent.close()

        outputs = {"mqtt": f"mqtt://127.0.0.1:{port}", "events": self._scratch / "events.jsonl"}
        agent = partial(self._agent, use=run_and_send_all, source=self._files[0].parent, **outputs)
        with peers.running(["mosquitto", "-p", port], port):
            yield "a folder, to MQTT and events", self._count, _plain(bare), agent

    def _floor(self, files: Iterable[Any]) -> None:
        references.floor_loop(self._model, files, *self._form)


def _rows(pipeline: Pipeline, count: int, scratch: Path) -> Iterator[Case]:
    table = inputs.write_table(scratch / "interfaces.csv", count)
    model = references.BareModel(bundled_models()[inputs.ROW_MODEL])
    agent = partial(pipeline.agent, count, base=pipeline.row_options, **LOCAL_ONLY)

    def bare(source: Path) -> Any:
        return nullcontext(
            partial(references.bare_rows_loop, model, source, scratch / "bare.jsonl")
        )

    @contextmanager
    def piped(contender: Callable[..., Any]) -> Iterator[Callable[[], None]]:
        pipe = peers.new_pipe(scratch / "rows.pipe")
        with peers.running(["cp", table, pipe]), contender(source=pipe) as work:
            yield work

    yield "rows on a pipe", count, partial(piped, bare), partial(piped, agent)
    rows = inputs.read_rows(table)
    yield from _calls("a row", rows, lambda: [model.invoke(row).argmax() for row in rows], agent)


def _calls(kind: str, samples: Sequence[Any], bare: Any, agent: Any) -> Iterator[Case]:
    uses = {
        "classify": lambda agent: [agent.classify(sample) for sample in samples],
        "submit": lambda agent: [agent.submit(sample).result() for sample in samples],
    }
    for name, use in uses.items():
        yield f"{name}, {kind}", len(samples), _plain(bare), partial(agent, use=use, output=None)


def _plain(work: Callable[..., object], *arguments: object) -> Contender:
    return partial(nullcontext, partial(work, *arguments))
