"""Posts visits and alerts in a form that ntfy shows and Home Assistant reads, as they are."""

import threading
import time
from contextlib import closing
from itertools import chain, repeat
from urllib.parse import parse_qs, urlencode, urlsplit

import requests
import urllib3
from requests.adapters import HTTPAdapter

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import printable
from edge_agent.formats.wire import media_type
from edge_agent.outputs.base import Claim, HostAllowance, Output
from edge_agent.records import Alert, Event, Outcome, VisitStarted
from edge_agent.system.logs import mute_urllib3_on

NAME = "webhook"
TIMEOUT_S = 10.0
RETRY_AFTER_S = (1, 2, 4, 8, 15, 30, 60)
"""The last of these repeats for as long as the receiver cannot be reached."""
MAX_TRIES = 16
"""Only those that reach it count, since they cost bytes, and it may never take this event."""
MAX_TEXT_CHARACTERS = 300
# What a carrier meters beyond the request: TCP/IP headers, the TLS handshake and the reply.
PACKET_OVERHEAD, EXCHANGE_BYTES = 1.08, 9000
_WORTH_RETRYING = (408, 429)

# The URL's path is often the secret. `Queued` names the thread.
mute_urllib3_on(NAME)


class _Refused(Exception):
    """Sending the same again would not help."""


class Webhook(Output):
    """The event goes in the query and its picture in the body. It waits, so give it a `Queued`."""

    name, takes_events = NAME, (VisitStarted, Alert)

    def __init__(self, url: str, claim: Claim | None = None) -> None:
        super().__init__()
        try:
            parts = urlsplit(requests.Request("POST", url.strip()).prepare().url or "")
            (parts.hostname or "").encode("idna")
        except (requests.RequestException, ValueError):
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ConfigError("webhook must be an http or https URL, such as https://ntfy.sh/TOPIC")
        self._url, self._host = parts.geturl(), parts.hostname
        self._own_keys = parse_qs(parts.query).keys()
        self._allowance = HostAllowance(self._host, claim)
        self._stopped = threading.Event()

    def wants(self, outcome: Outcome) -> bool:
        return False

    def write_event(self, event: Event) -> None:
        assert isinstance(event, VisitStarted | Alert)
        # Words alone are better than nothing, where the budget or the receiver refuses a picture.
        for body in [event.picture, b""] if isinstance(event.picture, bytes) else [b""]:
            try:
                if self._post_patiently(self._query(event, body), body):
                    if body or not event.picture:
                        self._warn.clear()
                    return
                break
            except _Refused as refusal:
                self._complain(str(refusal))
        self._dropped += not self._stopped.is_set()

    def stop_waiting(self) -> None:
        self._stopped.set()

    def _query(self, event: VisitStarted | Alert, picture: bytes) -> str:
        fields = event.fields()
        if isinstance(event, Alert):
            fields |= {"active": str(event.active).lower()}
            fields["title"] = "Problem" if event.active else "All clear"
        else:
            seen = f"Seen at {time.strftime('%H:%M on %d %b', time.localtime(event.time))}"
            message = f"{seen}, during an outage" if event.late else f"Seen in {event.id}"
            fields |= {"title": event.label, "message": message}
            fields |= {"late": "true"} if event.late else {}
        if picture:
            fields["filename"] = f"visit.{'png' if media_type(picture) == 'image/png' else 'jpg'}"
        ours = fields.keys() - self._own_keys
        return urlencode({k: str(v)[:MAX_TEXT_CHARACTERS] for k, v in fields.items() if k in ours})

    def _post_patiently(self, query: str, body: bytes) -> bool:
        size_bytes = round(PACKET_OVERHEAD * (len(self._url + query) + len(body))) + EXCHANGE_BYTES
        has_paid, tries = False, 0
        for wait_s in chain([0], RETRY_AFTER_S, repeat(RETRY_AFTER_S[-1])):
            tries += not has_paid
            if tries > MAX_TRIES or self._stopped.wait(wait_s):
                break
            if not (has_paid or self._allowance.pay(size_bytes)):
                raise _Refused("the budget cannot cover it")
            try:
                status, has_paid = self._post(query, body), False
            except (OSError, urllib3.exceptions.HTTPError) as error:
                # One payment covers the tries until one connects, so an outage drains no budget.
                has_paid = any(isinstance(a, urllib3.exceptions.MaxRetryError) for a in error.args)
                # The error's own words would quote the URL.
                self._complain(f"{type(error).__name__}; trying again")
                continue
            if status < 300:
                return True
            if status < 500 and status not in _WORTH_RETRYING:
                raise _Refused(f"it answered with status {status}")
            self._complain(f"it answered with status {status}; trying again")
        return False

    def _post(self, query: str, body: bytes) -> int:
        kind = {"Content-Type": media_type(body)} if body else {}
        request = requests.Request("POST", self._url, kind, data=body, params=query).prepare()
        # Unlike a Session, an adapter follows no redirect or proxy, and leaves the reply unread.
        with closing(HTTPAdapter()) as adapter, adapter.send(request, True, TIMEOUT_S) as reply:
            return reply.status_code

    def _complain(self, why: str) -> None:
        self._warn("cannot post to the webhook at %s: %s", printable(self._host), why, cause=why)
