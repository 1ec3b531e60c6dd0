"""Warnings for troubles that last, which would otherwise fill the log."""

import logging
import math
import threading
import time

MAX_CAUSES = 8


class WarnOnce:
    """Logs a warning once for each `cause`, until it is cleared or `repeat_after_s` has passed."""

    def __init__(self, logger_name: str, repeat_after_s: float = math.inf) -> None:
        self._log = logging.getLogger(logger_name)
        self._repeat_after_s = repeat_after_s
        self._quiet_until_s: dict[str, float] = {}
        self.latest = ""
        """The last warning that was logged."""

    def __call__(self, message: str, *arguments: object, cause: str = "") -> None:
        has_room = cause in self._quiet_until_s or len(self._quiet_until_s) < MAX_CAUSES
        if has_room and time.monotonic() >= self._quiet_until_s.get(cause, 0):
            self._quiet_until_s[cause] = time.monotonic() + self._repeat_after_s
            self._log.warning(message, *arguments)
            self.latest = message % arguments if arguments else message

    def clear(self) -> bool:
        """Note that the trouble is over, and return whether it had been reported."""
        was_reported, self._quiet_until_s = bool(self._quiet_until_s), {}
        return was_reported


def mute_urllib3_on(thread_name: str) -> None:
    """Its messages quote the URL, which on this thread may hold a secret."""
    for name in ("urllib3.connection", "urllib3.connectionpool"):
        logging.getLogger(name).addFilter(lambda _: threading.current_thread().name != thread_name)
