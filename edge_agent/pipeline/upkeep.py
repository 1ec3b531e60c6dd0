"""What happens by the clock: pacing the budget, alerts, and saving at a rate kind to an SD card."""

import math
import threading
import time
from collections.abc import Callable

from edge_agent.link.budget import Budget
from edge_agent.pipeline.answer_saver import AnswerSaver
from edge_agent.pipeline.decider import Decider
from edge_agent.pipeline.lookout import Lookout
from edge_agent.pipeline.reporter import Reporter
from edge_agent.storage.state import StateFolder

TICK_S = 1.0
FIRST_SAVE_S = 2.0
SAVE_INTERVAL_S = 300.0


class Upkeep:
    """Paces each second. Saves often at first, when a sample teaches most, then more rarely."""

    def __init__(
        self,
        decider: Decider,
        answers: AnswerSaver | None,
        budget: Budget,
        folder: StateFolder | None,
        reporter: Reporter,
        lookout: Lookout,
        expected_samples: int | None,
        on_fatal: Callable[[Exception], None],
    ) -> None:
        self._decider, self._budget, self._folder = decider, budget, folder
        self._reporter, self._lookout, self._on_fatal = reporter, lookout, on_fatal
        self._answers = answers
        self._samples_paced, self._progress_saved = decider.samples, reporter.progress()
        self._repeats_paced = decider.repeats
        self._last_sample = None if expected_samples is None else decider.samples + expected_samples
        self._samples_per_pace = max((expected_samples or 100_000) // 100, 1)
        self._pacing = threading.Lock()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="upkeep", daemon=True)
        self._pace()
        self._thread.start()

    def pace_if_due(self) -> None:
        """A short run can end before the first tick, so it is paced by its samples too."""
        if self._decider.samples >= self._samples_paced + self._samples_per_pace:
            self._pace()

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._save(final=True)
        self._budget.save(final=True)

    def _pace(self) -> None:
        with self._pacing:
            samples, repeats = self._decider.samples, self._decider.repeats
            # The policy's share is of the samples that reach it, which repeats never do.
            decided = samples - self._samples_paced - (repeats - self._repeats_paced)
            left = None
            if self._last_sample is not None:
                left = math.ceil((self._last_sample - samples) * (1 - repeats / (samples + 1)))
            if self._budget.has_caps:
                self._decider.pace(self._budget.pace(max(decided, 0), left))
            self._samples_paced, self._repeats_paced = samples, repeats

    def _save(self, *, final: bool = False) -> None:
        if self._answers:
            self._answers.save(final=final)
        if self._folder is None or (progress := self._reporter.progress()) == self._progress_saved:
            return
        snapshot = self._decider.snapshot()
        if self._folder.save(snapshot, self._reporter.status(snapshot)):
            self._progress_saved = progress
        self._budget.save(final=False)

    def _run(self) -> None:
        started_s = time.monotonic()
        save_at_s = started_s + FIRST_SAVE_S
        try:
            while not self._closed.wait(TICK_S):
                self._pace()
                self._lookout.check()
                if (now_s := time.monotonic()) >= save_at_s:
                    save_at_s = now_s + min(now_s - started_s, SAVE_INTERVAL_S)
                    self._save()
        except Exception as error:
            self._on_fatal(error)
