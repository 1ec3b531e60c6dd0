"""Turns a scene's answers, in the order of capture, into visits."""

import math
from collections import Counter
from dataclasses import dataclass, field

from msgspec import Struct

from edge_agent.records import Event, Picture, Result, Verdict, VisitEnded, VisitStarted

QUIET_S, QUIET_SAMPLES = 10.0, 2
"""A visit ends once it has been absent for this long, and from this many samples."""
MAX_GAP_S = 60.0
"""A longer time without any sample ends it too, as between a trail camera's bursts."""
SETTLING_S = 1.0
MIN_RECHECK_S = 3.0
USUAL_MEMORY_S, USUAL_SHARE = 300.0, 0.5
MAX_LABELS = 64


class Sighting(Struct, frozen=True):
    """One sample's answer, as visits need it."""

    result: Result
    time_s: float
    chance: float
    """That the sample is positive, or with many classes that its label is right."""
    is_frame: bool = True
    is_familiar: bool = False
    """Whether the gate had seen this view before, if perhaps in another light."""
    picture: "Picture | None" = None

    @property
    def merit(self) -> tuple[bool, float]:
        return self.result.decided_by == "server", self.chance


@dataclass
class _Visit:
    first: Sighting
    best: Sighting
    last: Sighting
    number: int | None = None
    """It gets one when it is settled."""
    evidence_s: float = 0.0
    absences: int = 0
    confirmed: Sighting | None = None
    """The server's latest answer, if that was for the visitor."""


@dataclass
class _UsualAnswers:
    """With many classes, the labels that have filled most of the last few minutes."""

    weights: Counter[str | None] = field(default_factory=Counter)

    def __contains__(self, label: str | None) -> bool:
        return self.weights[label] >= USUAL_SHARE * max(self.weights.values(), default=0)

    def add(self, label: str | None, step_s: float, *, as_usual: bool) -> None:
        fading = math.exp(-min(step_s, QUIET_S) / USUAL_MEMORY_S)
        kept = self.weights.most_common(MAX_LABELS)
        self.weights = Counter({name: weight * fading for name, weight in kept})
        self.weights[label] += 1
        if as_usual:
            self.weights[label] = max(self.weights.values())


class Visits:
    """A visit is a spell of positive answers or, with many classes, of unusual ones.

    It is settled by one answer of the server's, by a photo, or by frames that keep saying so.
    """

    def __init__(self, max_gap_s: float = MAX_GAP_S) -> None:
        self._max_gap_s = max_gap_s
        self._visit: _Visit | None = None
        self._usual = _UsualAnswers()
        self._previous_s: float | None = None
        self._number = 0

    def add(self, seen: Sighting) -> list[Event]:
        step_s = 0.0 if self._previous_s is None else abs(seen.time_s - self._previous_s)
        self._previous_s = seen.time_s
        events = self.end() if step_s > self._max_gap_s else []
        visit, is_present = self._visit, self._shows_visitor(seen, step_s)
        if is_present:
            visit = self._visit = visit or _Visit(seen, seen, seen)
            events += self._extend(visit, seen, step_s)
        elif visit:
            visit.absences += 1
            visit.evidence_s = max(visit.evidence_s - step_s, 0)
            is_quiet = abs(seen.time_s - visit.last.time_s) >= QUIET_S
            is_disproved = visit.number is None and not visit.evidence_s
            if is_disproved or (is_quiet and visit.absences >= QUIET_SAMPLES):
                events += self.end()
        if visit and seen.result.decided_by == "server":
            visit.confirmed = seen if is_present else None
        return events

    def end(self) -> list[Event]:
        """End any visit now, since no more samples are coming."""
        visit, self._visit = self._visit, None
        if visit is None or visit.number is None:
            return []
        first, best, last = visit.first, visit.best.result, visit.last
        ended = VisitEnded(
            time=round(last.time_s, 3),
            visit=visit.number,
            label=best.label or "",
            id=best.id,
            first=first.result.id,
            last=last.result.id,
            seconds=round(abs(last.time_s - first.time_s), 3),
        )
        return [ended]

    def settled_answer(self, label: str, positive: bool | None, now_s: float) -> Result | None:
        """The server's answer for the visitor, if a frame with this local answer may share it.

        It holds for as long as the visit had lasted, up to the time that would end the visit.
        """
        visit = self._visit
        if visit is None or visit.number is None or visit.confirmed is None:
            return None
        asked, asked_s = visit.confirmed.result, visit.confirmed.time_s
        hold_s = min(max(asked_s - visit.first.time_s, MIN_RECHECK_S), QUIET_S)
        is_same_class = label in (asked.label, asked.local_label) and label not in self._usual
        agrees = is_same_class if positive is None else positive
        return asked if agrees and abs(now_s - asked_s) < hold_s else None

    def is_visitor(self, verdict: Verdict, is_familiar: bool) -> bool:
        """Whether a late answer of the server's shows a visitor. It changes nothing here."""
        if verdict.positive is None:
            return not is_familiar and verdict.label not in self._usual
        return verdict.positive and (not is_familiar or (verdict.target or 0) >= 0.5)

    def _shows_visitor(self, seen: Sighting, step_s: float) -> bool:
        if seen.result.positive and seen.is_familiar:
            # Nothing has come, so this takes more than the doubt that a dear miss makes positive.
            return seen.chance >= 0.5 and (seen.result.decided_by == "server" or bool(self._visit))
        if seen.result.positive is not None:
            return seen.result.positive
        # A second look can give an unchanged scene another name, though nothing has come.
        is_renamed = seen.is_familiar and self._visit is None
        is_usual = is_renamed or seen.result.label in self._usual
        self._usual.add(seen.result.label, step_s, as_usual=is_renamed)
        return not is_usual

    def _extend(self, visit: _Visit, seen: Sighting, step_s: float) -> list[Event]:
        visit.last, visit.absences = seen, 0
        visit.best = best = max(visit.best, seen, key=lambda each: each.merit)
        # A frame stands for the time since the one before, so the frame rate does not matter.
        visit.evidence_s += seen.chance * step_s
        is_enough_alone = seen.result.decided_by == "server" or not seen.is_frame
        is_settled = is_enough_alone or visit.evidence_s >= SETTLING_S
        if visit.number is not None or not is_settled:
            return []
        # Milliseconds of capture time stay unique across restarts, where a count would not.
        visit.number = self._number = max(round(1000 * visit.first.time_s), self._number + 1)
        started = VisitStarted(
            time=round(seen.time_s, 3),
            visit=visit.number,
            label=best.result.label or "",
            decided_by=best.result.decided_by or "local",
            id=best.result.id,
            first=visit.first.result.id,
            picture=best.picture,
        )
        return [started]
