"""A real edge-server in a process of its own, on a port that the system picks."""

import io
import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests
from PIL import Image

from support.waiting import wait_until

TIMEOUT_S = 120
_LISTENING = re.compile(r"listening on (\S+)\n")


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
            wait_until(
                lambda: _LISTENING.search(server.log) or process.poll() is not None, TIMEOUT_S
            )
            listening = _LISTENING.search(server.log)
            assert listening, f"the server did not start:\n{server.log}"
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


def picture_file(colour="red", size=(32, 32), format="PNG", **options):
    Image.new("RGB", size, colour).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def metric(url, name):
    """The value of one series on the server's /metrics, or 0 before it first appears."""
    text = requests.get(f"{url}/metrics").text
    found = re.search(rf"^edge_server_{re.escape(name)} (\S+)$", text, re.MULTILINE)
    return float(found[1]) if found else 0
