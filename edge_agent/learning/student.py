"""The learner in the task's own terms: readings out, and the server's replies in."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edge_agent.formats.wire import Reply
from edge_agent.learning.calibration import HEAD_WEIGHT, MODEL_WEIGHT
from edge_agent.learning.head import Answer, Key
from edge_agent.learning.learner import ROUNDED_AWAY, Correction, Forecast, Learner, corrections_in
from edge_agent.learning.metric import Features, Floats
from edge_agent.model.task import Task
from edge_agent.policy.base import Advice, to_level
from edge_agent.records import Reading, Verdict

MAX_RUNNERS_UP = 2


class Question(Struct, frozen=True, gc=False):
    """What is kept with an offload, so that its answer is set against the forecast made then."""

    samples: Features
    forecast: Forecast | None
    row: int

    @property
    def features(self) -> Features:
        return self.samples[self.row]  # type: ignore[no-any-return]


class Student:
    """Revises the model's readings by what the server has answered so far.

    It forecasts the class, and a binary task adds up the classes on each side. But a model's own
    classes may be a thousand, which a server picks among almost at random where it sees nothing.
    A binary task on those forecasts the side, and learns classes only to name one on each.
    """

    def __init__(
        self, task: Task, view_sizes: Sequence[int], *, rows: bool, own_classes: bool
    ) -> None:
        self._task = task
        self._places = {name: place for place, name in reversed([*enumerate(task.labels)])}
        self._by_side = task.binary and (len(task.labels) == 2 or not own_classes)
        self._first_is_positive = task.labels[0] in task.positive_labels[:1]
        self._classes: Sequence[Key] = (False, True) if self._by_side else task.labels
        dtype = np.float32 if rows else np.int8
        self.learner = Learner(self._classes, view_sizes, dtype, expected=own_classes)
        self.corrected: dict[bytes, Verdict] = {}
        """A person's answers, by the features of their samples."""

    def revise(
        self, readings: Sequence[Reading], probabilities: Floats, samples: Features
    ) -> list[tuple[Reading, Question]]:
        """Each argument has a row for each sample. Before any answer, the readings stand."""
        model = probabilities
        if self._by_side and len(self._task.labels) == 2:
            model = probabilities[:, ::-1] if self._first_is_positive else probabilities
        elif self._by_side:
            positive = np.array([*map(self._task.positive_chance, probabilities)], np.float32)
            model = np.column_stack([1 - positive, positive])
        if forecast := self.learner.forecast(samples, model):
            readings = self._read(forecast, readings, probabilities)
        elif (names := self._task.server_classes) and not self._task.binary:
            # The model's class would surely be wrong, and any of the server's may be right.
            level, name = to_level(1 / len(names)), names[0]
            place = self._places.get(name, len(self._task.labels))
            readings = [Reading(level, place, name, name, name, r.model_label, r) for r in readings]
        return [(each, Question(samples, forecast, row)) for row, each in enumerate(readings)]

    def learn(
        self, question: Question, verdict: Verdict, reply: Reply, example: str | None = None
    ) -> None:
        if verdict.target is None:
            return
        answer = self._side(verdict) if self._by_side else self._class(verdict, reply)
        samples, row = question.samples, question.row
        self.learner.learn(samples[row : row + 1], answer, question.forecast, row, example=example)

    def learn_example(self, question: Question, name: str, digest: str) -> None:
        """A user's label is learned as a server's sure answer would be."""
        positive = self._task.is_positive(name)
        self.learn(question, Verdict(name, positive, float(positive)), Reply(name), digest)

    def relearn(
        self, features: Features, verdict: Verdict | None, key: str | None, said: Sequence[object]
    ) -> None:
        """Replace whatever was learned from a sample.

        `key` names a person's correction of it. `said` has the model's answer and the device's.
        """
        self.learner.forget(lambda kept, _: np.array_equal(kept, features))
        if verdict:
            places = [self._places[n] for n in map(str, said) if n in self._places]
            replaced = places[0] if places and not self._by_side else -1
            digest = key and Correction(key, replaced, verdict.label).digest
            # People correct what is wrong, so their answers would mislead the calibration.
            self.learn(Question(features[None], None, 0), verdict, Reply(verdict.label), digest)
        self.note_corrections()

    def note_corrections(self) -> None:
        """Bring `corrected` up to date with what the learner holds."""
        known = self.learner.knowledge
        self.corrected = {
            known.head.samples[at].tobytes(): self._task.verdict_for(correction.label)
            for at, correction in corrections_in(known.examples).items()
        }

    def answers_by_class(self) -> dict[str, int]:
        """How many answers were learned, for each class or else each side, the commonest first."""
        names: dict[Key, str] = {False: "negative", True: "positive"}
        if len(self._task.labels) == 2:
            names = {self._task.is_positive(name): name for name in self._task.labels}
        counts = self.learner.knowledge.counts.most_common()
        return {names.get(key) or str(key): count for key, count in counts}

    def _read(
        self, forecast: Forecast, plain: Sequence[Reading], probabilities: Floats
    ) -> list[Reading]:
        keys = [*forecast.candidates, *self._classes]
        chances = np.concatenate([forecast.chances[:, :-2], forecast.other_chances], axis=1)
        if self._task.binary:
            sides = np.array([k if self._by_side else self._task.is_positive(str(k)) for k in keys])
            chance = chances @ sides.astype(np.float32) / (chances.sum(axis=1) + 1e-30)
            doubt = np.minimum(chance, 1 - chance)
            negatives, positives = (
                self._names(side, forecast, plain, probabilities)
                if self._by_side
                else _likeliest(keys, np.where(sides == side, chances, -1))
                for side in (False, True)
            )
        else:
            if listed := self._task.server_classes:
                # The model's other classes are not the task's, so they are never the answer.
                chances[:, len(forecast.candidates) :] *= _among(self._task.labels, listed)
            chance = chances.max(axis=1)
            doubt, negatives = 1 - chance, _likeliest(keys, chances)
            positives = negatives
        lessons = forecast.first_lessons + forecast.lesson_rates * doubt
        columns = (each.tolist() for each in (chance.clip(0, 1), lessons, forecast.audit_rates))
        slips, places, no_place = forecast.server_error, self._places, len(self._task.labels)
        readings = []
        for own, no, yes, sure, lesson, audit_rate in zip(
            plain, negatives, positives, *columns, strict=True
        ):
            advice = Advice(sure, lesson, audit_rate, slips, own.level)
            name, level = yes if sure >= 0.5 else no, to_level(sure)
            place = places.get(name, no_place)
            readings.append(Reading(level, place, name, no, yes, own.model_label, own, advice))
        return readings

    def _names(
        self, side: bool, forecast: Forecast, plain: Sequence[Reading], probabilities: Floats
    ) -> list[str]:
        """Per sample, the likeliest class on one side: the model's, or one that has answers."""
        own = [reading.positive_label if side else reading.negative_label for reading in plain]
        keys = enumerate(forecast.head_keys)
        columns = {
            n: i for i, n in keys if isinstance(n, str) and self._task.is_positive(n) == side
        }
        if not columns:
            return own
        floor = ROUNDED_AWAY / probabilities.shape[1]
        model = np.zeros((len(plain), probabilities.shape[1] + 1), probabilities.dtype)
        model[:, :-1] = probabilities
        model = MODEL_WEIGHT * np.log(model + floor)
        merits = model[:, [self._places.get(name, -1) for name in columns]]
        merits += HEAD_WEIGHT * forecast.scores.by_key[:, [*columns.values()]]
        return [
            [*columns][merit.argmax()]
            if name in columns or merit.max() > by_model[self._places[name]]
            else name
            for name, merit, by_model in zip(own, merits, model, strict=True)
        ]

    def _side(self, verdict: Verdict) -> Answer:
        assert verdict.target is not None
        side, chances = bool(verdict.positive), {True: verdict.target, False: 1 - verdict.target}
        answer: Answer = {key: chances[key] for key in (side, not side) if chances[key] > 0}
        return answer if len(self._task.labels) == 2 else answer | {verdict.label: chances[side]}

    def _class(self, verdict: Verdict, reply: Reply) -> Answer:
        """The server's scores count for classes that it has given before, and for its choice."""
        known = self.learner.knowledge.counts
        scores = {self._task.spelled(name): score for name, score in (reply.scores or {}).items()}
        if not scores.get(verdict.label):
            return {verdict.label: 1.0}
        others = sorted(scores.keys() & known.keys() - {verdict.label}, key=lambda n: -scores[n])
        names = [verdict.label, *others[:MAX_RUNNERS_UP]]
        return {name: scores[name] / sum(scores[n] for n in names) for name in names}


@lru_cache(4)
def _among(names: tuple[str, ...], listed: tuple[str, ...]) -> NDArray[np.bool_]:
    return np.isin(names, listed)


def _likeliest(keys: Sequence[Key], chances: NDArray[Any]) -> list[str]:
    return [str(keys[column]) for column in chances.argmax(axis=1).tolist()]
