"""The page, /status and /metrics over HTTP."""

import base64
import hashlib
import io
import logging
import re
import socket
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

import msgspec

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.status.document import Status
from edge_agent.status.review import Review
from edge_agent.system.acceptor import Acceptor
from edge_agent.system.access import PAGE_TOKEN_VARIABLE, is_authorized, is_loopback, read_token
from edge_agent.system.sockets import bind

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 32_768

_ADDRESS = re.compile(r"(?:http://)?(?:\[?(?P<host>[^/@\[\]]*)\]?:)?(?P<port>\d{1,5})/?", re.I)
_HOST_HEADER = re.compile(r"\[?(?P<host>.*?)\]?(?::\d+)?")


def page_access(settings: Settings) -> tuple[str, int, str | None]:
    """The host and the port to listen on, and the token that visitors need."""
    parts = _ADDRESS.fullmatch((settings.listen or "").strip())
    if not parts or int(parts["port"]) > 65_535:
        raise ConfigError("listen must be HOST:PORT or a port, such as 127.0.0.1:8080")
    host, port = parts["host"] or "127.0.0.1", int(parts["port"])
    token = read_token(settings.page_token_file, PAGE_TOKEN_VARIABLE)
    servers_token = read_token(settings.token_file)
    # The page is plain HTTP, so whatever opens it can be overheard on the network.
    if not is_loopback(host) and token in (None, servers_token):
        raise ConfigError(
            f"listening on {host} needs a token for the page that is not the server's: "
            f"set {PAGE_TOKEN_VARIABLE} or --page-token-file, or listen on 127.0.0.1"
        )
    return host, port, token or servers_token


def open_page(settings: Settings, status: Callable[..., Status], review: Review) -> Acceptor:
    host, port, token = page_access(settings)
    listening = bind(host, port)
    shown = f"[{host}]" if ":" in host else host
    log.info("the status page is listening on http://%s:%d", shown, listening.getsockname()[1])
    return Acceptor(listening, partial(_Exchange, page=_Page(), token=token, status=status))


class _Page:
    """One document. Its style and script are inline, and the policy allows exactly those."""

    def __init__(self) -> None:
        html, style, script = (
            Path(__file__).with_name(f"page.{kind}").read_text("utf-8")
            for kind in ("html", "css", "js")
        )
        html = html.replace("<style></style>", f"<style>{style}</style>")
        self.body = html.replace("<script></script>", f"<script>{script}</script>").encode()
        self.policy = (
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
            "frame-ancestors 'none'; require-trusted-types-for 'script'"
        )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


class _Exchange(BaseHTTPRequestHandler):
    def __init__(
        self, peer: socket.socket, page: _Page, token: str | None, status: Callable[..., Status]
    ) -> None:
        self._page, self._token, self._status = page, token, status
        super().__init__(peer, ("", 0), None)  # type: ignore[arg-type]

    def handle(self) -> None:
        # By itself, the standard parser would hold 6 MB of headers for each connection.
        head = bytearray()
        while line := self.rfile.readline(MAX_REQUEST_BYTES - len(head)):
            head += line
            if not line.strip():
                self.rfile.close()
                self.rfile = io.BytesIO(head)
                self.handle_one_request()
                return

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        allowed = is_authorized(self.headers["Authorization"], self._token)
        if self._token is None and not self._is_addressed_to_loopback():
            # Or any web site could point its own name here, and read the pictures.
            self._refuse(HTTPStatus.FORBIDDEN, "use localhost or 127.0.0.1, or set a token")
        elif path == "/":
            # The page holds no figures. Refused, it asks for the token.
            code = HTTPStatus.OK if allowed else HTTPStatus.UNAUTHORIZED
            self._send(code, "text/html; charset=utf-8", self._page.body)
        elif not allowed:
            self._refuse(HTTPStatus.UNAUTHORIZED, "send the token as a bearer token")
        elif path == "/status":
            status = self._status(thumbnails=query == "thumbnails")
            self._send(HTTPStatus.OK, "application/json", msgspec.json.encode(status))
        elif path == "/metrics":
            from edge_agent.status.metrics import CONTENT_TYPE, render_metrics

            self._send(HTTPStatus.OK, CONTENT_TYPE, render_metrics(self._status()))
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "the pages are /, /status and /metrics")

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""

    def version_string(self) -> str:
        return "edge-agent"

    def _is_addressed_to_loopback(self) -> bool:
        named = _HOST_HEADER.fullmatch(self.headers.get("Host", "localhost").strip())
        return named is not None and is_loopback(named["host"])

    def _refuse(self, code: HTTPStatus, remedy: str) -> None:
        self._send(code, "application/json", msgspec.json.encode({"error": remedy}))

    def _send(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", self._page.policy)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        if code is HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
