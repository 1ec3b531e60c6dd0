"""Who may connect. Both programs use these rules."""

import hmac
import ipaddress
import os
import re
from pathlib import Path

from edge_agent.errors import ConfigError
from edge_agent.formats.text import read_text

TOKEN_VARIABLE = "EDGE_TOKEN"


def read_token(token_file: Path | None) -> str | None:
    """The shared secret: from the given file, the environment, or systemd's `token` credential."""
    credential = Path(os.environ.get("CREDENTIALS_DIRECTORY", os.devnull), "token")
    if token_file:
        token = read_text(token_file, "token file").strip()
        if not token:
            raise ConfigError(f"the token file {token_file} is empty: put the shared secret in it")
    else:
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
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


def require_token_off_loopback(host: str, token: str | None) -> None:
    if token is None and not is_loopback(host):
        raise ConfigError(
            f"listening on {host or 'every address'} would let anyone on the network in: "
            f"set {TOKEN_VARIABLE} or --token-file (the service reads /etc/edge-agent/token), "
            "or listen on 127.0.0.1"
        )
