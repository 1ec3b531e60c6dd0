"""The Raspberry Pi's camera, through an `rpicam-vid` process that writes JPEGs to a pipe."""

import os
import select
import shlex
import shutil
import subprocess
from collections.abc import Generator
from contextlib import closing, suppress
from itertools import pairwise

from edge_agent.errors import ConfigError
from edge_agent.sources.base import TICK_S
from edge_agent.sources.live import CameraError, Connection
from edge_agent.sources.mjpeg import JpegSplitter
from edge_agent.sources.sensor_modes import whole_view

_FIXED = ("-t", "0", "-n", "--codec", "mjpeg", "--flush", "-o", "-")
_LONG_NAMES = {"-q": "--quality", "-c": "--config"}
_MAX_LISTING_BYTES = 65_536
# Slower than this, exposure takes many seconds to follow the light.
_SLOWEST_FPS = 5.0
_FASTEST_FPS = 30.0


def rpicam_command(name: str) -> list[str]:
    """The program, and the user's options from `picamera [OPTION...]`."""
    program = shutil.which("rpicam-vid") or shutil.which("libcamera-vid")
    if program is None:
        raise ConfigError("picamera needs rpicam-vid: run sudo apt install rpicam-apps-lite")
    try:
        return [program, *shlex.split(name)[1:]]
    except ValueError as error:
        raise ConfigError(f"cannot read picamera's options ({error}): check the quotes") from None


def rpicam_frames(command: list[str], fps: float | None) -> Connection:
    """The user's options replace the defaults."""
    program, *options = command
    words = [word for option in options for word in option.split("=", 1)]
    given = {_LONG_NAMES.get(name, name): value for name, value in pairwise(words)}
    defaults = {"--quality": "85"}
    if fps and fps < _FASTEST_FPS:
        defaults["--framerate"] = f"{max(fps, _SLOWEST_FPS):g}"
    # The command line would override a mode that the user's file of options picks.
    if "--mode" not in given and "--config" not in given:
        listing = b""
        with suppress(CameraError), closing(_output([*command, "--list-cameras"])) as blocks:
            while len(listing := listing + next(blocks)) < _MAX_LISTING_BYTES:
                yield None
        defaults |= whole_view(listing.decode(errors="replace"), defaults | given)
    for option, value in defaults.items():
        if option not in given:
            options += [option, value]
    splitter = JpegSplitter()
    with closing(_output([program, *_FIXED, *options])) as blocks:
        for block in blocks:
            yield from splitter.feed(block) or [None]


def _output(command: list[str]) -> Generator[bytes, None, None]:
    """What the program writes, with an empty block after each wait. Its end is a CameraError."""
    # In a session of its own it does not get Ctrl-C, which would look like a camera failing.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout and process.stderr
        output, messages = process.stdout.fileno(), process.stderr.fileno()
        pipes, last_words = [output, messages], b""
        try:
            while pipes:
                for pipe in select.select(pipes, [], [], TICK_S)[0]:
                    block = os.read(pipe, 65_536)
                    if not block:
                        pipes.remove(pipe)
                    elif pipe == output:
                        yield block
                    else:
                        last_words = (last_words + block)[-300:]
                yield b""
        finally:
            process.kill()
    last_line = last_words.decode(errors="replace").strip().rpartition("\n")[2]
    raise CameraError(f"rpicam-vid ended: {last_line or f'status {process.returncode}'}")
