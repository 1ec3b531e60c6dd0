"""Who may connect. Both programs use these rules."""

import hmac
import ipaddress
import os
import re
import socket
from pathlib import Path

from edge_agent.errors import ConfigError
from edge_agent.formats.text import read_text

TOKEN_VARIABLE = "EDGE_TOKEN"
PAGE_TOKEN_VARIABLE = "EDGE_PAGE_TOKEN"

_LOCAL_SUFFIXES = (".local", ".lan", ".home.arpa")
LOCAL_NETWORKS = (
    *("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16"),
    *("::1", "fc00::/7", "fe80::/10"),
)


def read_token(token_file: Path | None, variable: str = TOKEN_VARIABLE) -> str | None:
    """A secret from the file, the variable, or systemd's credential `token` or `page_token`."""
    name = variable.removeprefix("EDGE_").lower()
    credential = Path(os.environ.get("CREDENTIALS_DIRECTORY", os.devnull), name)
    if token_file:
        token = read_text(token_file, "token file").strip()
        if not token:
            raise ConfigError(f"the token file {token_file} is empty: put the shared secret in it")
    else:
        token = os.environ.get(variable, "").strip()
        if not token and credential.is_file():
            token = read_text(credential, "token credential").strip()
    if not re.fullmatch(r"[ -~]*", token):
        raise ConfigError("the token must be one line of printable ASCII")
    return token or None


def matches_token(offered: str, token: str) -> bool:
    return hmac.compare_digest(offered.encode(errors="replace"), token.encode())


def is_authorized(authorization: str | None, token: str | None) -> bool:
    """Whether an Authorization header carries the token. Without a token, anyone may."""
    scheme, _, offered = (authorization or "").partition(" ")
    return token is None or (scheme.lower() == "bearer" and matches_token(offered.strip(), token))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_on_local_network(host: str) -> bool:
    """Whether traffic to the host stays off the uplink. Raises OSError if it cannot be found."""
    if host.lower().rstrip(".").endswith(_LOCAL_SUFFIXES):
        return True
    addresses = [ipaddress.ip_address(found[4][0]) for found in socket.getaddrinfo(host, None)]
    return any(a in ipaddress.ip_network(network) for a in addresses for network in LOCAL_NETWORKS)


def require_token_off_loopback(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise ConfigError(
            f"listening on {host or 'every address'} would let anyone on the network in: "
            f"set {TOKEN_VARIABLE} or --token-file (the service reads /etc/edge-agent/token), "
            "or listen on 127.0.0.1"
        )
