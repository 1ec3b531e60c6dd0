"""Which kind of camera a name means."""

import re
from functools import partial
from urllib.parse import quote

from edge_agent.errors import ConfigError
from edge_agent.sources.base import Idle
from edge_agent.sources.live import LiveSource

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "tcp", "udp")

_HOST_FIRST = re.compile(r"([^/?#@]*@)?([\w.-]+|\[[^]]+\])(:\d+)?[/?]")


def open_camera(name: str, fps: float | None, idle: Idle) -> LiveSource:
    if name.lower().startswith("picamera"):
        from edge_agent.sources.picamera import rpicam_command, rpicam_frames

        return LiveSource("picamera", partial(rpicam_frames, rpicam_command(name, fps)), fps, idle)

    address = name if name.startswith("/") else _clean_url(name)
    from edge_agent.sources.video import camera_frames

    return LiveSource(address, partial(camera_frames, address), fps, idle)


def _clean_url(url: str) -> str:
    """Encode a password that was pasted as it is, or part of it would be taken for the host."""
    scheme, _, rest = url.strip().partition("://")
    if scheme.lower() not in SCHEMES:
        raise ConfigError(
            f"cannot read a camera over {scheme}://: give a URL that starts with "
            f"{', '.join(SCHEMES)}, or a file's plain path"
        )
    # An @ after a well-formed host belongs to the path or the query.
    start = _HOST_FIRST.match(rest)
    end_of_login = rest.rfind("@", 0, start.end() if start else None)
    login = quote(rest[: max(end_of_login, 0)], safe=":%")
    login = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", login)
    return f"{scheme.lower()}://{login}{rest[max(end_of_login, 0) :].replace(' ', '%20')}"
