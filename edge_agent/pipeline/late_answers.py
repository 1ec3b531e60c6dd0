"""Asks the server about the samples that fell back for want of a link."""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TYPE_CHECKING

from msgspec.structs import replace

from edge_agent.events.late_visit import LateVisit
from edge_agent.events.visits import QUIET_S
from edge_agent.link.budget import Budget
from edge_agent.link.failure import MAYBE_THE_SAMPLE, LinkError
from edge_agent.model.images import Cropped
from edge_agent.pipeline.local_model import Observation
from edge_agent.pipeline.router import Router
from edge_agent.pipeline.stored import stored_features, stored_sample
from edge_agent.records import Entry, Event, Verdict, revision
from edge_agent.storage.batch import Content
from edge_agent.storage.database import DatabaseError
from edge_agent.storage.history import MAX_ASKED_FROM, History

if TYPE_CHECKING:
    from edge_agent.link.client import Answer
    from edge_agent.link.link import Link

MAX_STRIKES = 5
"""A sample is dropped once it has failed this often with answers to others in between."""
MAX_PAUSE_S = 900.0
"""A failure may have cost bytes, so pauses double up to this, until any answer comes."""
TRIES_AT_THE_END = 3


class LateAnswers:
    """Asks about one at a time, with what the live samples leave of the link and the budget."""

    def __init__(self, history: History, router: Router, link: Link, budget: Budget) -> None:
        self._history, self._router, self._link, self._budget = history, router, link, budget
        self._turn = threading.Lock()
        self._visit: LateVisit | None = None
        self._failures: Counter[int] = Counter()
        """Each entry's failures since the server last answered anything."""
        self._strikes: Counter[int] = Counter()
        self._answers_seen, self._paused_until_s = 0, 0.0
        self._unsaved: Callable[[], object] | None = None
        """It stores an answer that was paid for. Nothing more is asked until that has worked."""

    def ask_next(self, *, source_has_ended: bool = False) -> bool:
        """Return whether it is worth calling again at once."""
        with self._turn, suppress(DatabaseError):
            self._save()
            if self._link.answers != self._answers_seen:
                self._answers_seen, self._paused_until_s = self._link.answers, 0.0
                self._strikes.update(self._failures.keys())
                self._failures.clear()
            if not self._history.status()[0]:
                self.end_visit()
            elif self._link.is_idle and self._budget.has_spare():
                # By this age, a frame's own visit has been announced or never will be.
                entry = self._choose(0.0 if source_has_ended else QUIET_S)
                is_last_chance = source_has_ended and self._failures.total() < TRIES_AT_THE_END
                if entry and (is_last_chance or time.monotonic() >= self._paused_until_s):
                    return self._ask(entry)
        return False

    def end_visit(self) -> None:
        if visit := self._visit:
            self._visit = None
            self._tell(visit.ended())

    def _choose(self, min_age_s: float) -> Entry | None:
        """A visit's neighbours come first, or one visit might be announced from both its ends."""
        near = self._visit and self._history.waiting(MAX_ASKED_FROM, 0.0, self._visit.reach_s)
        if not near:
            self.end_visit()
        entries = near or self._history.waiting(MAX_ASKED_FROM, min_age_s)
        # Taking turns keeps a sample that the server chokes on from holding up the rest.
        return min(entries, key=lambda entry: self._failures[entry.entry], default=None)

    def _ask(self, entry: Entry) -> bool:
        model, content = self._router.local_model, self._history.content(entry)
        seen = model.observe(stored_sample(entry, content, model))
        if seen.reading is None or self._strikes[entry.entry] >= MAX_STRIKES:
            return self._drop(entry)
        if (features := stored_features(entry, self._history, model)) is not None:
            seen = replace(seen, features=features)
        endings: SimpleQueue[Answer | LinkError] = SimpleQueue()
        self._link.submit(replace(seen.sample, squashed=None), endings.put, late=True)
        if not isinstance(answer := endings.get(), LinkError):
            self._unsaved = partial(self._take, entry, content, seen, answer)
            self._save()
            return True
        if answer.reason not in MAYBE_THE_SAMPLE:
            return False
        if answer.is_final:
            return self._drop(entry)
        self._failures[entry.entry] += 1
        pause_s = 2 ** min(self._failures.total(), 12) / 2
        self._paused_until_s = time.monotonic() + min(pause_s, MAX_PAUSE_S)
        return True

    def _drop(self, entry: Entry) -> bool:
        self._unsaved = partial(self._end_wait, entry, None, 0.0)
        self._save()
        return True

    def _save(self) -> None:
        if self._unsaved:
            self._unsaved()
            self._unsaved = None

    def _take(self, entry: Entry, content: Content, seen: Observation, answer: Answer) -> None:
        model, reply = self._router.local_model, answer.reply
        (seen,) = model.revise([seen])
        assert seen.reading is not None
        verdict = model.task.judge(seen.reading, reply)
        if not (now := self._end_wait(entry, verdict, model.pricing.price(answer) or 0.0)):
            return  # A person has answered meanwhile.
        self._tell(*revision(entry, now, time.time()))
        if model.student and seen.question:
            lesson = partial(model.student.learn, seen.question, verdict, reply)
            self._router.study.start(lesson).result()
        if self._router.decider.is_visitor(verdict, content.is_frame, content.is_familiar):
            self._add_to_visit(now, content.picture)

    def _end_wait(self, entry: Entry, verdict: Verdict | None, cost: float) -> Entry | None:
        del self._strikes[entry.entry], self._failures[entry.entry]
        return self._history.answer_late(entry, verdict, cost)

    def _add_to_visit(self, entry: Entry, picture: bytes | None) -> None:
        self._history.write()
        if self._visit:
            self._visit.add(entry)
        elif not self._history.has_visit(entry.time - QUIET_S, entry.time + QUIET_S):
            self._visit = LateVisit(entry)
            self._tell(self._visit.started(Cropped(picture) if picture else None))

    def _tell(self, *events: Event) -> None:
        if events:
            self._router.delivery.tell([*events])
            self._router.delivery.write_in_background()
