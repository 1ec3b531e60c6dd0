"""A trace: per sample, the local model's level, the true answer and the channel cost."""

import logging
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from math import nan
from pathlib import Path
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.tables import Table, load_table
from edge_agent.formats.traces import NO_VALUE
from edge_agent.lab.names import NameColumn, binary_truth, same_class
from edge_agent.link.pricing import MAX_CHANNEL_COST
from edge_agent.policy import LEVELS

log = logging.getLogger(__name__)

ScoreScale: TypeAlias = Literal["levels", "probabilities", "percent"]
_LARGEST_SCORE = {"levels": LEVELS - 1, "probabilities": 1, "percent": 100}


@dataclass(frozen=True)
class Trace:
    """Arrays of one length. A binary trace needs only `level` and `truth`."""

    level: NDArray[np.integer]
    truth: NDArray[np.floating]
    """The chance that the sample is positive; with many classes, that the local class is right."""
    cost: NDArray[np.floating] | None = None
    """NaN where a row does not give it."""
    predicted: NDArray[np.integer] | None = None
    """With many classes, the local class, as an index into `classes`."""
    label: NDArray[np.integer] | None = None
    """With many classes, the true class, likewise. Only result lines need it."""
    classes: tuple[str, ...] = ()
    row: NDArray[np.integer] | None = field(default=None, repr=False)
    """Each sample's place among the rows of its file, from 1."""
    true_label: NDArray[np.floating] | None = None
    """Like `truth`, where that is only the server's word. It scores a policy, and never teaches."""
    server_wrong: NDArray[np.bool_] | None = None
    """With many classes and true labels, whether the server's class is wrong."""

    def __len__(self) -> int:
        return len(self.level)

    @property
    def binary(self) -> bool:
        return self.predicted is None

    @property
    def best_truth(self) -> NDArray[np.floating]:
        return self.truth if self.true_label is None else self.true_label

    def take(self, rows: slice | NDArray[np.integer] | NDArray[np.bool_]) -> Self:
        values = {column.name: getattr(self, column.name) for column in fields(self)}
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                values[name] = value[rows]
        return replace(self, **values)

    def resampled(self, samples: int, seed: int | None) -> Self:
        """Rows drawn at random, with replacement."""
        return self.take(np.random.default_rng(seed).integers(len(self), size=samples))


def read_trace(
    path: Path | str,
    positive: Sequence[str] = (),
    scores: ScoreScale | None = None,
    skip_unlabelled: bool = False,
) -> Trace:
    """Read `score,label` or `score,prediction,label`, and optionally `cost` and `true_label`."""
    table = load_table(Path(path), ("score", "label"), "trace")
    columns = _Columns(table)
    if not columns.lines:
        raise ConfigError(f"{path} has a header but no rows")
    level = _levels(columns, scores)
    costs = np.asarray(columns.costs)
    if (wrong := (costs < 0) | (costs > MAX_CHANNEL_COST)).any():
        raise columns.refusal(wrong, f"a cost must be from 0 to {MAX_CHANNEL_COST:g}")
    cost = None if np.isnan(costs).all() else costs
    labelled = columns.labels.filled()
    if not labelled.all() and not (skip_unlabelled and labelled.any()):
        raise columns.refusal(
            ~labelled,
            f"no label in {(~labelled).sum():,} of {len(labelled):,} rows. Only offloaded samples "
            "get one, and replay needs them all: record with --policy always-offload"
            + (". If a few of its offloads failed, add --skip-unlabelled" * labelled.any().item()),
        )
    row = np.arange(1, len(level) + 1, dtype=np.int32)
    if columns.predictions.filled().any():
        trace = _many_classes(columns, Trace(level, np.empty(0), cost, row=row), positive)
    else:
        trace = Trace(level, binary_truth(table, columns.labels, positive), cost, row=row)
    if columns.true_labels.filled().any():
        trace = _with_true_labels(columns, trace, positive)
    if labelled.all():
        return trace
    log.warning("left out %s rows without a label", f"{(~labelled).sum():,}")
    return trace.take(labelled)


class _Columns:
    """The cells of a trace, held compactly until each column can be judged as a whole."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.lines, self.scores, self.costs = array("i"), array("d"), array("d")
        self.labels, self.predictions, self.true_labels = NameColumn(), NameColumn(), NameColumn()
        self.percent_signs = False
        score, label = table.places
        prediction, cost = table.find("prediction"), table.find("cost")
        true_label = table.find("true_label")
        for line, cells in table:
            self.lines.append(line)
            column = "score"
            try:
                self.scores.append(self._score(cells[score]))
                column = "cost"
                if cost is not None:
                    self.costs.append(nan if cells[cost] in NO_VALUE else table.number(cells[cost]))
            except SampleError as error:
                raise ConfigError(f"{table.name}, line {line}, column {column}: {error}") from None
            self.labels.add(cells[label])
            if prediction is not None:
                self.predictions.add(cells[prediction])
            if true_label is not None:
                self.true_labels.add(cells[true_label])

    def _score(self, cell: str) -> float:
        if cell.endswith("%"):
            self.percent_signs = True
            return self.table.number(cell[:-1]) / 100
        return self.table.number(cell)

    def refusal(self, rows: NDArray[np.bool_], reason: str) -> ConfigError:
        return ConfigError(f"{self.table.name}, line {self.lines[rows.argmax()]}: {reason}")


def _levels(columns: _Columns, scale: ScoreScale | None) -> NDArray[np.uint8]:
    scores = np.asarray(columns.scores)
    fractional = scores != np.rint(scores)
    if columns.percent_signs:
        scale = "probabilities"
    elif scale is None:
        if scores.max() == 1 and not fractional.any():
            raise ConfigError(
                f"{columns.table.name}: every score is 0 or 1, which could be the two lowest "
                "levels or certainty: give --scores levels or --scores probabilities"
            )
        if 95 <= scores.max() <= 100 and len(np.unique(scores)) >= 20:
            raise ConfigError(
                f"{columns.table.name}: the scores stop at {scores.max():g}, so they could be "
                "percentages: give --scores percent or --scores levels"
            )
        scale = "levels" if np.mean(scores > 1) >= np.mean(fractional) else "probabilities"
    wrong = (scores < 0) | (scores > _LARGEST_SCORE[scale]) | (fractional & (scale == "levels"))
    if wrong.any():
        raise columns.refusal(
            wrong,
            f"the score {scores[wrong.argmax()]:g} does not fit a column of {scale}: give whole "
            "levels from 0 to 255 throughout, or probabilities from 0 to 1, or --scores percent",
        )
    if scale != "levels":
        scores = np.rint(scores / _LARGEST_SCORE[scale] * LEVELS)
    return np.asarray(np.minimum(scores, LEVELS - 1), np.uint8)


def _with_true_labels(columns: _Columns, trace: Trace, positive: Sequence[str]) -> Trace:
    """In a row without one, the server's label stands."""
    table, true, known = columns.table, columns.true_labels, columns.true_labels.filled()
    if not known.all():
        log.info("the server's label stands in %s rows without a true one", f"{(~known).sum():,}")
    if trace.binary:
        truth = binary_truth(table, true, positive)
    else:
        truth = same_class(table, columns.predictions, true).astype(np.float64)
        trace = replace(trace, server_wrong=known & ~same_class(table, columns.labels, true))
    return replace(trace, true_label=np.where(known, truth, trace.truth))


def _many_classes(columns: _Columns, trace: Trace, positive: Sequence[str]) -> Trace:
    if positive:
        raise ConfigError(
            f"{columns.table.name} has a prediction column, so its scores are top probabilities "
            "and --positive cannot be applied: record with --positive, or remove that column if "
            "the scores are those of the positive class"
        )
    if not (filled := columns.predictions.filled()).all():
        raise columns.refusal(~filled, "the prediction is empty")
    predicted, label = columns.predictions.codes(), columns.labels.codes()
    local, true = columns.predictions.names(), columns.labels.names()
    right = same_class(columns.table, columns.predictions, columns.labels)
    label, truth = np.where(right, predicted, label + len(local)), right.astype(np.float64)
    return replace(trace, truth=truth, predicted=predicted, label=label, classes=(*local, *true))
