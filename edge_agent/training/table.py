"""The rows and classes that a labelled table offers to learn from."""

import logging
import unicodedata
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.tables import Table, load_table, plain_name

log = logging.getLogger(__name__)

MAX_CLASSES = 1000
MAX_FEATURES = 4000
MAX_MAGNITUDE = 1e37
"""Differences must fit in float32."""


@dataclass(frozen=True)
class LabelledRows:
    """A table's usable rows, each with its class."""

    features: Sequence[str]
    labels: Sequence[str]
    rows: NDArray[Any]  # float32, one column a feature
    classes: NDArray[Any]  # each row's place in `labels`


def is_number(table: Table, cell: str) -> bool:
    try:
        table.number(cell)
    except SampleError:
        return False
    return True


def numeric_columns(path: Path, label: str) -> list[str]:
    """The named columns that hold any number. Those of text are left out, with a warning."""
    table = load_table(path, [label])
    named = usable_places(table, [table.find(name) for name in table.columns if name])
    textual, has_rows = named, False
    for _, cells in table:
        has_rows = True
        textual = [place for place in textual if not is_number(table, cells[place])]
        if not textual:
            break
    if not has_rows:
        raise ConfigError(f"{path} has a header but no rows: add labelled rows")
    if textual == named:
        raise ConfigError(f"{path} has no numbers to learn from: add a column of them")
    for place in textual:
        log.warning("left out column %s, which holds no numbers", table.columns[place])
    return [table.columns[place] for place in named if place not in textual]


def usable_places(table: Table, places: Sequence[int | None]) -> list[int]:
    """Each of these columns once, but never the label or the id."""
    excluded = (table.places[0], table.find("id"))
    usable = [at for at in dict.fromkeys(places) if at is not None and at not in excluded]
    if not 1 <= len(usable) <= MAX_FEATURES:
        raise ConfigError(
            f"{table.name} has {len(usable):,} columns to learn from, besides the label and id: "
            f"give it from 1 to {MAX_FEATURES:,}"
        )
    return usable


def class_labels(answers: Sequence[str], column: str) -> list[str]:
    """The classes in sorted order, which makes `1`, `true` or `yes` the positive one of two."""
    counts = Counter(answers)
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise ConfigError(
            f"the number of classes in column {column} is {len(counts):,}: "
            f"give --label a column with from 2 to {MAX_CLASSES:,}"
        )
    spellings: dict[str, str] = {}
    for label, count in counts.items():
        if (other := spellings.setdefault(label.casefold(), label)) != label:
            raise ConfigError(f"column {column} has both {other!r} and {label!r}: use one spelling")
        if count == 1:
            raise ConfigError(
                f"only one row has the class {label!r:.40} in column {column}: "
                "correct it, remove it or add more"
            )
    return sorted(counts, key=str.casefold)


def read_rows(path: Path, label: str, columns: Sequence[str]) -> LabelledRows:
    """Read the table. Incomplete rows are left out, with a warning, unless they are most of it."""
    values, answers = array("f"), []
    skipped, first_fault = 0, ""
    table = load_table(path, [label, *(columns or numeric_columns(path, label))])
    places = usable_places(table, table.places)
    for line_number, cells in table:
        try:
            row = table.numbers(cells, places)
            if max(map(abs, row)) > MAX_MAGNITUDE:
                raise SampleError(f"a value is beyond ±{MAX_MAGNITUDE:g}")
            if not (answer := " ".join(cells[table.places[0]].split())):
                raise SampleError(f"column {label}: the value is empty")
        except SampleError as error:
            skipped += 1
            first_fault = first_fault or f"line {line_number}, {error}"
        else:
            values.extend(row)
            answers.append(unicodedata.normalize("NFC", plain_name(answer)))
    if skipped > len(answers):
        raise ConfigError(
            f"{path}: most rows cannot be used ({first_fault}): "
            "correct them, or name the columns of numbers with --columns"
        )
    labels = class_labels(answers, label)
    if skipped:
        total = skipped + len(answers)
        log.warning("left out %d of %d rows (first: %s)", skipped, total, first_fault)
    numbers = {name: number for number, name in enumerate(labels)}
    return LabelledRows(
        features=[table.columns[place] for place in places],
        labels=labels,
        rows=np.frombuffer(values, np.float32).reshape(len(answers), -1),
        classes=np.array([numbers[answer] for answer in answers]),
    )
