"""Saves the learned answers, which take megabytes, at a rate kind to an SD card."""

import time

from edge_agent.learning.learner import Learner
from edge_agent.learning.saved import pack, unpack
from edge_agent.pipeline.study import Study
from edge_agent.storage.state import StateFolder

UNSAVED_SHARE = 0.1
MAX_UNSAVED_S = 3600.0


class AnswerSaver:
    """Gives the learner what the folder holds, and keeps the folder up to date."""

    def __init__(self, learner: Learner, folder: StateFolder, study: Study) -> None:
        self._learner, self._folder, self._study = learner, folder, study
        folder.restore_answers(
            lambda content: study.compute(lambda: unpack(content, learner, folder.identity))
        )
        self._saved, self._saved_at_s = self._marks(), time.monotonic()

    def save(self, *, final: bool) -> None:
        """Save if a share of the kept answers is new, or if any has waited long enough."""
        marks, now_s = self._study.compute(self._marks), time.monotonic()
        answers, kept = marks
        is_much = answers - self._saved[0] > UNSAVED_SHARE * kept
        is_due = final or is_much or now_s >= self._saved_at_s + MAX_UNSAVED_S
        if marks == self._saved or not is_due:
            return
        content = self._study.compute(lambda: pack(self._learner, self._folder.identity))
        if self._folder.save_answers(content):
            self._saved, self._saved_at_s = marks, now_s

    def _marks(self) -> tuple[int, int]:
        """How many answers were learned, and are kept. Dropping an example changes the second."""
        known = self._learner.knowledge
        return known.answers, len(known.head.answers)
