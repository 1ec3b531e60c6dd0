"""Serves a listening socket, a thread a connection. It uses no CPU while nobody connects."""

import contextlib
import socket
import threading
import time
from collections import deque
from collections.abc import Callable

MAX_CONNECTIONS = 16
PATIENCE_S = 10.0


class Acceptor:
    """Accepts connections. When full it drops the oldest, so that slow clients block nobody."""

    def __init__(self, listening: socket.socket, serve: Callable[[socket.socket], object]) -> None:
        self._listening = listening
        self._serve = serve
        self._closed = False
        self._connections: deque[socket.socket] = deque()
        # A displaced connection's thread may still be working out the status.
        self._threads = threading.Semaphore(2 * MAX_CONNECTIONS)
        threading.Thread(target=self._accept, name="status", daemon=True).start()

    def close(self) -> None:
        self._closed = True
        _hang_up(self._listening)
        self._listening.close()

    def _accept(self) -> None:
        while not self._closed:
            try:
                connection, _ = self._listening.accept()
            except OSError:
                time.sleep(0.1)  # Closed, or out of descriptors for now.
                continue
            self._connections = deque(c for c in self._connections if c.fileno() >= 0)
            if len(self._connections) >= MAX_CONNECTIONS:
                _hang_up(self._connections.popleft())
            if self._threads.acquire(timeout=1):
                self._connections.append(connection)
                threading.Thread(target=self._attend, args=(connection,), daemon=True).start()
            else:
                connection.close()
        for connection in self._connections:
            _hang_up(connection)

    def _attend(self, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                connection.settimeout(PATIENCE_S)
                self._serve(connection)
        finally:
            self._threads.release()


def _hang_up(connection: socket.socket) -> None:
    """Unlike closing, this wakes a thread that is waiting on the socket."""
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
