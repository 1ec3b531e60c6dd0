"""The whole agent beside the stock loop and the floor, and its stages one by one."""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from bench import references
from bench.inputs import ROW_MODEL, write_folder, write_table
from bench.timing import Timing, interleaved
from edge_agent import Agent, Result
from edge_agent.config import Settings
from edge_agent.formats.options import load_settings
from edge_agent.formats.wire import Info
from edge_agent.model.bundled import bundled_models
from edge_agent.model.classifier import read_model_file
from edge_agent.model.upload import encode_upload
from edge_agent.outputs.lines import JsonLines
from edge_agent.pipeline.local_model import LocalModel
from edge_agent.records import Outcome, Sample

ROUNDS = 5
ROUND_TRIP_S = 0.05
OFFLOADED_IN_TEN = 3
# At this price asking never pays, so the default policy decides every frame, and accepts it.
LOCAL_ONLY = {"cost_offload": 1e6}


class Pipeline:
    """`options` name the model and the server. `seconds` is about how long each case takes."""

    def __init__(self, options: dict[str, Any], scratch: Path, seconds: float) -> None:
        # The references learn nothing, so the learner is timed in a case of its own.
        options = options | {"learn": False}
        self._options, self._scratch, self._seconds = options, scratch, seconds
        self._settings = load_settings(Settings, options)
        # No link is opened under a budget of 0, and the policy still decides every row.
        self.row_options = {"model": ROW_MODEL, "server": options["server"], "budget": "0/day"}
        self.row_options["learn"] = False
        self._local_model = LocalModel(self._settings)
        fit = self._local_model.classifier.fit
        if fit is None:
            raise SystemExit("give --model a model for images")
        self.form = ("L" if fit.grey else "RGB", fit.size)
        self.bare = references.BareModel(read_model_file(self._settings.model)[0])
        self._folders = (scratch / f"case-{number}" for number in itertools.count())

    def local_case(self, frames: Sequence[bytes]) -> dict[str, Any]:
        def stock(files: Sequence[Path]) -> None:
            references.stock_loop(self.bare, files, *self.form)

        trial = write_folder(next(self._folders), frames, len(frames))
        started_s = time.perf_counter()
        stock(trial)
        affordable = self._seconds / (time.perf_counter() - started_s) / ROUNDS / 2
        files = write_folder(next(self._folders), frames, len(frames) * max(round(affordable), 4))
        floor = partial(references.floor_loop, self.bare, files, *self.form)
        contenders = {
            "stock": lambda: nullcontext(partial(stock, files)),
            "floor": lambda: nullcontext(floor),
            "agent": lambda: self.agent(len(files), source=files[0].parent, **LOCAL_ONLY),
        }
        return _described(interleaved(contenders, len(files), ROUNDS), frames, len(files))

    def offload_case(self, frames: Sequence[bytes]) -> dict[str, Any] | None:
        """None where all the frames get one level, so that no threshold can part them."""
        ranked = sorted((self._confidence(frame), frame) for frame in frames)
        (low, doubtful), (high, sure) = ranked[0], ranked[-1]
        if high - low < 2:
            return None
        mix = [
            doubtful if (place * OFFLOADED_IN_TEN) % 10 < OFFLOADED_IN_TEN else sure
            for place in range(10)
        ]
        files = write_folder(next(self._folders), mix, 10 * round(6 * self._seconds))
        offloaded = {file for file in files if file.read_bytes() == doubtful}
        stock = partial(
            references.stock_loop, self.bare, files, *self.form, self._settings.server, offloaded
        )
        rule = {"policy": "fixed", "thresholds": (low + high) / 512, "source": files[0].parent}
        contenders = {
            "stock": lambda: nullcontext(stock),
            "agent": lambda: self.agent(len(files), len(offloaded), **rule),
        }
        return _described(interleaved(contenders, len(files), rounds=1), mix, len(files))

    def video_cases(self, given: Path | None, photos: list[Image]) -> dict[str, Any]:
        """The learner is on, as it is for a user's camera, though it has had no answers."""
        from bench import video

        frames = round(25 * self._seconds)
        given = given or video.film(self._scratch / "filmed.avi", photos, frames)
        agent = partial(self.agent, base=self._options | {"learn": True}, **LOCAL_ONLY)
        return dict(video.cases(given, frames, self._scratch, self.bare, self.form, agent))

    def rows_case(self) -> dict[str, Timing]:
        count = round(5000 * self._seconds)
        table = write_table(self._scratch / "rows.csv", count)
        bare = references.BareModel(bundled_models()[ROW_MODEL])
        loop = partial(references.bare_rows_loop, bare, table, self._scratch / "bare.jsonl")
        contenders = {
            "bare": lambda: nullcontext(loop),
            "agent": lambda: self.agent(count, base=self.row_options, source=table, **LOCAL_ONLY),
        }
        return interleaved(contenders, count, ROUNDS)

    def stages(self, frames: Sequence[bytes]) -> dict[str, dict[str, float]]:
        classifier, task = self._local_model.classifier, self._local_model.task
        policy = self._settings.build_policy("hi-bayes", self._local_model.pricing.costs, None)
        output = JsonLines(self._scratch / "stages.jsonl")
        taken_ms: dict[str, list[float]] = {}

        def timed(stage: str, step: Callable[..., Any], *arguments: Any) -> Any:
            started_s = time.perf_counter()
            value = step(*arguments)
            taken_ms.setdefault(stage, []).append(1000 * (time.perf_counter() - started_s))
            return value

        def decide(level: int, predicted: int) -> None:
            if (decision := policy.decide(level, predicted)).offload:
                policy.learn(decision, level / 255, 0.3)

        def write(label: str) -> None:
            output.write(
                Outcome(Sample("frame"), Result("frame", label, None, "local", "confident"))
            )
            output.flush()

        for file in write_folder(next(self._folders), frames, round(50 * self._seconds)):
            frame = timed("read the file", file.read_bytes)
            picture = timed("decode and resize", classifier.prepare, frame)
            probabilities = timed("invoke", classifier.classify_prepared, picture)
            reading = timed("level", task.read, probabilities)
            timed("decide and learn", decide, reading.level, reading.predicted)
            timed("write the result", write, reading.local_label)
            timed("shrink for an offload", self._upload, frame, picture)
        output.close()
        return {
            stage: {"median_ms": float(np.median(ms)), "p99_ms": float(np.percentile(ms, 99))}
            for stage, ms in taken_ms.items()
        }

    def invoke_ms(self) -> float:
        pixels = np.zeros((*self.form[1], len(self.form[0])), np.uint8)

        def invoke_often() -> None:
            for _ in range(20):
                self.bare.invoke(pixels)

        return interleaved({"": lambda: nullcontext(invoke_often)}, 20, ROUNDS)[""].cpu_ms

    def upload_bytes(self, frames: Sequence[bytes]) -> dict[str, float]:
        sent = [len(self._upload(frame)) for frame in frames]
        return {"original": float(np.mean([*map(len, frames)])), "sent": float(np.mean(sent))}

    def agreement(self, files: Sequence[Path]) -> float:
        """The share of answers that match those for the stock recipe's picture."""
        classifier = self._local_model.classifier
        ours = [classifier.classify_picture(file.read_bytes()).argmax() for file in files]
        pictures = (references.stock_picture(file, *self.form) for file in files)
        theirs = [classifier.classify_prepared(picture).argmax() for picture in pictures]
        return float(np.mean(np.equal(ours, theirs)))

    def _upload(self, frame: bytes, seen: Image | None = None) -> bytes:
        squashed = seen if seen and seen.mode == "RGB" else None
        return encode_upload(frame, None, Info(input_size=(224, 224), squash=True), squashed)[0]

    def _confidence(self, frame: bytes) -> int:
        level = self._local_model.observe(Sample("", frame)).reading.level
        return max(level, 256 - level) if self._local_model.task.binary else level

    @contextmanager
    def agent(
        self,
        samples: int,
        offloads: int | None = None,
        base: Any = None,
        use: Callable[[Agent], object] = Agent.run,
        **options: Any,
    ) -> Iterator[Callable[[], object]]:
        """Yields the work to time, and checks afterwards that all of it was done."""
        output = self._scratch / "results.jsonl"
        with Agent(**(base or self._options), **({"output": output} | options)) as agent:
            yield partial(use, agent)
        output.unlink(missing_ok=True)
        status = agent.status()
        if status["samples"] - status["errors"] != samples or offloads not in (
            None,
            status["offloads"],
        ):
            raise SystemExit(f"the agent did not do the same work as the references: {status}")


def _described(timings: dict[str, Timing], frames: Sequence[bytes], count: int) -> dict[str, Any]:
    measured = {name: timing._asdict() for name, timing in timings.items()}
    return measured | {"frames": count, "mean_bytes": float(np.mean([*map(len, frames)]))}
