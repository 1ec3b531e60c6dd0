"""The HTTP protocol, as an ASGI app that runs under uvicorn or Ray Serve."""

import io
import time
from collections.abc import Mapping
from urllib.parse import unquote

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from edge_agent.errors import SampleError
from edge_agent.formats import wire
from edge_agent.system.access import is_authorized
from server_stub.backends import load_backend
from server_stub.backends.base import Query
from server_stub.channel import EmulatedLink, reported_cost
from server_stub.config import ServerSettings
from server_stub.inference import InferenceQueue, overloaded
from server_stub.metrics import Metrics

# JSON is parsed on the event loop, so it has a lower limit than images do.
MAX_JSON_BYTES = 4_000_000
MAX_BUFFERED_BYTES = 4 * wire.MAX_BODY_BYTES
MAX_ERROR_CHARACTERS = 500


class Service:
    """A loaded back end with its queue and tariff. `app` serves it."""

    def __init__(self, settings: ServerSettings, token: str | None) -> None:
        self.backend = load_backend(settings)
        self.queue = InferenceQueue(self.backend, settings.max_wait_s, settings.inference_timeout)
        self._token = token
        self._tariff = settings.tariff
        self._link = EmulatedLink(settings)
        self._buffered_bytes = 0
        self.metrics = Metrics()
        self.metrics.watch("queue_length", "Requests waiting", lambda: self.queue.length)
        self.metrics.watch("buffered_bytes", "Bodies in memory", lambda: self._buffered_bytes)
        self.app = Starlette(
            routes=[
                Route(wire.CLASSIFY_PATH, self._classify, methods=["POST"]),
                Route(wire.INFO_PATH, self._info),
                Route(wire.HEALTH_PATH, self._health),
                Route("/metrics", self._metrics),
            ],
            exception_handlers=dict.fromkeys(
                (HTTPException, SampleError, ClientDisconnect, Exception), self._refuse
            ),
        )
        self.app.router.redirect_slashes = False

    async def _classify(self, request: Request) -> Response:
        started_s = time.monotonic()
        self._authorize(request)
        self._require_room(request)
        # Unlike a bytearray, this hands over its content without a copy.
        body = io.BytesIO()
        try:
            async for chunk in request.stream():
                self._require_memory(body.tell() + len(chunk), more_bytes=len(chunk))
                self._buffered_bytes += body.write(chunk)
            uploaded_bytes = await self._link.carry(body.tell())
            reply = await self.queue.answer(_query(request, body.getvalue()))
        finally:
            self._buffered_bytes -= body.tell()
        elapsed_s = time.monotonic() - started_s
        cost = reported_cost(self._tariff, uploaded_bytes, elapsed_s, reply.channel_cost or 0)
        self.metrics.count_answer(uploaded_bytes, elapsed_s, cost)
        return _json(msgspec.structs.replace(reply, channel_cost=cost))

    async def _info(self, request: Request) -> Response:
        self._authorize(request)
        return _json(self.backend.info)

    async def _health(self, request: Request) -> Response:
        if self.queue.is_hung:
            raise overloaded("the back end hangs")
        return _json({"status": "ok"})

    async def _metrics(self, request: Request) -> Response:
        self._authorize(request)
        return Response(generate_latest(self.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def _refuse(self, request: Request, error: Exception) -> Response:
        if isinstance(error, SampleError):
            error = HTTPException(400, str(error))
        elif isinstance(error, ClientDisconnect):
            error = HTTPException(400, "the upload was cut short")
        elif not isinstance(error, HTTPException):
            error = HTTPException(500)
        self.metrics.count_refusal(error.status_code)
        text = error.detail[:MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
        return _json(wire.Refusal(text), error.status_code, error.headers)

    def _authorize(self, request: Request) -> None:
        if not is_authorized(request.headers.get("authorization"), self._token):
            raise HTTPException(
                401, "the token is missing or wrong", {"WWW-Authenticate": "Bearer"}
            )
        # Any site open in a browser on this machine can post to loopback.
        if self._token is None and "origin" in request.headers:
            raise HTTPException(403, "requests from web pages need the server to have a token")

    def _require_room(self, request: Request) -> None:
        """Refuse before the upload, which the client may be paying for."""
        declared_bytes = int(request.headers.get("content-length", 0))
        self._require_memory(declared_bytes, more_bytes=declared_bytes)
        self.queue.require_room()

    def _require_memory(self, body_bytes: int, more_bytes: int) -> None:
        if body_bytes > wire.MAX_BODY_BYTES:
            raise _too_large("the body", wire.MAX_BODY_BYTES)
        if self._buffered_bytes + more_bytes > MAX_BUFFERED_BYTES:
            raise overloaded("the server holds too many uploads")


def _query(request: Request, body: bytes) -> Query:
    header = request.headers.get(wire.SAMPLE_ID_HEADER)
    # Starlette reads headers as Latin-1, but an id typed into curl arrives as UTF-8.
    sample_id = header and unquote(header.encode("latin-1").decode(errors="replace"))
    try:
        score_tail = msgspec.convert(
            request.headers.get(wire.SCORE_TAIL_HEADER, "1"), wire.Probability, strict=False
        )
    except msgspec.ValidationError:
        raise HTTPException(400, f"{wire.SCORE_TAIL_HEADER} must be from 0 to 1") from None
    # No image format starts with a brace, and `curl -d` does not say that it sends JSON.
    if "json" not in request.headers.get("content-type", "").lower() and body[:1] != b"{":
        return Query(sample_id, body, score_tail)
    if len(body) > MAX_JSON_BYTES:
        raise _too_large("a JSON body", MAX_JSON_BYTES)
    try:
        return Query(sample_id, wire.decode(body, wire.Features).features, score_tail)
    except msgspec.DecodeError as error:
        raise SampleError(f'expected {{"features": {{name: number}}}}: {error}') from None


def _too_large(what: str, limit_bytes: int) -> HTTPException:
    return HTTPException(413, f"{what} is over the limit of {limit_bytes / 1e6:g} MB")


def _json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")
