"""The limits on a connection that uvicorn lacks: slow clients, endless headers, too many."""

import asyncio
import time
from collections import deque
from http import HTTPStatus
from typing import Any, cast

import msgspec
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from edge_agent.formats.wire import Refusal
from server_stub.config import ServerSettings
from server_stub.metrics import Metrics

MAX_HEADER_BYTES = 65_536
MAX_PIPELINED = 16
# Slower than any link that could carry a sample, GPRS included.
MIN_UPLOAD_BYTES_PER_S = 500


class GuardedConnection(HttpToolsProtocol):
    """A connection with limits. The server polls `enforce_deadline`, which spares a timer each."""

    def __init__(self, settings: ServerSettings, metrics: Metrics, **uvicorn_arguments: Any):
        super().__init__(**uvicorn_arguments)
        self._settings = settings
        self._metrics = metrics
        self._awaits_client = True
        self._header_bytes = 0
        self._client_deadline_s: float = time.monotonic() + settings.client_timeout
        self._unanswered: deque[RequestResponseCycle] = deque()

    def enforce_deadline(self) -> None:
        if time.monotonic() < self._client_deadline_s:
            return
        if self.flow.write_paused or self.transport.is_closing():
            # It does not read its replies, so a polite close would never finish.
            self.transport.abort()
        elif self._awaits_client:
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, "the request came too slowly")

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > self._settings.max_connections:
            # Whoever has been quiet for longest makes way, so idle clients lock nobody out.
            peers = cast(set[GuardedConnection], self.connections)
            unserved = (peer for peer in peers if not peer._unanswered)
            quietest = min(unserved, key=lambda peer: peer._client_deadline_s)
            quietest._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "the server has too many connections")
            peers.discard(quietest)
            quietest.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._abandon_requests()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if not self._awaits_client and not self._unanswered:
            # Blank lines begin no request, but they do cancel uvicorn's keep-alive timer.
            self._awaits_client = True
            self._give_client_time()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > MAX_HEADER_BYTES:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "the headers are too large")

    def on_message_begin(self) -> None:
        if len(self._unanswered) >= MAX_PIPELINED:
            raise OverflowError  # The parser stops, and uvicorn calls send_400_response.
        super().on_message_begin()
        self._awaits_client = True
        self._give_client_time()

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._unanswered.append(self.cycle)

    def on_body(self, body: bytes) -> None:
        super().on_body(body)
        self._header_bytes = 0
        # The rest of a refused body is read only so that the client gets to see the refusal.
        if not self.cycle.response_complete:
            self._client_deadline_s = min(
                self._client_deadline_s + len(body) / MIN_UPLOAD_BYTES_PER_S,
                time.monotonic() + self._settings.client_timeout,
            )

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._header_bytes = 0
        # After an early refusal no keep-alive timer is running, so the deadline stays.
        self._awaits_client = self.cycle.response_complete

    def on_response_complete(self) -> None:
        self._unanswered.popleft()
        super().on_response_complete()
        self._give_client_time()

    def send_400_response(self, msg: str) -> None:
        self._refuse(HTTPStatus.BAD_REQUEST, "not a valid HTTP request")

    def _abandon_requests(self) -> None:
        # Of pipelined requests uvicorn tells only the last, and the others write to a dead socket.
        for cycle in self._unanswered:
            cycle.disconnected = True

    def _give_client_time(self) -> None:
        self._client_deadline_s = time.monotonic() + self._settings.client_timeout

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        if self.transport.is_closing():
            return
        # A client that is owed no reply would take this for the answer to its next request.
        if self.cycle is None or self._unanswered or self.scope is not self.cycle.scope:
            self._metrics.count_refusal(status.value)
            body = msgspec.json.encode(Refusal(why))
            retry = "retry-after: 1\r\n" if status is HTTPStatus.SERVICE_UNAVAILABLE else ""
            head = (
                f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-type: application/json\r\n"
                f"content-length: {len(body)}\r\nconnection: close\r\n{retry}\r\n"
            )
            self.transport.write(head.encode() + body)
        self._abandon_requests()
        self.transport.close()
