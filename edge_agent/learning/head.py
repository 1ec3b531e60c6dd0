"""Scores each class by how alike a sample is to the answers that are kept: kernel ridge regression.

The head holds the inverse of the Cholesky factor of its answers' likeness. A new answer only adds a
row to that, so a head never changes: a longer one shares its arrays, and readers need no lock.
"""

import copy
import math
import mmap
from collections.abc import Sequence
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from edge_agent.learning.metric import Features, Floats, Metric

Key: TypeAlias = str | bool
"""A class's name, or a side of a binary task."""
Answer: TypeAlias = dict[Key, float]
"""How far a sample belongs to each class or side."""

MAX_KEYS = 256
MAX_NOVELTY = 3.0
ROWS_AT_ONCE, BAND_ROWS = 32, 128


def blank(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Features:
    """Zeros that take memory only where they are written, and give it back when they are dropped.

    The heap would keep each old head's megabytes, though nothing else here is large enough to
    reuse them.
    """
    pages = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize, mmap.MAP_PRIVATE)
    return np.frombuffer(pages, dtype).reshape(shape)


class Scores(NamedTuple):
    """The head's view of some samples, with a row for each."""

    by_key: Floats
    """Near 1 for the right key and near 0 for the others, in the order of `Head.keys`."""
    variance: Floats
    """How little the kept answers say about the sample."""
    novelty: Floats
    """The log of that over the same figure for the nearest kept answer. About 0 is usual."""


class Head:
    """Up to `len(room)` answers, whose samples it copies into `room`.

    >>> points = np.array([[0.0], [1.0], [0.9]], np.float32)
    >>> head = Head(Metric.even([1]).scaled_to(points), np.empty((8, 1), np.float32))
    >>> head = head.extended(points[:2], [{"low": 1}, {"high": 1}])
    >>> head.keys[head.score(points[2:]).by_key.argmax()]
    'high'
    """

    def __init__(self, metric: Metric, room: Features) -> None:
        capacity = len(room)
        self.metric, self.room = metric, room
        self.answers: list[Answer] = []
        self.keys: list[Key] = []
        self.totals = np.zeros(MAX_KEYS, np.float32)
        """Per key, the sum of its answers."""
        self._lengths = np.zeros(capacity, np.float32)
        self._whitener = blank((capacity, capacity))
        self._targets = blank((MAX_KEYS, capacity))
        self._white_targets = blank((MAX_KEYS, capacity))
        self._precisions = np.zeros(capacity, np.float32)
        """Per answer, one over its variance given all the others."""

    @property
    def samples(self) -> Features:
        return self.room[: len(self.answers)]

    @property
    def targets(self) -> Floats:
        """A row for each key, and a column for each answer."""
        return self._targets[: len(self.keys), : len(self.answers)]

    def left_out_scores(self) -> Floats:
        """Like `targets`: what the head would score each kept sample, had it only the others."""
        count = len(self.answers)
        weights = self._white_targets[: len(self.keys), :count] @ self._whitener[:count, :count]
        return np.asarray(self.targets - weights / self._precisions[:count], np.float32)

    def has_room_for(self, answer: Answer) -> bool:
        return len(self.answers) < len(self.room) and len({*self.keys, *answer}) <= MAX_KEYS

    def score(self, samples: Features) -> Scores:
        count = len(self.answers)
        distances = self.metric.distances(samples, self.samples, self._lengths[:count])
        nearest = distances.argmin(axis=1)
        likeness = np.exp(np.negative(distances, out=distances), out=distances)
        white, variance = self._whiten(likeness)
        novelty = np.log(variance * self._precisions[nearest]) * (count > 1)
        by_key = white @ self._white_targets[: len(self.keys), :count].T
        return Scores(by_key, variance, np.minimum(np.maximum(novelty, -MAX_NOVELTY), MAX_NOVELTY))

    def extended(self, samples: Features, answers: Sequence[Answer]) -> Self:
        """This head with more answers. Only the longest head may be extended."""
        longer = copy.copy(self)
        longer.answers, longer.keys = list(self.answers), list(self.keys)
        longer._precisions, longer.totals = self._precisions.copy(), self.totals.copy()
        for first in range(0, len(answers), ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            longer._append(samples[rows], answers[rows])
        return longer

    def _append(self, samples: Features, answers: Sequence[Answer]) -> None:
        start, end = len(self.answers), len(self.answers) + len(answers)
        self.room[start:end], self._lengths[start:end] = samples, self.metric.lengths(samples)
        likeness = np.exp(-self.metric.distances(samples, self.room[:end], self._lengths[:end]))
        for place, (alike, answer) in enumerate(zip(likeness, answers, strict=True), start):
            white, variance = self._whiten(alike[None, :place])
            row = self._whitener[place, : place + 1]
            row[:-1], row[-1] = -white[0] @ self._whitener[:place, :place], 1
            row /= np.sqrt(variance)
            self._precisions[: place + 1] += row**2
            self.answers.append(answer)
            self.keys += [key for key in answer if key not in self.keys]
            self._targets[[*map(self.keys.index, answer)], place] = [*answer.values()]
            self.totals += self._targets[:, place]
            self._white_targets[: len(self.keys), place] = self.targets @ row

    def _whiten(self, likeness: Floats) -> tuple[Floats, Floats]:
        count, noise = likeness.shape[1], self.metric.noise
        white = np.empty_like(likeness)
        # The whitener is zero above its diagonal, and taking it in bands skips most of that.
        for start in range(0, count, BAND_ROWS):
            end = min(start + BAND_ROWS, count)
            white[:, start:end] = likeness[:, :end] @ self._whitener[start:end, :end].T
        return white, np.maximum(1 + noise - np.einsum("ij,ij->i", white, white), noise)
