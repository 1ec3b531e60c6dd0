"""A camera's video, from a file and over a network, beside the stock loop and the floor."""

import io
import itertools
import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image

from bench import references
from bench.peers import free_port, new_pipe, once_ready, running
from bench.timing import interleaved

SIZE, FPS = (1920, 1080), 2
VISIT_EVERY_FRAMES, VISIT_FRAMES = 100, 14
STREAM_SPEED = 10
"""Streams play this many times faster than they were filmed, to keep the benchmark short."""
FFMPEG = ["ffmpeg", "-v", "fatal", "-y"]
H264 = ["-c:v", "libx264", "-preset", "veryfast", "-pix_fmt", "yuv420p", "-bf", "0", "-g", "50"]
MJPEG = ["-c:v", "mjpeg", "-q:v", "5", "-pix_fmt", "yuvj420p"]

Form = tuple[str, tuple[int, int]]


def film(path: Path, photos: list[Image.Image], frames: int) -> Path:
    """One photo with sensor noise, which another crosses for a seventh of the time."""
    empty, visitor = photos[0].resize(SIZE), photos[-1].rotate(90).resize((600, 600))
    noise = np.random.default_rng(0).integers(-3, 4, (7, SIZE[1], SIZE[0], 1), np.int16)
    raw = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{}x{}".format(*SIZE), "-r", str(FPS)]
    with subprocess.Popen([*FFMPEG, *raw, "-i", "-", *MJPEG, path], stdin=subprocess.PIPE) as coder:
        for number in range(frames):
            frame, step = empty.copy(), (number - VISIT_FRAMES) % VISIT_EVERY_FRAMES
            if step < VISIT_FRAMES:
                frame.paste(visitor, (100 * step, 400))
            pixels = np.asarray(frame) + noise[number % len(noise)]
            coder.stdin.write(pixels.clip(0, 255).astype(np.uint8).tobytes())
    return path


def cases(
    video: Path, frames: int, scratch: Path, model: references.BareModel, form: Form, agent: Any
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The video as it is, and scrolled so that every frame changes, in each codec and by each way.

    `agent(samples, **options)` sets one up and yields its run.
    """
    views = {"fixed": "null", "changing": "scroll=horizontal=0.02"}
    codecs = {
        "MJPEG": (MJPEG, "avi", {"HTTP": _over_http, "pipe": _through_pipe}),
        "H.264": (H264, "mp4", {"RTSP": _over_rtsp} if shutil.which("mediamtx") else {}),
    }
    for codec, view in itertools.product(codecs, views):
        coding, suffix, streams = codecs[codec]
        file = scratch / f"{view}.{suffix}"
        coding = ["-vf", views[view], "-frames:v", str(frames), *coding]
        subprocess.run([*FFMPEG, "-i", video, *coding, file], check=True)
        for way, serve in ({"file": nullcontext} | streams).items():
            contenders = {
                "stock": partial(_reference, serve, file, frames, partial(_stock, model, form)),
                "floor": partial(_reference, serve, file, frames, partial(floor, model, form)),
                "agent": partial(_agent, serve, file, frames, agent),
            }
            timings = interleaved(contenders, frames, rounds=3 if way == "file" else 1)
            case = {who: timing._asdict() for who, timing in timings.items()}
            yield f"{codec} {way}, {view}", case


def _stock(model: references.BareModel, form: Form, packets: Iterator[Any]) -> Iterator[None]:
    for frame in itertools.chain.from_iterable(packet.decode() for packet in packets):
        image = frame.to_image()
        yield model.invoke((image if form[0] == "RGB" else image.convert("L")).resize(form[1]))


def floor(model: references.BareModel, form: Form, packets: Iterator[Any]) -> Iterator[None]:
    """A reduced decode and an invoke for every frame."""
    converter, layout = av.video.reformatter.VideoReformatter(), {"RGB": "rgb24", "L": "gray"}
    for packet in packets:
        if packet.stream.codec_context.name == "mjpeg":
            yield references.floor_loop(model, [io.BytesIO(packet)], *form)
            continue
        for frame in packet.decode():
            small = converter.reformat(frame, *form[1], layout[form[0]], interpolation="AREA")
            yield model.invoke(small.to_ndarray())


@contextmanager
def _reference(serve: Any, file: Path, frames: int, loop: Any) -> Iterator[Callable[[], None]]:
    def run(source: str) -> None:
        connect = partial(av.open, source, options={"rtsp_transport": "tcp"})
        with once_ready(connect, av.FFmpegError) as container:
            if sum(1 for _ in itertools.islice(loop(container.demux(video=0)), frames)) < frames:
                raise SystemExit(f"the video has fewer than {frames} frames")

    with serve(file) as source:
        yield partial(run, str(source))


@contextmanager
def _agent(serve: Any, file: Path, frames: int, agent: Any) -> Iterator[Callable[[], None]]:
    # A pipe counts as a camera only with a rate. This one is too high to pass over any frame.
    with serve(file) as source, agent(frames, source=str(source), limit=frames, fps=1e6) as run:
        yield run


@contextmanager
def _over_http(file: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{free_port()}/camera"
    kind = "multipart/x-mixed-replace;boundary=ffmpeg"
    with running([*_playing(file), "-f", "mpjpeg", "-listen", "1", "-content_type", kind, url]):
        yield url


@contextmanager
def _through_pipe(file: Path) -> Iterator[Path]:
    pipe = new_pipe(file.with_suffix(".mjpeg"))
    with running([*_playing(file), "-f", "mjpeg", "-flush_packets", "1", pipe]):
        yield pipe


@contextmanager
def _over_rtsp(file: Path) -> Iterator[str]:
    port, config = free_port(), file.with_suffix(".yml")
    url = f"rtsp://127.0.0.1:{port}/camera"
    settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {"paths": {"camera": {}}}
    rtsp = {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": ["tcp"]}
    config.write_text(json.dumps(settings | rtsp))
    publish = [*_playing(file), "-f", "rtsp", "-rtsp_transport", "tcp", url]
    with running(["mediamtx", config], port), running(publish):
        yield url


def _playing(file: Path) -> list[Any]:
    return [*FFMPEG, "-readrate", str(STREAM_SPEED), "-stream_loop", "-1", "-i", file, "-c", "copy"]
