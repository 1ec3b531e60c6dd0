"""Which certificates a camera may show."""

import socket
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from edge_agent.errors import ConfigError
from edge_agent.sources import live

_TLS_PORTS = {"https": 443, "rtsps": 322, "rtmps": 443}
_DEBIAN_STORE = "/etc/ssl/certs/ca-certificates.crt"


class Trust:
    """Those that `ca_file` holds or vouches for, else the system's store. Without `verify`, any."""

    def __init__(self, ca_file: Path | None = None, verify: bool = True) -> None:
        self._ca_file, self.verify = ca_file, verify
        try:
            if ca_file:
                ssl.create_default_context(cafile=ca_file)
            self._given_pem = "".join(ca_file.read_text("latin-1").split()) if ca_file else ""
        except OSError:
            raise ConfigError(
                f"cannot read a certificate from {ca_file}: give --camera-ca-file a PEM file"
            ) from None

    def context(self, url: str) -> ssl.SSLContext:
        """A camera's own certificate seldom holds its address, so it passes under any name."""
        context = ssl.create_default_context(cafile=self._ca_file)
        # Nor does it come with its issuer's, or meet the strict rules of Python 3.13.
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        context.check_hostname = self.verify
        if self.verify and self._given_pem and (address := _tls_address(url)):
            shown_pem = ssl.get_server_certificate(address, timeout=live.STALL_S)
            context.check_hostname = "".join(shown_pem.split()) not in self._given_pem
        return context

    def ffmpeg_options(self, url: str) -> dict[str, str]:
        """FFmpeg calls every refusal an I/O error, so a first handshake here raises the reason."""
        # PyAV's GnuTLS looks for the system's store where Debian has none.
        store = self._ca_file or ssl.get_default_verify_paths().cafile or _DEBIAN_STORE
        options = {"tls_verify": str(int(self.verify)), "ca_file": str(store)}
        if self.verify and (address := _tls_address(url)):
            context = self.context(url)
            plain = socket.create_connection(address, live.STALL_S)
            with plain, context.wrap_socket(plain, server_hostname=address[0]) as secure:
                if not context.check_hostname:
                    options["verifyhost"] = _first_name(secure.getpeercert()) or address[0]
        return options


def _tls_address(url: str) -> tuple[str, int] | None:
    parts = urlsplit(url)
    usual_port = _TLS_PORTS.get(parts.scheme)
    return (parts.hostname or "", parts.port or usual_port) if usual_port else None


def _first_name(certificate: Any) -> str | None:
    fields = [*certificate.get("subjectAltName", ()), *sum(certificate["subject"], ())]
    return next((name for key, name in fields if key in ("DNS", "IP Address", "commonName")), None)
