#!/usr/bin/env python3
"""Measure edge-agent on this machine, beside the stock recipe and the hardware's floor.

With no arguments it takes a few minutes, on the bundled MobileNetV2 and made-up photographs.
The video cases need ffmpeg and the `camera` extra, those over RTSP need mediamtx, and the one for
MQTT needs mosquitto and the `mqtt` extra.
"""

import argparse
import json
import logging
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from bench import decisions, inputs, interfaces, learning, machine, process, report
from bench.pipeline import LOCAL_ONLY, ROUND_TRIP_S, Pipeline
from tqdm import tqdm

from edge_agent.commands.demo.server import loopback_server
from edge_agent.config import ModelSettings
from edge_agent.errors import ConfigError, import_extra, run_command
from edge_agent.formats.options import load_settings
from edge_agent.model.classifier import load_classifier
from edge_agent.model.images import IMAGE_SUFFIXES

SIZES = {"224 x 224": (224, 224), "640 x 480": (640, 480), "1080p": (1920, 1080)}
MAX_PHOTOS = 8
MAX_COMPARED = 400


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="mobilenet-v2", help="a .tflite file or a bundled name")
    for name in ("labels", "mean", "std"):
        parser.add_argument(f"--{name}", help="as for edge-agent")
    parser.add_argument("--images", type=Path, nargs="+", default=[], help="files or folders")
    parser.add_argument("--video", type=Path, metavar="FILE", help="from a fixed camera")
    parser.add_argument("--seconds", type=float, default=4, help="about how long each case takes")
    parser.add_argument("--rounds", type=int, default=100_000, help="for each policy; 100 or more")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here")
    parser.add_argument("--plots", type=Path, metavar="DIR", help="draw them here")
    arguments = parser.parse_args()
    if arguments.rounds < decisions.FIRST_MARK or not arguments.seconds >= 1:
        parser.error("give at least 100 rounds and 1 second")
    if arguments.plots:
        import_extra("matplotlib", "plot", "--plots")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(arguments, Path(scratch))
    print(report.tables(figures))
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=1))
    if arguments.plots:
        report.plot(figures, arguments.plots)
    return 0


def measure(arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    model = {
        key: value
        for key in ("model", "labels", "mean", "std")
        if (value := getattr(arguments, key))
    }
    flags = [f"--{key}={value}" for key, value in model.items()]
    classifier = load_classifier(load_settings(ModelSettings, model))
    figures: dict[str, Any] = {"model": classifier.describe()}
    files = image_files(arguments.images)
    photos = inputs.decoded(files[:MAX_PHOTOS]) if files else inputs.made_up_photos(4)
    frames = {name: inputs.as_frames(photos, size) for name, size in SIZES.items()}
    if files:
        frames["your images"] = [file.read_bytes() for file in files[:MAX_PHOTOS]]
    else:
        frames["8 MP"] = inputs.as_frames(photos[:1], (3264, 2448))

    # The server stands for another machine, so it gets a model that takes little of this one.
    labels = scratch / "server-labels.txt"
    labels.write_text("\n".join(classifier.labels[:2]))
    remote = ["--model", "fashion-small", "--labels", str(labels)]
    with (
        loopback_server([*remote, "--link-delay", str(ROUND_TRIP_S)], token=None) as url,
        tqdm(total=len(frames) + 10, leave=False, disable=None) as progress,
    ):

        def step(value: Any) -> Any:
            progress.update()
            return value

        pipeline = Pipeline(model | {"server": url}, scratch, arguments.seconds)
        cases = {name: step(pipeline.local_case(each)) for name, each in frames.items()}
        # Upside down, even a single photo gives a frame of another confidence.
        turned = inputs.as_frames([photos[0].rotate(180)], SIZES["640 x 480"])
        if offloading := step(pipeline.offload_case(frames["640 x 480"] + turned)):
            cases["640 x 480, 30% offloaded"] = offloading
        figures |= {"frames": cases, "stages": step(pipeline.stages(frames["1080p"]))}
        if shutil.which("ffmpeg") and find_spec("av"):
            figures["video"] = step(pipeline.video_cases(arguments.video, photos))
        figures["invoke_ms"] = pipeline.invoke_ms()
        figures["upload_bytes"] = pipeline.upload_bytes(frames["1080p"])
        figures["rows_per_s"] = {
            who: 1000 / t.wall_ms for who, t in step(pipeline.rows_case()).items()
        }
        options, seconds = model | {"server": url}, arguments.seconds
        figures["learning"] = {
            "640 x 480": step(learning.frames_case(options, frames["640 x 480"], scratch, seconds)),
            "a row in a table": step(learning.rows_case(url, scratch, seconds, singly=False)),
            "a row alone": step(learning.rows_case(url, scratch, seconds, singly=True)),
        }
        figures["interfaces"] = step(
            interfaces.cases(pipeline, frames["640 x 480"], scratch, seconds)
        )
        if files:
            figures["agreement"] = pipeline.agreement(files[:MAX_COMPARED])

        hd_files = inputs.write_folder(scratch / "watched", frames["1080p"], 100)
        flags += ["--server", url]
        local = [*flags, "--cost-offload", LOCAL_ONLY["cost_offload"]]
        figures["start_up"] = process.start_up([*local, "--source", hd_files[0]])
        watching = [
            *flags,
            "--source",
            hd_files[0].parent,
            "--watch",
            "--state-dir",
            scratch / "state",
        ]
        figures["process"] = step(process.memory_and_idling(watching, len(hd_files)))
        figures["decisions_us"] = step(decisions.microseconds_by_round(arguments.rounds))
    return {"machine": machine.describe_machine() | machine.heat(), **figures}


def image_files(paths: list[Path]) -> list[Path]:
    found = [
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    ]
    files = [file for file in found if file.suffix.lower() in IMAGE_SUFFIXES and file.is_file()]
    if paths and not files:
        raise ConfigError("--images holds no image: give image files, or folders of them")
    return files


if __name__ == "__main__":
    sys.exit(run_command("benchmark", main))
