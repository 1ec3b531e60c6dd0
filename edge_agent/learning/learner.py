"""Joins the head, its calibration and its memory into one forecast for each sample."""

import math
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from edge_agent.learning import curiosity, memory
from edge_agent.learning.calibration import (
    MODELS_VOTE,
    NEW_CLASS_ODDS,
    Calibration,
    Tally,
    evidence,
)
from edge_agent.learning.head import Answer, Head, Key, Scores, blank
from edge_agent.learning.metric import Features, Floats, Metric

UNLISTED_CLASSES = 0.2
"""The prior chance of a class that is on no list, before it fades with the number of answers."""
UNEXPECTED_CLASSES = 0.07
"""A stream shows few of a model's classes, so those without an answer get this much of its vote."""
SIDE_UNSEEN = 0.1
"""While one side has no answer, the model watches for it, so audits need only this share."""
ROUNDED_AWAY = 0.0003
"""At least this much probability is spread over the model's classes, since 8 bits hide it."""
SLIP_DISCOUNT = 0.5
"""How far an answer that is surely a slip gives way to the forecast."""
REFIT_GROWTH = 1.25
ANSWERS_TO_TUNE_ON = 256
CORRECTION = "correction"
"""The digest of an example that a person gave as a correction starts with this."""


@dataclass(frozen=True)
class Knowledge:
    """All that has been learned. A new answer makes a new one, so it is safe to read."""

    head: Head
    calibration: Calibration = field(default_factory=Calibration)
    answers: int = 0
    """How many have been learned, the forgotten ones included."""
    counts: Counter[Key] = field(default_factory=Counter)
    """The same for each class or side that the head still knows."""
    refit_at: int = 2
    examples: dict[int, str] = field(default_factory=dict)
    """The places in the head that hold a user's examples, and the digest of each."""


class Correction(NamedTuple):
    """What the digest of a correction says."""

    key: str
    replaced: int
    """The place of the class that the model gave instead, or else -1."""
    label: str

    @property
    def digest(self) -> str:
        return f"{CORRECTION} {self.key} {self.replaced} {self.label}"


def corrections_in(examples: dict[int, str]) -> dict[int, Correction]:
    """The examples that a person gave as corrections, by their places."""
    parts = {at: digest.split(" ", 3) for at, digest in examples.items()}
    return {at: Correction(p[1], int(p[2]), p[3]) for at, p in parts.items() if p[0] == CORRECTION}


class Forecast(NamedTuple):
    """What the learner makes of some samples. Each array has a row for each sample."""

    candidates: list[Key]
    """The classes that have answers."""
    evidence: Floats
    chances: Floats
    shares: Floats
    """Each one's share of the answers. These three have two more columns, as `evidence` says."""
    best_others: NDArray[np.intp]
    """The place, among the model's classes, of the best one without an answer."""
    other_chances: Floats
    """The chance of each of the model's classes that has no answer."""
    head_keys: list[Key]
    scores: Scores
    lesson_rates: Floats
    first_lessons: Floats
    """An answer should save this many errors, and `lesson_rates` times the sample's doubt."""
    audit_rates: Floats
    server_error: float
    """The chance that the server's answer is wrong."""


class _Census(NamedTuple):
    """The part of a forecast that only a new answer changes."""

    totals: Floats
    """The head's own array, which each new head replaces."""
    columns: NDArray[np.intp]
    candidates: list[Key]
    places: NDArray[np.intp]
    """Each candidate's place among the model's classes or else -1, and then -1 twice."""
    shares: Floats
    variety: float
    """The chance that two answers differ."""
    tally: Tally
    strangers: float
    heirs: list[tuple[int, int]]
    """Each candidate that a person gave in place of one of the model's classes, with its place."""


class Learner:
    """Learns which of `classes`, or which other key of the same type, a sample belongs to.

    Keys of another type are only scored. `expected` says that every one of the classes should turn
    up. Any thread may call it, and `forecast` never waits for `learn`.

    >>> learner = Learner(["ripe", "green"], [1, 1], np.float32, expected=True)
    >>> samples, model = np.array([[9, 1], [1, 9]] * 5, np.float32), np.full((1, 2), 0.5)
    >>> for sample, name in zip(samples[:, None], ["ripe", "green"] * 5):
    ...     learner.learn(sample, {name: 1}, learner.forecast(sample, model))
    >>> forecast = learner.forecast(np.array([[2, 8]], np.float32), model)
    >>> forecast.candidates[forecast.chances.argmax()]
    'green'
    """

    def __init__(
        self, classes: Sequence[Key], view_sizes: Sequence[int], dtype: DTypeLike, *, expected: bool
    ) -> None:
        self._classes, self._expected = classes, len(classes) * expected
        self._has_models_sides = type(classes[0]) is bool and not expected
        self._places = {key: place for place, key in reversed([*enumerate(classes)])}
        width, kind = sum(view_sizes), np.dtype(dtype)
        shape = memory.capacity(width * kind.itemsize, rows=kind.kind == "f"), width
        self.max_examples = int(shape[0] * memory.EXAMPLES_SHARE)
        self.max_corrections = self.max_examples // 2
        """Older ones than these are kept only as long as the server's answers."""
        self._learning = threading.Lock()
        self.knowledge = Knowledge(Head(Metric.even(view_sizes), blank(shape, dtype)))
        self.traffic = curiosity.Traffic()
        self._census: _Census | None = None

    def forecast(self, samples: Features, model: Floats) -> Forecast | None:
        """`model` has the model's probability of each class. Before any answer this gives None."""
        known = self.knowledge
        head, calibration = known.head, known.calibration
        if not head.answers:
            return None
        census = self._census
        if census is None or census.totals is not head.totals:
            census = self._census = self._counted(known)

        # The extra column serves every class that the model lacks.
        others = np.zeros((len(model), len(self._classes) + 1), np.float32)
        others[:, :-1] = model
        others += np.maximum(1 - others.sum(axis=1, keepdims=True), ROUNDED_AWAY) / model.shape[1]
        prior = others[:, census.places]
        others[:, census.places] = 0
        best = np.arange(len(others)), others.argmax(axis=1)
        prior[:, -2], others[best] = others[best] + 1e-9, 0
        prior[:, -1] = others.sum(axis=1) + UNLISTED_CLASSES / (1 + known.answers)

        scores = head.score(samples)
        # Noise is most of a small variance, and would hide a change in the rest.
        # Threads that race here lose a few samples from a running mean, which does no harm.
        traffic = self.traffic = self.traffic.after(scores.variance - 0.8 * head.metric.noise)
        by_class, strangers = scores.by_key[:, census.columns], census.strangers
        for column, place in census.heirs:
            # The model's near-zero for a corrected class is its mistake, not evidence.
            inherited = model[:, place] * by_class[:, column].clip(0, 1) ** 2
            prior[:, column] = np.maximum(prior[:, column], inherited)
        found = evidence(scores, by_class, prior, census.tally, known.answers)
        if self._has_models_sides:
            # A side may be rare, so a long wait for it is no reason to doubt the model's word.
            found[:, -2:, NEW_CLASS_ODDS], strangers = 0, strangers * SIDE_UNSEEN
        elif not self._expected:
            found[:, -2:, MODELS_VOTE] += math.log(UNEXPECTED_CLASSES)
        chances = calibration.chances(found)
        others *= chances[:, -1:] / prior[:, -1:]
        others[best] = chances[:, -2]
        noise = head.metric.noise
        # An answer teaches little if its class will not come again.
        repeats = 1 - census.tally.new_class_chance
        lesson_rates = curiosity.lesson_rates(scores.novelty, noise, traffic, known.answers)
        return Forecast(
            candidates=census.candidates,
            evidence=found,
            chances=chances,
            shares=census.shares,
            best_others=best[1],
            other_chances=others[:, :-1],
            head_keys=head.keys,
            scores=scores,
            lesson_rates=lesson_rates
            * (curiosity.LESSON_FOR_OWN_CLASSES if self._expected else repeats),
            first_lessons=curiosity.first_lessons(scores.novelty, known.answers),
            audit_rates=curiosity.audit_rates(scores.novelty, strangers, traffic),
            server_error=calibration.slip_rate * census.variety,
        )

    def learn(
        self,
        sample: Features,
        answer: Answer,
        forecast: Forecast | None = None,
        row: int = 0,
        *,
        example: str | None = None,
    ) -> None:
        """Take the answer to one sample, with the `row` of the forecast that was made for it.

        `example` is the digest of a user's example, which stays until `forget` drops it.
        """
        with self._learning:
            known = self.knowledge
            head, calibration = known.head, known.calibration
            if forecast:
                told = self._by_candidate(answer, forecast, row)
                answer = _discounted(answer, told, forecast, row, calibration)
                calibration = calibration.after(forecast.evidence[row], told, forecast.shares)
            examples = known.examples
            if not head.has_room_for(answer):
                staying = memory.thinned(head.answers, len(head.room), examples)
                head, examples = _thinned(head, staying), _moved(examples, staying)
            if example:
                examples = examples | {len(head.answers): example}
                if len(corrections := corrections_in(examples)) > self.max_corrections:
                    del examples[min(corrections)]
            head, refit_at = head.extended(sample, [answer]), known.refit_at
            if (answers := known.answers + 1) >= refit_at:
                head = self._retuned(head)
                refit_at = min(int(answers * REFIT_GROWTH), answers + ANSWERS_TO_TUNE_ON)
            counts = Counter({key: known.counts[key] for key in head.keys})
            counts[memory.main_key(answer)] += 1
            self.knowledge = Knowledge(head, calibration, answers, +counts, refit_at, examples)

    def variances(self, samples: Features) -> Floats:
        """How little the kept answers say about each sample."""
        head = self.knowledge.head
        return head.score(samples).variance if head.answers else np.ones(len(samples), np.float32)

    def forget(self, is_gone: Callable[[Features, str | None], bool]) -> None:
        """`is_gone` is asked about each kept sample, with its digest if it is an example."""
        with self._learning:
            known = self.knowledge
            staying = dict(enumerate(known.head.answers))
            kept = enumerate(known.head.samples)
            gone = [staying.pop(at) for at, each in kept if is_gone(each, known.examples.get(at))]
            if gone:
                self.knowledge = replace(
                    known,
                    head=_thinned(known.head, staying),
                    counts=known.counts - Counter(map(memory.main_key, gone)),
                    examples=_moved(known.examples, staying),
                )

    def accuracy_on_examples(self) -> float:
        """The share of the examples that the head would get right from its other answers."""
        known = self.knowledge
        head, columns = known.head, self._columns(known.head)
        best = head.left_out_scores()[columns].argmax(axis=0)
        right = [
            head.keys[columns[best[p]]] == memory.main_key(head.answers[p]) for p in known.examples
        ]
        return sum(right) / len(right)

    def _counted(self, known: Knowledge) -> _Census:
        head = known.head
        columns = self._columns(head)
        candidates, counts = [head.keys[column] for column in columns], head.totals[columns]
        shares = counts / counts.sum()
        heirs = {
            (candidates.index(memory.main_key(head.answers[at])), correction.replaced)
            for at, correction in corrections_in(known.examples).items()
            if 0 <= correction.replaced < len(self._classes)
        }
        return _Census(
            totals=head.totals,
            columns=np.array(columns, np.intp),
            candidates=candidates,
            places=np.array([*(self._places.get(key, -1) for key in candidates), -1, -1]),
            shares=np.append(shares, np.zeros(2, np.float32)),
            variety=float(1 - shares @ shares),
            tally=Tally.of(counts),
            strangers=curiosity.strangers(counts, self._expected),
            heirs=[*heirs],
        )

    def _columns(self, head: Head) -> list[int]:
        kind = type(self._classes[0])
        return [column for column, key in enumerate(head.keys) if type(key) is kind]

    def _by_candidate(self, answer: Answer, forecast: Forecast, row: int) -> Floats:
        """A side's chance is taken as it is given. Of many classes, the server's choice counts."""
        if type(main := memory.main_key(answer)) is not bool:
            answer = {main: 1}
        left = dict(answer)
        keys = [*forecast.candidates, self._classes[forecast.best_others[row]]]
        told = [left.pop(key, 0.0) for key in keys]
        return np.array([*told, max(1 - sum(told), 0)], np.float32)

    def _retuned(self, head: Head) -> Head:
        latest = slice(-ANSWERS_TO_TUNE_ON, None)
        targets = head.targets[self._columns(head), latest].T
        metric = head.metric.tuned_to(head.samples[latest], targets)
        return Head(metric, head.room).extended(head.samples, head.answers)


def _thinned(head: Head, staying: dict[int, Answer]) -> Head:
    """Readers may still hold the old head, so the new one gets a room of its own."""
    room = blank(head.room.shape, head.room.dtype)
    # Only this mode writes straight into the room, without a copy of megabytes.
    samples = head.room.take(np.fromiter(staying, int), 0, room[: len(staying)], "clip")
    return Head(head.metric, room).extended(samples, list(staying.values()))


def _moved(examples: dict[int, str], staying: dict[int, Answer]) -> dict[int, str]:
    """The examples at their places in a head that has only the staying answers."""
    return {new: examples[old] for new, old in enumerate(staying) if old in examples}


def _discounted(
    answer: Answer, told: Floats, forecast: Forecast, row: int, calibration: Calibration
) -> Answer:
    """The answer, moved towards the forecast as far as it is likely to be a slip."""
    chances = forecast.chances[row]
    doubt = SLIP_DISCOUNT * float(told @ calibration.slip_chance(chances, forecast.shares))
    discounted = {key: (1 - doubt) * share for key, share in answer.items()}
    if doubt > 0.01:
        likeliest = forecast.candidates[chances[:-2].argmax()]
        discounted[likeliest] = discounted.get(likeliest, 0) + doubt
    return discounted
