"""A real edge-server in a process of its own, on a port that the system picks."""

import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TIMEOUT_S = 120


@dataclass
class Server:
    process: subprocess.Popen
    log_path: Path
    url: str = ""

    @property
    def log(self):
        return self.log_path.read_text()

    @property
    def address(self):
        host, port = self.url.split("://")[1].rsplit(":", 1)
        return host, int(port)


@contextmanager
def server_process(*arguments, env=None):
    """Yield a listening `Server`. `env` adds to the environment; a `--port` argument wins."""
    command = [sys.executable, "-m", "server_stub", "--port", "0", *map(str, arguments)]
    with tempfile.NamedTemporaryFile(suffix=".log") as log:
        process = subprocess.Popen(command, stderr=log, env=os.environ | (env or {}))
        try:
            server = Server(process, Path(log.name))
            deadline_s = time.monotonic() + TIMEOUT_S
            while not (listening := re.search(r"listening on (\S+)\n", server.log)):
                if process.poll() is not None or time.monotonic() > deadline_s:
                    raise RuntimeError(f"the server did not start:\n{server.log}")
                time.sleep(0.02)
            server.url = listening[1]
            yield server
        finally:
            process.kill()
            process.wait()


@contextmanager
def running_server(*arguments, env=None):
    """Yield the URL of a listening server."""
    with server_process(*arguments, env=env) as server:
        yield server.url
