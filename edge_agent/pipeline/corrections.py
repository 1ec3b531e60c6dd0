"""A person's answers: what to offer, and how each one reaches the learner, the gate and events."""

import threading
import time
from collections import Counter
from contextlib import suppress
from functools import partial

import numpy as np

from edge_agent.errors import ConfigError, SampleError
from edge_agent.learning.learner import corrections_in
from edge_agent.learning.metric import Features
from edge_agent.outputs.chronicle import Chronicle
from edge_agent.pipeline.router import Router
from edge_agent.pipeline.stored import stored_features, stored_sample
from edge_agent.records import Entry, Row, revision
from edge_agent.status.review import View
from edge_agent.storage.batch import Content
from edge_agent.storage.database import DatabaseError
from edge_agent.storage.history import Amendment

CANDIDATES = 200


class Corrections:
    """The agent's `Review`. The history holds each correction, whichever process made it."""

    def __init__(self, chronicle: Chronicle, router: Router) -> None:
        self._chronicle, self._history, self._router = chronicle, chronicle.history, router
        self._model = router.local_model
        self._turn = threading.Lock()
        if self._model.student:
            self._model.student.note_corrections()

    def entries(self, view: View, limit: int, before: int | None = None) -> list[Entry]:
        self._history.write()
        with suppress(DatabaseError):
            if view != "useful":
                return self._history.entries(view, limit, before)
            return self._least_known(self._history.entries(view, max(CANDIDATES, limit)))[:limit]
        return []

    def picture(self, id: str, entry: int | None = None) -> bytes | None:
        outcome = self._chronicle.find(id) if entry is None else None
        recent = outcome.sample.payload if outcome else None
        if recent is not None and not isinstance(recent, Row):
            with suppress(SampleError):
                return self._chronicle.sharp_picture(recent)
        with suppress(DatabaseError):
            if found := self._history.find(id, entry):
                return self._history.content(found).picture
        return None

    def labels(self) -> list[str]:
        task, student = self._model.task, self._model.student
        results = [*self.entries("newest", CANDIDATES), *self._chronicle.results(False)]
        in_use = Counter(result.label for result in results if result.label).most_common()
        corrected = [verdict.label for verdict in student.corrected.values()] if student else []
        # A long list of positive classes must not push those in use off the page's buttons.
        named, used = task.positive_names, [*corrected[::-1], *dict(in_use)]
        names = [*named, *used] if len(named) <= 3 else [*used, *named]
        return [*dict.fromkeys([*names, *task.labels])]

    def correct(self, id: str, label: str | None, entry: int | None = None) -> Entry:
        verdict = None if label is None else self._model.task.verdict_for(label)
        try:
            corrected = self._history.correct(self._find(id, entry), verdict)
        except DatabaseError as error:
            raise ValueError(str(error)) from error
        self.catch_up()
        return corrected

    def catch_up(self) -> None:
        """Act on the corrections that are new."""
        with self._turn, suppress(DatabaseError):
            for correction in self._history.corrections(-1, untold=True):
                self._apply(correction)

    def restore(self) -> None:
        """Teach again what a crash made the learner forget."""
        if not (student := self._model.student):
            return
        held = {c.key: c.label for c in corrections_in(student.learner.knowledge.examples).values()}
        with self._turn, suppress(DatabaseError):
            newest = self._history.corrections(student.learner.max_corrections, untold=False)
            # One sample can have several entries, and its last correction is the one that counts.
            last = {self._history.features(c.entry) or c.number: c for c in newest}
            for correction in sorted(last.values(), key=lambda each: each.number):
                label = correction.entry.label if correction.entry.decided_by == "person" else None
                if held.get(_key(correction.entry)) != label:
                    self._apply(correction)

    def _find(self, id: str, number: int | None) -> Entry:
        """A recent result that did not matter at the time enters the history now."""
        self._router.delivery.write()
        self._history.write()
        found, outcome = self._history.find(id, number), self._chronicle.find(id)
        if number is None and outcome and outcome.result.error is None:
            taken_s = round(outcome.sample.captured_at_s, 3)
            if found is None or found.time != taken_s:
                self._history.add(self._chronicle.record(outcome))
                self._history.write()
                found = self._history.find(id)
        if found is None:
            raise LookupError(f"neither the history nor the recent results hold {id!r:.80}")
        return found

    def _apply(self, correction: Amendment) -> None:
        entry, model, router = correction.entry, self._model, self._router
        content = self._history.content(entry)
        verdict = None
        with suppress(ConfigError):  # The task may have had other classes at the time.
            verdict = model.task.verdict_for(entry.label or "")
        is_persons = entry.decided_by == "person"
        if model.student and (features := self._features(entry, content)) is not None:
            # After an undo, the server's answer counts again.
            taught = verdict if is_persons or entry.decided_by == "server" else None
            key = _key(entry) if is_persons else None
            said = entry.model_label, entry.local_label
            router.study.start(partial(model.student.relearn, features, taught, key, said)).result()
        if content.is_frame:
            router.decider.correct_scene(content.scene_s, verdict if is_persons else None)
        if correction.untold:
            self._history.mark_told(correction)
            router.delivery.tell(revision(correction.untold, entry, time.time()))
            router.delivery.write_in_background()

    def _features(self, entry: Entry, content: Content) -> Features | None:
        if (features := stored_features(entry, self._history, self._model)) is not None:
            return features
        question = self._model.read(stored_sample(entry, content, self._model)).question
        return question.features if question else None

    def _least_known(self, entries: list[Entry]) -> list[Entry]:
        """Their doubt dates from when they came, but answers since may have settled their kind."""
        found = {e.entry: stored_features(e, self._history, self._model) for e in entries}
        known = {number: features for number, features in found.items() if features is not None}
        if not (known and self._model.student):
            return entries
        variances = self._model.student.learner.variances(np.array([*known.values()]))
        by_number = dict(zip(known, variances.tolist(), strict=True))
        return sorted(entries, key=lambda entry: -by_number.get(entry.entry, 0.0))


def _key(entry: Entry) -> str:
    """A new history starts its numbers afresh, so the time is part of this."""
    return f"{entry.entry}@{entry.time}"
