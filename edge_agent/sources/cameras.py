"""Which kind of camera a name means, and how to log in to it."""

import re
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.parse import quote

from edge_agent.errors import ConfigError
from edge_agent.formats.text import read_text
from edge_agent.sources.base import Idle
from edge_agent.sources.live import Connection, LiveSource, LoginRefused
from edge_agent.sources.trust import Trust

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "tcp", "udp")

# An @ that follows a well-formed host and then a `key=`, or a host and no colon, ends no login.
_HOST_THEN_SETTINGS = re.compile(r"([^/?#]*@)?([\w.-]+|\[[^]]+\])(:\d+)?[/?][^@]*=|[^:@]*/")


def open_camera(
    name: str,
    fps: float | None,
    idle: Idle,
    password_file: Path | None = None,
    ca_file: Path | None = None,
    verify: bool = True,
) -> LiveSource:
    if name.lower().startswith("picamera"):
        from edge_agent.sources.picamera import rpicam_command, rpicam_frames

        return LiveSource("picamera", partial(rpicam_frames, rpicam_command(name), fps), fps, idle)

    addresses = deque([name] if name.startswith("/") else possible_urls(name, password_file))
    trust = Trust(ca_file, verify)
    if addresses[0].startswith("http"):
        from edge_agent.sources.http_camera import http_frames

        connect = partial(http_frames, trust=trust, fps=fps)
    else:
        from edge_agent.sources.video import camera_frames

        connect = partial(camera_frames, trust=trust)
    return LiveSource(addresses[0], partial(_first_accepted, addresses, connect), fps, idle)


def possible_urls(url: str, password_file: Path | None = None) -> list[str]:
    """The URL with its login encoded, or part of a pasted password would be taken for the host.

    Only the camera knows whether `%20` in a password is a space, so that gives two URLs.
    """
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() not in SCHEMES:
        raise ConfigError(
            f"cannot read a camera over {scheme}://: give a URL that starts with "
            f"{', '.join(SCHEMES)}, or a file's plain path"
        )
    start = _HOST_THEN_SETTINGS.match(rest)
    end_of_login = max(rest.rfind("@", 0, start.end() if start else None), 0)
    user, colon, password = rest[:end_of_login].partition(":")
    passwords = [_keeping_escapes(password), quote(password, safe=":")]
    if password_file:
        password = read_text(password_file, "camera's password file").strip("\r\n")
        if not (user and password):
            raise ConfigError(
                f"put the password in {password_file}, and its user in the URL: {scheme}://USER@HOST"
            )
        colon, passwords = ":", [quote(password, safe=":")]
    before = f"{scheme.lower()}://{_keeping_escapes(user)}{colon}"
    after = rest[end_of_login:].replace(" ", "%20")
    return [before + password + after for password in dict.fromkeys(passwords)]


def _keeping_escapes(text: str) -> str:
    return re.sub(r"%(?![0-9a-fA-F]{2})", "%25", quote(text, safe=":%"))


def _first_accepted(addresses: deque[str], connect: Callable[[str], Connection]) -> Connection:
    """The address that worked stays first, since cameras lock out after a few refusals."""
    for _ in range(len(addresses) - 1):
        try:
            return (yield from connect(addresses[0]))
        except LoginRefused:
            addresses.rotate()
    yield from connect(addresses[0])
