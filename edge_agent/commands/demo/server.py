"""Runs edge-server for the length of the demo."""

import os
import re
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from edge_agent.errors import ConfigError
from edge_agent.system.access import TOKEN_VARIABLE

# The child ends when its input closes, which it does even if the agent is killed.
_LAUNCHER = """
import os, sys, threading
threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
from server_stub.cli import main
sys.exit(main())
"""
_FOR_SYSTEMD = ("NOTIFY_SOCKET", "WATCHDOG_USEC")


@contextmanager
def loopback_server(options: Sequence[str], token: str | None) -> Iterator[str]:
    """Yield the URL of a server on loopback."""
    environment = {name: value for name, value in os.environ.items() if name not in _FOR_SYSTEMD}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _LAUNCHER, "--port", "0", *options],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        env=environment | {TOKEN_VARIABLE: token or ""},
        start_new_session=True,  # Ctrl-C is for the agent, which has offloads to finish.
    ) as process:
        assert process.stderr is not None
        try:
            line = ""
            for line in process.stderr:
                if listening := re.search(r"listening on (\S+)", line):
                    break
            else:
                raise ConfigError(f"the demo's server did not start: {line}")
            threading.Thread(
                target=sys.stderr.writelines, args=(process.stderr,), daemon=True
            ).start()
            yield listening[1]
        finally:
            process.kill()
