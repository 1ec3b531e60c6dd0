"""The page, /status, /metrics and corrections over HTTP."""

import base64
import hashlib
import logging
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated

import msgspec
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from edge_agent.config import Settings
from edge_agent.formats.wire import media_type
from edge_agent.status.admission import is_addressed_to_loopback, is_from_another_site, page_access
from edge_agent.status.document import Status
from edge_agent.status.listener import Listener
from edge_agent.status.review import Review, View
from edge_agent.system.access import is_authorized
from edge_agent.system.sockets import bind

log = logging.getLogger(__name__)

_EntryNumber = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _Listing(msgspec.Struct):
    view: View = "newest"
    limit: Annotated[int, msgspec.Meta(ge=1, le=100)] = 12
    before: _EntryNumber | None = None


class _Sample(msgspec.Struct, kw_only=True):
    id: str
    entry: _EntryNumber | None = None


class _Correction(_Sample):
    label: str | None


def open_page(settings: Settings, status: Callable[..., Status], review: Review) -> Listener:
    host, port, token = page_access(settings)
    site, listening = _Site(token, status, review), bind(host, port)
    shown = f"[{host}]" if ":" in host else host
    log.info("the status page is listening on http://%s:%d", shown, listening.getsockname()[1])
    return Listener(listening, site)


class _Site:
    """Starlette runs the plain methods on threads, so they may wait for a lock or the disk."""

    def __init__(self, token: str | None, status: Callable[..., Status], review: Review) -> None:
        self._token, self._status, self._review = token, status, review
        self._page, policy = _inlined_page()
        self._headers = [
            (b"content-security-policy", policy.encode()),
            (b"cross-origin-resource-policy", b"same-origin"),
            (b"x-content-type-options", b"nosniff"),
            (b"cache-control", b"no-store"),
            (b"connection", b"close"),
        ]
        routes = [
            Route("/", lambda _: HTMLResponse(self._page)),
            Route("/status", self._get_status),
            Route("/metrics", self._get_metrics),
            Route("/history", self._get_history),
            Route("/picture", self._get_picture),
            Route("/labels", lambda _: _json(review.labels())),
            Route("/corrections", self._post_correction, methods=["POST"]),
        ]
        mistakes = (HTTPException, LookupError, ValueError, msgspec.DecodeError, ClientDisconnect)
        self._app = Starlette(routes=routes, exception_handlers=dict.fromkeys(mistakes, _explain))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *self._headers]
            await send(message)

        await (self._refusal(Request(scope)) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, request: Request) -> Response | None:
        if self._token is None and not is_addressed_to_loopback(request.headers):
            return _error("use localhost or 127.0.0.1, or set a token", HTTPStatus.FORBIDDEN)
        if not is_authorized(request.headers.get("authorization"), self._token):
            reply = _error("send the token as a bearer token", HTTPStatus.UNAUTHORIZED)
            if request.scope["path"] == "/":  # The page holds no figures, and asks for the token.
                reply = HTMLResponse(self._page, HTTPStatus.UNAUTHORIZED)
            reply.headers["WWW-Authenticate"] = "Bearer"
            return reply
        if request.method == "POST" and is_from_another_site(request.headers):
            return _error("send JSON from the agent's own page or a program", HTTPStatus.FORBIDDEN)
        return None

    def _get_status(self, request: Request) -> Response:
        return _json(self._status(thumbnails="thumbnails" in request.query_params))

    def _get_metrics(self, _: Request) -> Response:
        from edge_agent.status.metrics import CONTENT_TYPE, render_metrics

        return Response(render_metrics(self._status()), media_type=CONTENT_TYPE)

    def _get_history(self, request: Request) -> Response:
        asked = msgspec.convert(dict(request.query_params), _Listing, strict=False)
        return _json(self._review.entries(asked.view, asked.limit, asked.before))

    def _get_picture(self, request: Request) -> Response:
        asked = msgspec.convert(dict(request.query_params), _Sample, strict=False)
        if not (picture := self._review.picture(asked.id, asked.entry)):
            raise LookupError("no picture of this sample is kept")
        return Response(picture, media_type=media_type(picture))

    async def _post_correction(self, request: Request) -> Response:
        told = msgspec.json.decode(await request.body(), type=_Correction)
        return _json(await run_in_threadpool(self._review.correct, told.id, told.label, told.entry))


def _explain(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _error("GET /, /status or /metrics, or POST to /corrections", error.status_code)
    is_missing = isinstance(error, LookupError)
    return _error(str(error), HTTPStatus.NOT_FOUND if is_missing else HTTPStatus.BAD_REQUEST)


def _error(remedy: str, code: int) -> Response:
    return _json({"error": remedy}, code)


def _json(content: object, code: int = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(content), code, media_type="application/json")


def _inlined_page() -> tuple[str, str]:
    """One document with its style and scripts, and a content policy that allows exactly those."""
    html, style, *scripts = (
        Path(__file__).with_name(name).read_text("utf-8")
        for name in ("page.html", "page.css", "dom.js", "figures.js", "samples.js", "page.js")
    )
    html = html.replace("<style></style>", f"<style>{style}</style>")
    script = "".join(scripts)
    return html.replace("<script></script>", f"<script>{script}</script>"), (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data: blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'"
    )


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
