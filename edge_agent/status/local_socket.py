"""A socket in the state folder, through which `edge-agent status` asks a running agent."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import msgspec

from edge_agent.status.document import Status

log = logging.getLogger(__name__)

SOCKET_FILE = "status.sock"
WAIT_S = 5.0
MAX_BYTES = 1_000_000


@contextlib.contextmanager
def answering(folder: Path, status: Callable[[], Status]) -> Iterator[None]:
    """Send the status to whoever connects. The caller holds the folder's lock."""
    path = folder / SOCKET_FILE
    with contextlib.ExitStack() as resources:
        listening = resources.enter_context(socket.socket(socket.AF_UNIX))
        try:
            _remove(path)
            with _address(folder) as address:
                listening.bind(address)
            resources.callback(_remove, path)
            # Connecting takes the right to write. Give it to those who may read the saved state.
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o044) >> 1)
            listening.listen()
        except OSError as error:
            log.warning("cannot create %s (%s): status shows saved figures", path, error.strerror)
        else:
            closed = threading.Event()
            answer = partial(_keep_answering, listening, status, closed)
            threading.Thread(target=answer, name="status", daemon=True).start()
            # Unlike closing, this wakes the thread that is waiting on the socket.
            resources.callback(listening.shutdown, socket.SHUT_RDWR)
            resources.callback(closed.set)
        yield


def _keep_answering(
    listening: socket.socket, status: Callable[[], Status], closed: threading.Event
) -> None:
    """Nothing is read, and a status fits the socket's buffer, so no client holds up the next."""
    while not closed.is_set():
        try:
            with listening.accept()[0] as peer:
                peer.settimeout(WAIT_S)
                peer.sendall(msgspec.json.encode(status()))
        except OSError:
            closed.wait(0.1)  # The client has gone, or descriptors have run out for now.


def ask(folder: Path) -> Status | None:
    """The status of the agent that is using this folder, if one is and it answers in time."""
    with (
        contextlib.suppress(OSError, msgspec.DecodeError),
        socket.socket(socket.AF_UNIX) as connection,
    ):
        connection.settimeout(WAIT_S)
        with _address(folder) as address:
            connection.connect(address)
        with connection.makefile("rb") as reply:
            return msgspec.json.decode(reply.read(MAX_BYTES), type=Status)
    return None


@contextlib.contextmanager
def _address(folder: Path) -> Iterator[str]:
    """A short name for the socket, whose address may not exceed 107 bytes."""
    descriptor = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_FILE}"
    finally:
        os.close(descriptor)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
