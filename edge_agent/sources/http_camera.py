"""Cameras that send pictures over HTTP: a stream of JPEGs, or one picture a request."""

import io
import time
import warnings
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth, HTTPDigestAuth

from edge_agent.sources import live
from edge_agent.sources.base import FrameRate
from edge_agent.sources.live import CameraError, Connection, LoginRefused
from edge_agent.sources.mjpeg import JPEG_START, MAX_FRAME_BYTES, JpegSplitter
from edge_agent.sources.trust import Trust
from edge_agent.system.logs import mute_urllib3_on

DEFAULT_POLL_FPS = 2.0
_BLOCK_BYTES = 65_536
_SNIFFED_BYTES = 16

# Some cameras want their password in the URL's query.
mute_urllib3_on(live.THREAD)


class _Adapter(HTTPAdapter):
    def __init__(self, trust: Trust, url: str) -> None:
        super().__init__()
        self._trust, self._url, self._has_context = trust, url, False

    def send(self, request: Any, *args: Any, **options: Any) -> requests.Response:
        # Loading the certificates costs as much as ten frames, and most cameras need none.
        if request.url.lower().startswith("https") and not self._has_context:
            context = self._trust.context(self._url)
            is_own = self._trust.verify and not context.check_hostname
            any_name = {"assert_hostname": False} if is_own else {}
            self.init_poolmanager(1, 1, ssl_context=context, **any_name)
            self._has_context = True
        return super().send(request, *args, **options)

    def cert_verify(self, *_: Any) -> None:
        """requests would add its own store to the context."""

    def build_response(self, req: Any, resp: Any) -> requests.Response:
        # requests would read the body of a redirect or a challenge whole, however long it is.
        if resp.status >= 300:
            resp.close()
        return super().build_response(req, resp)


def http_frames(url: str, trust: Trust, fps: float | None) -> Connection:
    """One stream, or snapshots for as long as they come. Any other video is left to FFmpeg."""
    polls = FrameRate(fps or DEFAULT_POLL_FPS)
    if not trust.verify:
        warnings.filterwarnings("ignore", category=urllib3.exceptions.InsecureRequestWarning)
    with requests.Session() as session:
        session.trust_env, session.verify = False, trust.verify
        session.adapters.update(dict.fromkeys(session.adapters, _Adapter(trust, url)))
        while True:
            polls.take(time.monotonic())
            with _get(session, url) as reply:
                kind = reply.headers.get("Content-Type", "").lower()
                start = reply.raw.read(_SNIFFED_BYTES, decode_content=True)
                rest = iter(partial(reply.raw.read1, _BLOCK_BYTES, decode_content=True), b"")
                blocks = chain([start], rest)
                if "multipart" in kind or start.lstrip().startswith((JPEG_START, b"--")):
                    is_still = kind.startswith("image/") and start.startswith(JPEG_START)
                    count = yield from _jpegs(blocks, is_still)
                elif start and (kind.startswith("image/") or start.startswith(b"\x89PNG")):
                    count = yield from _whole_body(blocks)
                else:
                    break
            if count != 1:
                return
            yield polls.wait_s(time.monotonic())
        from edge_agent.sources.video import camera_frames

        # FFmpeg fetches the parts of a playlist without its TLS options (`ffio_copy_url_options`).
        has_parts = reply.url.startswith("https") and start.startswith(b"#EXTM3U")
        yield from camera_frames(url, trust, partial(_part, session) if has_parts else None)


def _part(session: requests.Session, url: str, _flags: int, options: dict[str, str]) -> Any:
    """A missing part is an empty one, since PyAV would print the error, URL and all."""
    span = "end_offset" in options and f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
    try:
        return _get(session, url, {"Range": span or None, "Accept-Encoding": "identity"}).raw
    except (OSError, CameraError):
        return io.BytesIO()


def _get(session: requests.Session, url: str, headers: Any = None) -> requests.Response:
    parts = urlsplit(url)
    # A login left in the URL would be sent as Basic, even to a camera that wants Digest.
    bare_url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    get = partial(session.get, bare_url, headers=headers, stream=True, timeout=live.STALL_S)
    if parts.username is None:
        session.auth = None  # A playlist may name other hosts.
    try:
        reply = get()
    except requests.ConnectionError as error:
        if not isinstance(error.args[0], urllib3.exceptions.ProtocolError):
            raise
        reply = get()  # A kept-alive connection can be closed just as it is reused.
    if reply.status_code == 401 and parts.username is not None and not session.auth:
        reply.close()
        user, password = parts.username, parts.password or ""
        session.auth = HTTPBasicAuth(unquote_to_bytes(user), unquote_to_bytes(password))
        if "digest " in reply.headers.get("WWW-Authenticate", "").lower():
            session.auth = HTTPDigestAuth(unquote(user), unquote(password))
        reply = get()
    if reply.status_code >= 300:
        failure = LoginRefused if reply.status_code in (401, 403) else CameraError
        raise failure(f"it answered with status {reply.status_code}")
    return reply


def _jpegs(blocks: Iterator[bytes], only_one: bool) -> Generator[bytes | None, None, int]:
    """Boundaries and part headers are ignored, since cameras get them wrong in every way."""
    splitter, count = JpegSplitter(), 0
    # A reply that breaks off after a whole picture has lost nothing.
    with suppress(urllib3.exceptions.ProtocolError):
        for block in blocks:
            for jpeg in filter(None, splitter.feed(block)):
                count += 1
                yield jpeg
                if only_one:
                    return count
            yield None
    return count


def _whole_body(blocks: Iterator[bytes]) -> Generator[bytes | None, None, int]:
    picture = bytearray()
    for block in blocks:
        picture += block
        if len(picture) > MAX_FRAME_BYTES:
            raise CameraError(f"its picture is over {MAX_FRAME_BYTES / 1e6:g} MB")
        yield None
    yield bytes(picture)
    return 1
