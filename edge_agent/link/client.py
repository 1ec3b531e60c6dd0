"""One whole offload, start to finish, on the calling thread."""

import contextlib
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats import wire
from edge_agent.link.budget import Budget
from edge_agent.link.dialect import Dialect
from edge_agent.link.failure import LinkError
from edge_agent.link.transport import Request, Response, Transport
from edge_agent.records import Sample
from edge_agent.system.access import TOKEN_VARIABLE

MAX_INFO_BYTES = 2_000_000
INFO_LIFETIME_S = 86_400
RECHECK_INTERVAL_S = 600

# What a carrier meters beyond the HTTP message: TCP/IP headers, acknowledgements and handshakes.
PACKET_OVERHEAD = 1.08
EXCHANGE_OVERHEAD_BYTES = 400
TLS_HANDSHAKE_BYTES = 6000
COMMON_HEADER_BYTES = 200
# The budget sets this much aside for a reply before the request leaves.
MIN_REPLY_BYTES, SCORE_BYTES = 2000, 32


class Answer(NamedTuple):
    """A reply, with what it took to get it."""

    reply: wire.Reply
    size_bytes: int
    """The size counts the request and its reply."""
    round_trip_s: float


class Client:
    """Talks to the server within the budget. Each thread that calls it brings a transport."""

    def __init__(
        self,
        dialect: Dialect,
        budget: Budget,
        timeout_s: float,
        on_info: Callable[[wire.Info], None],
    ) -> None:
        self._dialect = dialect
        self._budget = budget
        self._timeout_s = timeout_s
        self._on_info = on_info
        self._info_lock = threading.RLock()
        self._info_expires_s = self._recheck_at_s = 0.0
        self._labels: frozenset[str] = frozenset()
        self._reply_allowance_bytes = MIN_REPLY_BYTES
        self._mismatch: str | None = None
        """Why the server's last description does not fit the task."""
        self._has_answered = False
        self.info: wire.Info | None = None

    def ask(self, transport: Transport, sample: Sample) -> Answer:
        """Return the server's answer, or raise LinkError."""
        try:
            self.fetch_info(transport)
        except LinkError as error:
            # A budget too small for the server's description may still cover a sample.
            if error.reason != "budget":
                raise
        self._require_fit()
        try:
            request = self._dialect.request(sample, self.info)
        except SampleError as error:
            raise LinkError("rejected", str(error)) from error
        try:
            started_s = time.monotonic()
            response = self._send(transport, request)
            round_trip_s = time.monotonic() - started_s
            reply = self._read(response)
        except LinkError as error:
            # It may have been a captive portal, not the server, that had no info to give.
            if self.info is None and error.reason not in ("rejected", "budget"):
                self.forget_info()
            raise
        self._has_answered = True
        self._allow_reply(response.size_bytes)
        return Answer(reply, _size_bytes(request) + response.size_bytes, round_trip_s)

    def recheck_info(self, transport: Transport, reply: wire.Reply, after_outage: bool) -> None:
        """Raise LinkError if the reply came from a model that does not fit the task.

        An outage, or a class that the server did not list, may mean that it has another one now.
        """
        if after_outage or self._is_unlisted(reply):
            # Replies that come together all wait for the one refresh.
            with self._info_lock:
                is_due = self._is_unlisted(reply) and time.monotonic() >= self._recheck_at_s
                if (after_outage or is_due) and not self._mismatch:
                    self.forget_info()
                    with contextlib.suppress(LinkError):
                        self.fetch_info(transport)
                    if self._is_unlisted(reply) and not self._mismatch:
                        self._recheck_at_s = time.monotonic() + RECHECK_INTERVAL_S
        self._require_fit()

    def fetch_info(self, transport: Transport) -> None:
        """Ask the server to describe itself, unless it has lately. It need not be able to."""
        with self._info_lock:
            if time.monotonic() < self._info_expires_s:
                return
            try:
                if info := self._dialect.fetch_info(partial(self._fetch, transport)):
                    self._on_info(info)
                    self.info, self._labels = info, frozenset(info.labels or ())
                    self._allow_reply(MIN_REPLY_BYTES + SCORE_BYTES * len(info.labels or ()))
                self._mismatch = None
            except ConfigError as error:
                self.info, self._mismatch = None, str(error)
            self._require_fit()
            self._info_expires_s = time.monotonic() + INFO_LIFETIME_S

    def forget_info(self) -> None:
        """Have the description fetched again, since the server may now run another model."""
        self._info_expires_s = 0.0

    def _is_unlisted(self, reply: wire.Reply) -> bool:
        return bool(self._labels) and reply.label not in self._labels

    def _require_fit(self) -> None:
        if mismatch := self._mismatch:
            raise LinkError("mismatch", mismatch)

    def _allow_reply(self, size_bytes: int) -> None:
        size_bytes = min(size_bytes, self._dialect.max_reply_bytes)
        self._reply_allowance_bytes = max(self._reply_allowance_bytes, size_bytes)

    def _fetch(
        self, transport: Transport, url: str, kind: type[wire.Message]
    ) -> wire.Message | None:
        response = self._send(transport, Request("GET", url))
        if response.status == 401 or response.retry_after_s is not None:
            raise status_error(response)
        try:
            return wire.decode(response.body, kind) if response.status == 200 else None
        except msgspec.DecodeError:
            return None

    def _read(self, response: Response) -> wire.Reply:
        if response.status != 200:
            raise status_error(response)
        try:
            return self._dialect.read_reply(response.body)
        except msgspec.DecodeError as error:
            if response.body.lstrip().startswith(b"<"):
                detail = "the reply is a web page: is the device behind a captive portal?"
            else:
                detail = f"the reply is no answer: {error}"
            raise LinkError("malformed", detail) from error
        except ConfigError as error:
            # Settings that have worked are not at fault, so the server has changed.
            if not self._has_answered:
                raise
            raise LinkError("mismatch", str(error)) from error

    def _send(self, transport: Transport, request: Request) -> Response:
        try:
            return self._send_once(transport, request)
        except LinkError as error:
            if not error.stale:
                raise
        return self._send_once(transport, request)

    def _send_once(self, transport: Transport, request: Request) -> Response:
        if transport.is_cut:
            raise LinkError("timeout", "no answer within the deadline")
        handshake_bytes = TLS_HANDSHAKE_BYTES if request.url.startswith("https:") else 0
        sent_bytes = _size_bytes(request)
        offloads = int(request.method == "POST")
        allowance_bytes = (
            self._reply_allowance_bytes if offloads else self._dialect.usual_info_bytes
        )
        max_reply_bytes = self._dialect.max_reply_bytes if offloads else MAX_INFO_BYTES
        max_bytes = _metered(sent_bytes + allowance_bytes) + handshake_bytes
        if not self._budget.claim(offloads, max_bytes):
            raise LinkError("budget", "the budget is spent")
        connections_before = transport.connections_made
        try:
            response = transport.exchange(request, self._timeout_s, max_reply_bytes)
        except LinkError as error:
            transport.close()
            if not error.sent:
                connected = transport.connections_made > connections_before
                self._budget.correct(-offloads, handshake_bytes * connected - max_bytes)
            elif transport.received_bytes > allowance_bytes:
                self._budget.correct(0, _metered(transport.received_bytes - allowance_bytes))
            raise
        used_bytes = _metered(sent_bytes + response.size_bytes)
        used_bytes += handshake_bytes * (transport.connections_made - connections_before)
        self._budget.correct(0, used_bytes - max_bytes)
        return response


def _size_bytes(request: Request) -> int:
    header_bytes = sum(len(name) + len(value) + 4 for name, value in request.headers.items())
    return len(request.body) + header_bytes + COMMON_HEADER_BYTES


def _metered(message_bytes: int) -> int:
    return round(message_bytes * PACKET_OVERHEAD) + EXCHANGE_OVERHEAD_BYTES


def status_error(response: Response) -> LinkError:
    status = response.status
    detail = f"the server answered {status}"
    if status in (401, 403):
        remedy = f"give both sides the same one, in {TOKEN_VARIABLE} or --token-file"
        return LinkError(
            "unauthorized", f"the token is missing or was rejected ({status}): {remedy}"
        )
    if 300 <= status < 400:
        return LinkError("malformed", f"{detail}, a redirect, which is never followed")
    with contextlib.suppress(msgspec.DecodeError):
        detail += f" ({wire.decode(response.body, wire.Refusal).error[:200]!r})"
    reason = "overloaded" if status in (429, 503) else "rejected" if status // 100 == 4 else "error"
    return LinkError(reason, detail, retry_after_s=response.retry_after_s, status=status)
