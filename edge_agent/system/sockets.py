"""The listening socket of the server or the status page."""

import errno
import socket

from edge_agent.errors import ConfigError, NotYetError


def bind(host: str, port: int) -> socket.socket:
    host = host.strip("[]")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError, TypeError) as error:
        code = getattr(error, "errno", None)
        if code == errno.EADDRINUSE:
            why = "the port is in use: stop the program that has it, or give another port"
        elif code == errno.EACCES:
            why = "the port needs privileges: give one of 1024 or more"
        else:
            why = "the host must be an address of this machine, with no port in it"
        kind = NotYetError if code == errno.EADDRNOTAVAIL else ConfigError
        raise kind(f"cannot listen on {host} port {port}: {why}") from error
