"""What happens by the clock: pacing the budget, and saving at a rate kind to an SD card."""

import threading
import time
from collections.abc import Callable

FIRST_SAVE_S = 2.0
SAVE_INTERVAL_S = 300.0


class Upkeep:
    """Saves come quickly at first, when each sample teaches the most, and then ever more rarely."""

    def __init__(
        self,
        pace: Callable[[], None],
        save: Callable[[], None],
        on_fatal: Callable[[Exception], None],
    ) -> None:
        self._pace, self._save, self._on_fatal = pace, save, on_fatal
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="upkeep", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        started_s = time.monotonic()
        save_at_s = started_s + FIRST_SAVE_S
        try:
            while not self._closed.wait(1.0):
                self._pace()
                if (now_s := time.monotonic()) >= save_at_s:
                    save_at_s = now_s + min(now_s - started_s, SAVE_INTERVAL_S)
                    self._save()
        except Exception as error:
            self._on_fatal(error)
