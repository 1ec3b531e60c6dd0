"""Runs uvicorn's HTTP on a thread. Its own server would wake ten times a second, unasked."""

import asyncio
import logging
import socket
import threading
from functools import partial
from typing import cast

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

MAX_CONNECTIONS = 16
PATIENCE_S = 10.0
MAX_REQUEST_BYTES = 32_768


class Listener:
    """Serves an application whose every reply closes its connection."""

    def __init__(self, listening: socket.socket, app: ASGIApp) -> None:
        config = Config(
            app,
            ws="none",
            log_config=None,
            # Its warnings are about clients' mistakes, with which anyone could fill the journal.
            log_level=logging.ERROR,
            access_log=False,
            proxy_headers=False,
            # A displaced connection's request may still be working out the status.
            limit_concurrency=2 * MAX_CONNECTIONS,
        )
        self._loop, self._closed = asyncio.new_event_loop(), asyncio.Event()
        run = partial(self._loop.run_until_complete, self._serve(listening, config))
        self._thread = threading.Thread(target=run, name="page", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._closed.set)
        self._thread.join()
        self._loop.close()

    async def _serve(self, listening: socket.socket, config: Config) -> None:
        state = ServerState()
        server = await self._loop.create_server(lambda: _Visitor(config, state, {}), sock=listening)
        await self._closed.wait()
        server.close()
        for visitor in list(state.connections):
            visitor.transport.abort()
        await asyncio.sleep(0)  # The sockets close on the loop's next turn.
        if state.tasks:  # A correction that has begun must end before the history closes.
            await asyncio.wait(state.tasks, timeout=PATIENCE_S)


class _Visitor(HttpToolsProtocol):
    """A request must be small and prompt. When there are too many, the oldest makes way."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._received_bytes = 0
        self._deadline = self.loop.call_later(PATIENCE_S, transport.abort)
        if len(visitors := cast(set[_Visitor], self.connections)) > MAX_CONNECTIONS:
            visitors.remove(oldest := min(visitors, key=lambda each: each._deadline.when()))
            oldest.transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        if self._received_bytes > MAX_REQUEST_BYTES:
            self.transport.abort()
        else:
            super().data_received(data)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._deadline.cancel()
