"""The programs that stand for cameras, brokers and the other ends of pipes."""

import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any


@contextmanager
def running(command: list[Any], port: int | None = None) -> Iterator[None]:
    """With `port`, this waits until the program listens there."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen([*map(str, command)], **quiet) as process:
        try:
            if port:
                once_ready(partial(socket.create_connection, ("127.0.0.1", port))).close()
            yield
        finally:
            process.kill()


def once_ready(connect: Callable[[], Any], *errors: type[Exception]) -> Any:
    for _ in range(100):
        with suppress(OSError, *errors):
            return connect()
        time.sleep(0.1)
    return connect()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def new_pipe(path: Path) -> Path:
    path.unlink(missing_ok=True)
    os.mkfifo(path)
    return path
