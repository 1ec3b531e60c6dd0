"""Tell systemd how the service is doing. Outside systemd, nothing happens."""

import contextlib
import os
import socket
import time


def notify(message: str) -> None:
    """Send one state line, such as READY=1."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.sendto(message.encode(), socket.MSG_DONTWAIT, address)


class Watchdog:
    """Tells systemd that work goes on. Call `feed`, however often, from the loop that matters."""

    def __init__(self) -> None:
        timeout_us = int(os.environ.get("WATCHDOG_USEC", 0))
        self._interval_s = timeout_us / 1e6 / 4
        self._due_s = 0.0 if timeout_us else float("inf")

    def feed(self) -> None:
        now_s = time.monotonic()
        if now_s >= self._due_s:
            self._due_s = now_s + self._interval_s
            notify("WATCHDOG=1")
