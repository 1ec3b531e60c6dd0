"""Listening, telling systemd how it goes, and draining at the end."""

import asyncio
import logging
import resource
import signal
import socket
import ssl
from functools import partial
from typing import Any, cast

import uvicorn

from edge_agent.errors import ConfigError
from edge_agent.system import systemd
from edge_agent.system.access import read_token, require_token_off_loopback
from edge_agent.system.sockets import bind
from server_stub.app import Service
from server_stub.config import ServerSettings
from server_stub.connection import GuardedConnection

log = logging.getLogger(__name__)

# A new connection costs a metered device a TLS handshake, so idle ones are kept for a while.
KEEP_ALIVE_S = 120
DRAIN_TIMEOUT_S = 20
PATROL_INTERVAL_S = 0.25
SPARE_DESCRIPTORS = 256


def serve(settings: ServerSettings) -> None:
    """Serve until SIGTERM or Ctrl-C, then answer the requests in hand."""
    token = read_token(settings.token_file)
    require_token_off_loopback(settings.host, token)
    tls = _tls_context(settings)
    _allow_descriptors(settings.max_connections + SPARE_DESCRIPTORS)
    # Bound before the model loads, so that a busy port is reported at once.
    with bind(settings.host, settings.port) as listener:
        # Connections inherit it. Without uvloop nothing else sets it, and replies stall for 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        service = Service(settings, token)
        config = uvicorn.Config(
            service.app,
            http=cast(Any, partial(GuardedConnection, settings, service.metrics)),
            ws="none",
            lifespan="off",
            log_config=None,
            # Its warnings are about clients' mistakes, with which anyone could fill the journal.
            log_level=logging.ERROR,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=DRAIN_TIMEOUT_S,
        )
        config.load()
        config.ssl = tls
        server = _Server(config, service)
        # After draining, uvicorn raises the signal again. A clean stop should end with status 0.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, server.handle_exit)
        server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service
        connections = self.server_state.connections
        service.metrics.watch("connections", "Open connections", lambda: len(connections))

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._patrol = asyncio.create_task(self._keep_watch())
        host, port = self.servers[0].sockets[0].getsockname()[:2]
        scheme = "https" if self.config.ssl else "http"
        url = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        log.info("%s", self._service.backend.description)
        log.info("listening on %s", url)
        systemd.notify(f"READY=1\nSTATUS=listening on {url}")

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        systemd.notify("STOPPING=1")
        await super().shutdown(sockets)

    async def _keep_watch(self) -> None:
        watchdog, was_hung = systemd.Watchdog(), False
        while True:
            for connection in list(self.server_state.connections):
                cast(GuardedConnection, connection).enforce_deadline()
            is_hung = self._service.queue.is_hung
            if not is_hung:
                watchdog.feed()
            elif not was_hung:
                log.error("an inference has outlasted --inference-timeout: the back end hangs")
            was_hung = is_hung
            await asyncio.sleep(PATROL_INTERVAL_S)


def _tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        if settings.tls_key:
            raise ConfigError("--tls-key needs its certificate: give --tls-cert too")
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password, OpenSSL would wait for one to be typed.
        context.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
    except OSError as error:
        raise ConfigError(
            f"cannot use the certificate {settings.tls_cert} ({error.strerror}): give --tls-cert "
            "and --tls-key a matching pair of PEM files, the key without a passphrase"
        ) from error
    return context


def _allow_descriptors(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        count = min(count, hard)
    if soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
