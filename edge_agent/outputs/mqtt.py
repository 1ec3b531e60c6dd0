"""Results and events over MQTT."""

import logging
import re
import secrets
import socket
import ssl
import sys
import threading
import time
from collections import deque
from typing import Any
from urllib.parse import unquote

import msgspec
from msgspec.structs import replace

from edge_agent.config import Settings
from edge_agent.errors import ConfigError, import_extra
from edge_agent.formats.text import read_text
from edge_agent.outputs import home_assistant
from edge_agent.outputs.base import CLOSE_TIMEOUT_S, Claim, HostAllowance, Output
from edge_agent.records import Alert, Event, Outcome, VisitEnded, VisitStarted

log = logging.getLogger(__name__)

MAX_QUEUED = 10_000
MAX_QUEUED_BYTES = 4_000_000
RESULTS_SHARE = 0.9
KEEPALIVE_S = 30
MAX_RECONNECT_S = 30
# What a carrier meters beyond topics and payloads: headers, acknowledgements and handshakes.
PACKET_OVERHEAD_BYTES = 250
CONNECTION_BYTES = 9000
"""This covers a TLS handshake, the subscriptions and the announcement."""

# The credentials run up to the last @, since people paste passwords without encoding them.
_URL = re.compile(
    r"(?:(?P<scheme>mqtts?|tcp|ssl)://(?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?)?"
    r"(?P<host>\[[0-9a-f:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(?P<port>\d{1,5}))?/?",
    re.IGNORECASE,
)


class Mqtt(Output):
    """The library's own thread does the networking, so no broker can stall the agent."""

    name, takes_events = "mqtt", (Event,)

    def __init__(self, settings: Settings, binary: bool, claim: Claim | None = None) -> None:
        super().__init__()
        self._has_paid = False
        self._topic = _base_topic(settings.mqtt_topic)
        self._availability = f"{self._topic}/availability"
        self._sends, self._is_binary = settings.mqtt_send, binary
        self._discovery = (
            home_assistant.discovery(self._topic, binary) if settings.mqtt_discovery else None
        )
        self._unconfirmed: deque[tuple[Any, int, Event | None]] = deque()
        self._unconfirmed_bytes = 0
        self._last_answer: tuple[str | None, bool | None] | None = None
        self._problems: dict[str, str] = {}
        self._in_trouble = False
        self._closing = False
        self._client = make_client(settings)
        self._broker = f"{self._client.host}:{self._client.port}"
        self._pay = HostAllowance(self._client.host, claim).pay
        self._retained = self._answer, self._problem, self._picture = [
            _Retained(self._client, f"{self._topic}/{name}")
            for name in ("answer", "problem", "picture")
        ]
        self._problem.set(b"{}")
        self._client.will_set(self._availability, "offline", qos=1, retain=True)
        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_connect_fail
        self._client.on_disconnect = lambda *_: self._complain("closed the connection")
        self._client.on_message = self._on_message
        self._client.on_publish = self._on_publish
        if claim:
            self._client.on_pre_connect = self._pay_for_connection
            self._client.on_socket_open = self._on_socket_open
            self._client.on_log = self._pay_for_ping
        self._client.loop_start()

    def wants(self, outcome: Outcome) -> bool:
        return self._sends != "events"

    def write(self, outcome: Outcome) -> None:
        result = outcome.result
        is_by_side = self._sends == "changes" and result.positive is not None
        answer = (None if is_by_side else result.label, result.positive)
        changed = result.error is None and answer != self._last_answer
        if self._sends == "changes" and not changed:
            return
        payload = msgspec.json.encode(msgspec.to_builtins(result) | {"time": round(time.time(), 3)})
        # A change is sent twice, since it is also the retained answer.
        if not self._pay_for(payload, copies=1 + changed, urgent=changed):
            self._dropped += 1
            return
        self._enqueue("result", payload)
        if changed:
            self._last_answer = answer
            self._answer.set(payload)

    def write_event(self, event: Event) -> None:
        fields = event.fields()
        payload = msgspec.json.encode(fields)
        # The picture goes first, so that an automation which the event starts finds it.
        if isinstance(event.picture, bytes) and self._pay_for(event.picture):
            self._picture.set(event.picture)
        if isinstance(event, Alert):
            self._problems = {k: v for k, v in self._problems.items() if k != event.problem}
            self._problems |= {event.problem: event.message} if event.active else {}
        if not self._pay_for(payload, copies=2):
            # Counting a lost alert would raise another.
            self._dropped += not isinstance(event, Alert)
            return
        self._enqueue("event", payload, event)
        if isinstance(event, Alert):
            self._problem.set(msgspec.json.encode(self._problems))
        elif self._sends == "events" and isinstance(event, VisitStarted | VisitEnded):
            side = {"positive": isinstance(event, VisitStarted)} if self._is_binary else {}
            self._answer.set(msgspec.json.encode(fields | side))

    def unsent_events(self) -> list[Event]:
        waiting = self._unconfirmed.copy()
        return [event for message, _, event in waiting if event and not message.is_published()]

    def close(self) -> None:
        deadline_s = time.monotonic() + CLOSE_TIMEOUT_S
        while self._is_worth_waiting() and time.monotonic() < deadline_s:
            time.sleep(0.01)
        self._closing = True
        self._dropped += self._count_unconfirmed()
        # Not queued behind the results. If it is not sent, the broker sends the will.
        self._client.publish(self._availability, "offline", retain=True)
        self._client.disconnect()
        # The library's thread may be stuck in a name look-up or a handshake.
        stopping = threading.Thread(target=self._client.loop_stop, daemon=True)
        stopping.start()
        stopping.join(0.1 if self._in_trouble else 1.0)

    def _pay_for(self, payload: bytes, *, copies: int = 1, urgent: bool = True) -> bool:
        size_bytes = (len(self._topic) + len(payload) + PACKET_OVERHEAD_BYTES) * copies
        if not (is_paid := self._pay(size_bytes, urgent=urgent)):
            self._warn("the budget cannot cover every MQTT message: changes go first", cause="cap")
        return is_paid

    def _pay_for_connection(self, *_: Any) -> None:
        """One payment covers the tries until one connects, so an outage drains no budget."""
        self._has_paid = self._has_paid or self._pay(CONNECTION_BYTES)
        if not self._has_paid:
            raise OSError("the budget is spent")

    def _on_socket_open(self, *_: Any) -> None:
        self._has_paid = False

    def _pay_for_ping(self, _client: Any, _data: Any, _level: int, message: str) -> None:
        # The library tells of a ping only through its log, just before it sends one.
        if message == "Sending PINGREQ" and not self._pay(PACKET_OVERHEAD_BYTES):
            self._client.socket().shutdown(socket.SHUT_RDWR)

    def _is_worth_waiting(self) -> bool:
        is_behind = self._answer.is_behind or self._picture.is_behind
        return not self._in_trouble and bool(self._count_unconfirmed() or is_behind)

    def _enqueue(self, subtopic: str, payload: bytes, event: Event | None = None) -> None:
        waiting = self._count_unconfirmed()
        # Results that pile up in an outage must leave room for the events.
        limit = 1 if event else RESULTS_SHARE
        size_bytes = self._unconfirmed_bytes + len(payload)
        if waiting >= limit * MAX_QUEUED or size_bytes > limit * MAX_QUEUED_BYTES:
            self.count_drop()
            return
        message = self._client.publish(f"{self._topic}/{subtopic}", payload, qos=1)
        message.rc = 0  # Without a connection it reports failure, yet keeps the message to send.
        self._unconfirmed.append((message, len(payload), event and replace(event, picture=None)))
        self._unconfirmed_bytes += len(payload)

    def _count_unconfirmed(self) -> int:
        while self._unconfirmed and self._unconfirmed[0][0].is_published():
            self._unconfirmed_bytes -= self._unconfirmed.popleft()[1]
        return len(self._unconfirmed)

    def _on_connect(self, _client: Any, _data: Any, _flags: Any, reason: Any, _extra: Any) -> None:
        if reason.is_failure:
            self._complain(f"refused the connection ({reason}): check the user and the password")
            return
        log.info("publishing to %s/# at the MQTT broker %s", self._topic, self._broker)
        self._in_trouble = False
        self._warn.clear()
        self._client.subscribe(self._availability)
        if self._discovery:
            self._client.subscribe(home_assistant.STATUS_TOPIC)
        self._announce()

    def _on_connect_fail(self, *_: Any) -> None:
        # The library calls this while it handles the error, which it does not pass on.
        self._complain(f"cannot be reached ({sys.exception()})")

    def _on_publish(self, _client: Any, _data: Any, message_id: int, *_: Any) -> None:
        for topic in self._retained:
            topic.sent(message_id)

    def _on_message(self, _client: Any, _data: Any, message: Any) -> None:
        # The will of an earlier, broken connection can arrive after this one's "online".
        cue = b"offline" if message.topic == self._availability else b"online"
        if message.payload == cue and not message.retain:
            self._announce()

    def _announce(self) -> None:
        if self._closing:
            return
        if self._discovery:
            self._client.publish(*self._discovery, retain=True)
        self._client.publish(self._availability, "online", retain=True)
        self._answer.repeat()
        self._problem.repeat()
        # A picture that was paid for and never sent goes free. Sending one again does not.
        if (picture := self._picture.latest) and (
            self._picture.is_behind or self._pay_for(picture)
        ):
            self._picture.repeat()

    def _complain(self, trouble: str) -> None:
        if not self._closing:
            self._warn("the MQTT broker %s %s; trying again meanwhile", self._broker, trouble)
        self._in_trouble = True


class _Retained:
    """Keeps a topic at its latest value. One message is under way at a time: nothing piles up."""

    def __init__(self, client: Any, topic: str) -> None:
        self._client = client
        self._topic = topic
        self._lock = threading.Lock()
        self.latest: bytes | None = None
        self._published: bytes | None = None
        self._under_way: int | None = None

    @property
    def is_behind(self) -> bool:
        return self.latest is not self._published

    def set(self, payload: bytes) -> None:
        with self._lock:
            self.latest = payload
            self._catch_up()

    def repeat(self) -> None:
        with self._lock:
            self._published = self._under_way = None
            self._catch_up()

    def sent(self, message_id: int) -> None:
        with self._lock:
            if message_id == self._under_way:
                self._under_way = None
                self._catch_up()

    def _catch_up(self) -> None:
        if self.is_behind and self._under_way is None and self._client.is_connected():
            self._under_way = self._client.publish(self._topic, self.latest, retain=True).mid
            self._published = self.latest


def make_client(settings: Settings) -> Any:
    """A client that has not started to connect."""
    url = _URL.fullmatch((settings.mqtt or "").strip())
    if url is None or not 0 < int(url["port"] or 1) < 65_536:
        raise ConfigError(
            "mqtt must be mqtt://HOST or mqtts://HOST, with USER@ and :PORT where needed"
        )
    secure = (url["scheme"] or "").lower() in ("mqtts", "ssl")
    if settings.mqtt_ca_file and not secure:
        raise ConfigError("--mqtt-ca-file is for TLS: start the --mqtt URL with mqtts://")
    paho = import_extra("paho.mqtt.client", "mqtt", "--mqtt")
    client = paho.Client(paho.CallbackAPIVersion.VERSION2, f"edgeagent{secrets.token_hex(6)}")
    password = url["password"] and unquote(url["password"])
    if settings.mqtt_password_file:
        password = read_text(settings.mqtt_password_file, "MQTT password file").strip()
        if not password:
            raise ConfigError(f"{settings.mqtt_password_file} is empty: put the password in it")
    if url["user"]:
        client.username_pw_set(unquote(url["user"]), password)
    elif password:
        raise ConfigError("an MQTT password needs a user: give --mqtt mqtt://USER@HOST")
    if secure:
        try:
            client.tls_set_context(ssl.create_default_context(cafile=settings.mqtt_ca_file))
        except OSError as error:
            raise ConfigError(
                f"cannot use {settings.mqtt_ca_file}: give --mqtt-ca-file a PEM certificate"
            ) from error
    port = int(url["port"] or (8883 if secure else 1883))
    client.reconnect_delay_set(1, MAX_RECONNECT_S)
    client.max_inflight_messages_set(100)
    client.connect_async(url["host"].strip("[]"), port, KEEPALIVE_S)
    return client


def _base_topic(given: str | None) -> str:
    topic = (given or f"edge-agent/{socket.gethostname()}").strip().rstrip("/")
    if not (topic.isprintable() and re.fullmatch(r"[^$#+][^#+]{0,199}", topic)):
        raise ConfigError("mqtt_topic must be a short name without # or +, such as home/garden")
    return topic
