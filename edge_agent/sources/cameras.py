"""Which kind of camera a name means."""

import re
from functools import partial
from urllib.parse import quote

from edge_agent.errors import ConfigError
from edge_agent.sources.base import Idle
from edge_agent.sources.live import LiveSource

SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "tcp", "udp")

# An @ that follows a well-formed host and then a `key=`, or a host and no colon, ends no login.
_HOST_THEN_SETTINGS = re.compile(r"([^/?#]*@)?([\w.-]+|\[[^]]+\])(:\d+)?[/?][^@]*=|[^:@]*/")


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
    start = _HOST_THEN_SETTINGS.match(rest)
    end_of_login = max(rest.rfind("@", 0, start.end() if start else None), 0)
    login = quote(rest[:end_of_login], safe=":%")
    login = re.sub(r"%(?![0-9a-fA-F]{2})", "%25", login)
    return f"{scheme.lower()}://{login}{rest[end_of_login:].replace(' ', '%20')}"
