"""One kept-alive HTTP connection that another thread can cut."""

import contextlib
import socket
import ssl
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import requests
import urllib3
from requests.adapters import HTTPAdapter

from edge_agent.link.failure import LinkError

_PIECE_BYTES = 16_384


class Request(NamedTuple):
    """What is sent, apart from the token."""

    method: str
    url: str
    body: bytes = b""
    headers: Mapping[str, str] = {}


class Response(NamedTuple):
    """A whole reply, whatever its status."""

    status: int
    body: bytes
    size_bytes: int
    """The size counts the body and its headers."""
    retry_after_s: float | None


class _Route(NamedTuple):
    pool: Any
    path: str
    headers: dict[str, Any]


class Transport:
    """Sends requests for one thread at a time.

    requests settles each URL and its TLS once, and exchanges then go straight to its connection
    pool. That saves CPU time. Unlike a Session, it also follows no redirect and reads no
    cookie, proxy or .netrc, so the token goes to the configured server and nowhere else.
    """

    def __init__(self, token: str | None, ca_file: str | None) -> None:
        self._adapter = HTTPAdapter(pool_connections=1, pool_maxsize=1)
        self._routes: dict[str, _Route] = {}
        self._headers = {"User-Agent": "edge-agent"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._verify = ca_file or True
        self._socket: socket.socket | None = None
        self.is_cut = False
        self.connections_made = 0
        self.received_bytes = 0
        """The size of the last reply, whether or not it was whole."""

    def exchange(self, request: Request, timeout_s: float, max_reply_bytes: int) -> Response:
        """Send the request and read the reply. The time-out bounds each wait, not the total."""
        connections_before, self.received_bytes = self.connections_made, 0
        try:
            route = self._routes.get(request.url) or self._route(request.url)
            with route.pool.urlopen(
                request.method,
                route.path,
                request.body or None,
                {**route.headers, **request.headers},
                retries=False,
                redirect=False,
                assert_same_host=False,
                timeout=timeout_s,
                preload_content=False,
            ) as reply:
                return self._read(reply, max_reply_bytes)
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
            raise _failure(error, reused=self.connections_made == connections_before) from error

    def cut(self) -> None:
        """Wake the thread that is in `exchange`. No new connection opens while `is_cut` is set."""
        self.is_cut = True
        if handle := self._socket:
            with contextlib.suppress(OSError):
                handle.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._adapter.close()
        self._routes.clear()
        self._hold(None)

    def _route(self, url: str) -> _Route:
        prepared = requests.Request("GET", url, self._headers).prepare()
        pool: Any = self._adapter.get_connection_with_tls_context(prepared, self._verify)
        self._adapter.cert_verify(pool, url, self._verify, None)  # type: ignore[no-untyped-call]
        if "ConnectionCls" not in vars(pool):
            pool.ConnectionCls = self._reporting(pool.ConnectionCls)
        self._routes[url] = _Route(pool, prepared.path_url, dict(prepared.headers))
        return self._routes[url]

    def _read(self, reply: Any, max_bytes: int) -> Response:
        body = bytearray()
        self.received_bytes = sum(len(name) + len(text) + 4 for name, text in reply.headers.items())
        for piece in reply.stream(_PIECE_BYTES, decode_content=False):
            body += piece
            self.received_bytes += len(piece)
            if len(body) + (reply.length_remaining or 0) > max_bytes:
                raise LinkError("malformed", f"the reply is over {max_bytes // 1000} kB")
        retry_after_s = _wait_s(reply.headers) if "Retry-After" in reply.headers else None
        return Response(reply.status, bytes(body), self.received_bytes, retry_after_s)

    def _reporting(self, base: Any) -> Any:
        transport = self

        class Connection(base):  # type: ignore[misc]
            def _new_conn(self) -> socket.socket:
                opened: socket.socket = super()._new_conn()
                # TLS takes over the original before its handshake; a duplicate reaches it always.
                transport._hold(opened.dup())
                transport.connections_made += 1
                if transport.is_cut:
                    transport.cut()
                return opened

        return Connection

    def _hold(self, handle: socket.socket | None) -> None:
        previous, self._socket = self._socket, handle
        if previous:
            previous.close()


def _wait_s(headers: Mapping[str, str]) -> float | None:
    value = headers["Retry-After"].strip()
    try:
        if value.isdigit():
            return float(value)
        # The server's own date, where it gives one: a Pi's clock may be days out.
        date = headers.get("Date")
        now_s = parsedate_to_datetime(date).timestamp() if date else time.time()
        return parsedate_to_datetime(value).timestamp() - now_s
    except (ValueError, OverflowError):
        return None


def _failure(error: BaseException, reused: bool) -> LinkError:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)

    def found(kinds: Any) -> Any:
        return next((cause for cause in reversed(causes) if isinstance(cause, kinds)), None)

    if found(urllib3.exceptions.NewConnectionError | urllib3.exceptions.ConnectTimeoutError):
        why = getattr(found(OSError), "strerror", None) or "no answer"
        return LinkError("unreachable", f"cannot connect: {why}", sent=False)
    if found(TimeoutError):
        return LinkError("timeout", "no answer within the deadline")
    if certificate := found(ssl.SSLCertVerificationError):
        remedy = "give the certificate of the authority that signed it with --ca-file"
        why = f"the server's certificate is not trusted ({certificate.verify_message})"
        return LinkError("tls", f"{why}: {remedy}", sent=False)
    if found(ConnectionError | ssl.SSLEOFError):
        return LinkError("unreachable", "the connection was closed", stale=reused)
    if handshake := found(ssl.SSLError):
        return LinkError("tls", f"TLS failed ({handshake.reason}): does the server speak https?")
    return LinkError("malformed", f"the reply is not whole HTTP ({type(causes[-1]).__name__})")
