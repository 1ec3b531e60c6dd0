"""The learner in the task's own terms: readings out, and the server's replies in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_agent.formats.wire import Reply
from edge_agent.learning.calibration import HEAD_WEIGHT, MODEL_WEIGHT
from edge_agent.learning.head import Answer, Key
from edge_agent.learning.learner import ROUNDED_AWAY, Forecast, Learner
from edge_agent.learning.metric import Features, Floats
from edge_agent.model.task import Task
from edge_agent.policy.base import Advice, to_level
from edge_agent.records import Reading, Verdict

MAX_RUNNERS_UP = 2


class Question(NamedTuple):
    """What is kept with an offload, so that its answer is set against the forecast made then."""

    samples: Features
    forecast: Forecast | None
    row: int


class Student:
    """Revises the model's readings by what the server has answered so far.

    With many classes it forecasts the class. In a binary task it forecasts the side, since that is
    what errors cost, and learns the classes only to name one on each side.
    """

    def __init__(
        self, task: Task, view_sizes: Sequence[int], *, rows: bool, own_classes: bool
    ) -> None:
        self._task = task
        self._places = {name: place for place, name in reversed([*enumerate(task.labels)])}
        classes: Sequence[Key] = (False, True) if task.binary else task.labels
        dtype = np.float32 if rows else np.int8
        self.learner = Learner(classes, view_sizes, dtype, expected=own_classes)

    def revise(
        self, readings: Sequence[Reading], probabilities: Floats, samples: Features
    ) -> list[tuple[Reading, Question]]:
        """Each argument has a row for each sample. Before any answer, the readings stand."""
        model = probabilities
        if self._task.binary:
            positive = np.array([*map(self._task.positive_chance, probabilities)], np.float32)
            model = np.column_stack([1 - positive, positive])
        if forecast := self.learner.forecast(samples, model):
            if self._task.binary:
                readings = self._read_sides(forecast, readings, probabilities)
            else:
                readings = self._read_classes(forecast, readings)
        return [(each, Question(samples, forecast, row)) for row, each in enumerate(readings)]

    def learn(self, question: Question, verdict: Verdict, reply: Reply) -> None:
        if verdict.target is None:
            return
        answer = self._side(verdict) if self._task.binary else self._class(verdict, reply)
        samples, forecast, row = question
        self.learner.learn(samples[row : row + 1], answer, forecast, row)

    def answers_by_class(self) -> dict[str, int]:
        """How many answers were learned, for each class or else each side, the commonest first."""
        names: dict[Key, str] = {False: "negative", True: "positive"}
        if len(self._task.labels) == 2:
            names = {self._task.is_positive(name): name for name in self._task.labels}
        counts = self.learner.knowledge.counts.most_common()
        return {names.get(key) or str(key): count for key, count in counts}

    def _read_classes(self, forecast: Forecast, plain: Sequence[Reading]) -> list[Reading]:
        chances = np.column_stack([forecast.chances[:, :-1], forecast.best_other_chance])
        advice = _advice(forecast, chances.max(axis=1), plain)
        readings = []
        for row, best in enumerate(chances.argmax(axis=1).tolist()):
            name = str([*forecast.candidates, forecast.best_other[row]][best])
            place = self._places.get(name, len(self._task.labels))
            readings.append(_revised(plain[row], advice[row], place, name, name))
        return readings

    def _read_sides(
        self, forecast: Forecast, plain: Sequence[Reading], probabilities: Floats
    ) -> list[Reading]:
        sides = dict.fromkeys((False, True), forecast.best_other_chance)
        sides |= dict(zip(map(bool, forecast.candidates), forecast.chances.T, strict=False))
        advice = _advice(
            forecast, np.divide(sides[True], sides[False] + sides[True] + 1e-30), plain
        )
        negatives, positives = (
            self._names(s, forecast, plain, probabilities) for s in (False, True)
        )
        return [
            _revised(reading, advised, reading.predicted, negative, positive)
            for reading, advised, negative, positive in zip(
                plain, advice, negatives, positives, strict=True
            )
        ]

    def _names(
        self, side: bool, forecast: Forecast, plain: Sequence[Reading], probabilities: Floats
    ) -> list[str]:
        """Per sample, the likeliest class on one side: the model's, or one that has answers."""
        own = [reading.label(side) for reading in plain]
        keys = enumerate(forecast.head_keys)
        columns = {
            n: i for i, n in keys if isinstance(n, str) and self._task.is_positive(n) == side
        }
        if not columns:
            return own
        floor = ROUNDED_AWAY / probabilities.shape[1]
        model = MODEL_WEIGHT * np.log(np.pad(probabilities, ((0, 0), (0, 1))) + floor)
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


def _revised(plain: Reading, advice: Advice, place: int, negative: str, positive: str) -> Reading:
    level, name = to_level(advice.chance), positive if advice.chance >= 0.5 else negative
    return Reading(level, place, name, negative, positive, plain.model_label, plain, advice)


def _advice(forecast: Forecast, chances: Floats, plain: Sequence[Reading]) -> list[Advice]:
    columns = chances.tolist(), forecast.lessons.tolist(), forecast.audit_rates.tolist(), plain
    return [
        Advice(chance, lesson, audit_rate, forecast.server_error, reading.level)
        for chance, lesson, audit_rate, reading in zip(*columns, strict=True)
    ]
