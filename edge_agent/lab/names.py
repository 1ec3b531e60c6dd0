"""The columns of a trace that hold class names, and what they say about the truth."""

import logging
from array import array
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.escaping import first_few
from edge_agent.formats.tables import Table
from edge_agent.formats.traces import NO_VALUE, unescape_name
from edge_agent.model.names import Vocabulary

log = logging.getLogger(__name__)

_YES_OR_NO = {"yes": 1.0, "no": 0.0}


class NameColumn:
    """A column of text, with each distinct cell kept once and numbered as it first appears."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._codes = array("i")

    def add(self, cell: str) -> None:
        self._codes.append(self._numbers.setdefault(cell, len(self._numbers)))

    def codes(self) -> NDArray[np.int32]:
        return np.asarray(self._codes)

    def names(self) -> list[str]:
        return [unescape_name(cell) for cell in self._numbers]

    def filled(self) -> NDArray[np.bool_]:
        """Per row, whether it has a value."""
        return np.array([cell not in NO_VALUE for cell in self._numbers], bool)[self.codes()]


def binary_truth(table: Table, labels: NameColumn, positive: Sequence[str]) -> NDArray[np.float64]:
    """Labels are 0, 1 or a probability, or else class names of which some are `positive`."""
    names = labels.names()
    values = [0.0 if name in NO_VALUE else _probability(table, name) for name in names]
    if None not in values and not (positive and set(_YES_OR_NO) & set(map(str.lower, names))):
        if positive:
            log.info("--positive is not used for labels that are numbers already, with 1 positive")
    elif positive:
        chosen = _chosen(table, [name for name in names if name not in NO_VALUE], positive)
        values = [float(name in chosen) for name in names]
    else:
        others = [name for name, value in zip(names, values, strict=True) if value is None]
        raise ConfigError(
            f"{table.name} has labels that are not from 0 to 1 ({first_few(others)}): name the "
            "positive class with --positive, or add a prediction column for many classes"
        )
    return np.array(values, np.float64)[labels.codes()]


def _probability(table: Table, name: str) -> float | None:
    value = _YES_OR_NO.get(name.lower(), _number(table, name))
    return value if value is not None and 0 <= value <= 1 else None


def _chosen(table: Table, names: Sequence[str], positive: Sequence[str]) -> set[str]:
    # Between just two classes, letter case cannot be what tells them apart.
    fold = str.casefold if len({name.casefold() for name in names}) == 2 else str
    vocabulary = Vocabulary([_key(table, fold(name)) for name in names], {})
    chosen = set()
    for wanted in positive:
        if not (places := _find(vocabulary, _key(table, fold(wanted)))):
            raise ConfigError(
                f"--positive {wanted:.40} is not among the labels of {table.name}: "
                + first_few(names)
            )
        chosen |= {names[place] for place in places}
    if len(negative := [name for name in names if name not in chosen]) > 1:
        log.warning("%d labels count as negative: %s", len(negative), first_few(negative))
    return chosen


def same_class(table: Table, predictions: NameColumn, labels: NameColumn) -> NDArray[np.bool_]:
    """Per row, whether the prediction names the label's class."""
    local, true = predictions.names(), labels.names()
    kinds = [
        {_number(table, name) is None for name in names if name not in NO_VALUE}
        for names in (local, true)
    ]
    if kinds in ([{True}, {False}], [{False}, {True}]):
        raise ConfigError(
            f"{table.name} has predictions such as {first_few(local)} and labels such as "
            f"{first_few(true)}: use names in both columns, or numbers in both"
        )
    vocabulary = Vocabulary([_key(table, name) for name in local], {})
    meanings = [_find(vocabulary, _key(table, name)) for name in true]
    keys = predictions.codes().astype(np.int64) * len(true) + labels.codes()
    distinct, rows = np.unique(keys, return_inverse=True)
    pairs = [divmod(key, len(true)) for key in distinct.tolist()]
    right = [prediction in meanings[label] for prediction, label in pairs]
    wrong = ((local[a], true[b]) for (a, b), same in zip(pairs, right, strict=True) if not same)
    if near := [f"{a} and {b}" for a, b in wrong if a.casefold() == b.casefold()]:
        log.warning(
            "names that differ in letter case count as different classes: %s", first_few(near)
        )
    elif not any(right):
        log.warning("no prediction matches its label: do both columns use the same names?")
    return np.array(right)[rows]


def _find(vocabulary: Vocabulary, name: str) -> set[int]:
    """A trace lists only the classes that occurred, so two full names must agree in full."""
    labels = vocabulary.labels
    return {
        place
        for place in vocabulary.find_as_written(name)
        if labels[place] == name or "," not in name or "," not in labels[place]
    }


def _key(table: Table, name: str) -> str:
    """Spreadsheets respell numbers, so `3` and `3.0` are one class."""
    number = _number(table, name)
    return name if number is None else repr(number)


def _number(table: Table, name: str) -> float | None:
    try:
        return table.number(name)
    except SampleError:
        return None
