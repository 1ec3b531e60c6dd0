"""A single request outside the link, and the check of a URL that a user typed."""

import threading
from contextlib import closing
from urllib.parse import urlsplit

import requests

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import mask_secrets
from edge_agent.link.failure import LinkError
from edge_agent.link.transport import Request, Response, Transport


def exchange_once(
    transport: Transport, request: Request, deadline_s: float, max_reply_bytes: int
) -> Response:
    """Send the request on a new transport, and close it. Raises LinkError by the deadline."""
    timer = threading.Timer(deadline_s, transport.cut)
    timer.daemon = True
    timer.start()
    try:
        with closing(transport):
            return transport.exchange(request, deadline_s, max_reply_bytes)
    except LinkError:
        if transport.is_cut:
            raise LinkError("timeout", "no answer within the deadline") from None
        raise
    finally:
        timer.cancel()


def checked_url(url: str, setting: str, example: str, secret_variable: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        requests.PreparedRequest().prepare_url(url, None)
        valid = parts.scheme in ("http", "https") and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        shown = mask_secrets(url if "://" in url else url.rpartition("@")[2].partition("?")[0])
        raise ConfigError(f"{setting} cannot be {shown}: give a URL such as {example}")
    if parts.query or parts.fragment:
        raise ConfigError(
            f"the {setting}'s URL cannot hold a ? or #: a secret belongs in {secret_variable}"
        )
    return parts.geturl()
