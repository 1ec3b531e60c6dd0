"""The Raspberry Pi's camera, through an `rpicam-vid` process that writes JPEGs to a pipe."""

import os
import select
import shlex
import shutil
import subprocess

from edge_agent.errors import ConfigError
from edge_agent.sources.base import TICK_S
from edge_agent.sources.live import CameraError, Connection
from edge_agent.sources.mjpeg import JpegSplitter

_FIXED = ("-t", "0", "-n", "--codec", "mjpeg", "--flush", "-o", "-")
# Slower than this, exposure takes many seconds to follow the light.
_SLOWEST_FPS = 5.0
_FASTEST_FPS = 30.0


def rpicam_command(name: str, fps: float | None) -> list[str]:
    """The command for `picamera [OPTION...]`. The user's options replace the defaults."""
    program = shutil.which("rpicam-vid") or shutil.which("libcamera-vid")
    if program is None:
        raise ConfigError("picamera needs rpicam-vid: run sudo apt install rpicam-apps-lite")
    try:
        options = shlex.split(name)[1:]
    except ValueError as error:
        raise ConfigError(f"cannot read picamera's options ({error}): check the quotes") from None
    given = {"--quality" if option == "-q" else option.partition("=")[0] for option in options}
    defaults = {"--quality": "85"}
    if fps and fps < _FASTEST_FPS:
        defaults["--framerate"] = f"{max(fps, _SLOWEST_FPS):g}"
    for option, value in defaults.items():
        if option not in given:
            options += [option, value]
    return [program, *_FIXED, *options]


def rpicam_frames(command: list[str]) -> Connection:
    # In a session of its own it does not get Ctrl-C, which would look like a camera failing.
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        assert process.stdout and process.stderr
        pictures, messages = process.stdout.fileno(), process.stderr.fileno()
        pipes, splitter, last_words = [pictures, messages], JpegSplitter(), b""
        try:
            while pipes:
                for pipe in select.select(pipes, [], [], TICK_S)[0]:
                    block = os.read(pipe, 65_536)
                    if not block:
                        pipes.remove(pipe)
                    elif pipe == pictures:
                        yield from splitter.feed(block)
                    else:
                        last_words = (last_words + block)[-300:]
                yield None
        finally:
            process.kill()
    last_line = last_words.decode(errors="replace").strip().rpartition("\n")[2]
    raise CameraError(f"rpicam-vid ended: {last_line or f'status {process.returncode}'}")
