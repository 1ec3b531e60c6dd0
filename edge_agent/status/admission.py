"""Where the page listens, and whose requests it takes."""

import re
from collections.abc import Mapping

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.system.access import PAGE_TOKEN_VARIABLE, is_loopback, read_token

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


def is_addressed_to_loopback(headers: Mapping[str, str]) -> bool:
    """Any web site can point its own name at this machine, but the request then bears that name."""
    named = _HOST_HEADER.fullmatch(headers.get("host", "localhost").strip())
    return named is not None and is_loopback(named["host"])


def is_from_another_site(headers: Mapping[str, str]) -> bool:
    """Browsers say where a POST comes from, and no page can forge that. Programs say nothing."""
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    if origin := headers.get("origin"):
        return origin.partition("://")[2] != headers.get("host")
    # Old browsers say nothing of a form either, and only this kind of form can carry JSON.
    return headers.get("content-type", "").lower().startswith("text/plain")
