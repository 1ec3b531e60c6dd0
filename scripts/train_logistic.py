#!/usr/bin/env python3
"""Train an int8 logistic model for edge-agent from a labelled CSV table.

The model takes raw values, and carries its scaling and its column and class names. One row in
five is kept out of training, to measure the saved file.
"""

import argparse
import logging
import sys
import unicodedata
from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from building.logistic_graph import logistic_graph
from building.model_files import predict_levels, save_model

from edge_agent.errors import ConfigError, SampleError, run_command
from edge_agent.formats.tables import Table, load_table, plain_name

SEED = 0
MAX_CLASSES = 1000
MAX_FEATURES = 4000
MAX_MAGNITUDE = 1e37  # differences must fit in float32
HOLD_OUT_ONE_IN = 5
RIDGE = 0.1
MAX_STEPS = 2000
STEP_TOLERANCE = 1e-4
# Two logits of opposite sign and this size already give level 0 or 255.
SATURATING_LOGIT = 3.2


@dataclass(frozen=True)
class Examples:
    features: Sequence[str]
    labels: Sequence[str]
    rows: np.ndarray  # float32, one column a feature
    classes: np.ndarray  # each row's place in `labels`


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
        logging.warning("left out column %s, which holds no numbers", table.columns[place])
    return [table.columns[place] for place in named if place not in textual]


def usable_places(table: Table, places: Sequence[int]) -> list[int]:
    """Each of these columns once, but never the label or the id."""
    excluded = (table.places[0], table.find("id"))
    places = [place for place in dict.fromkeys(places) if place not in excluded]
    if not 1 <= len(places) <= MAX_FEATURES:
        raise ConfigError(
            f"{table.name} has {len(places):,} columns to learn from, besides the label and id: "
            f"give it from 1 to {MAX_FEATURES:,}"
        )
    return places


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


def read_examples(path: Path, label: str, columns: Sequence[str]) -> Examples:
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
        logging.warning("left out %d of %d rows (first: %s)", skipped, total, first_fault)
    numbers = {name: number for number, name in enumerate(labels)}
    return Examples(
        features=[table.columns[place] for place in places],
        labels=labels,
        rows=np.frombuffer(values, np.float32).reshape(len(answers), -1),
        classes=np.array([numbers[answer] for answer in answers]),
    )


def hold_out(classes: np.ndarray) -> np.ndarray:
    """A mask of the rows kept for testing: the same share of every class."""
    rng = np.random.default_rng(SEED)
    held = np.zeros(len(classes), bool)
    for number in np.unique(classes):
        members = rng.permutation(np.flatnonzero(classes == number))
        held[members[: len(members) // HOLD_OUT_ONE_IN]] = True
    if not held.any():
        raise ConfigError(f"too few rows to test on: give a class at least {HOLD_OUT_ONE_IN}")
    return held


def useful_range(column: np.ndarray, classes: np.ndarray) -> tuple[float, float]:
    """The range on which to spend a column's 255 steps. Values beyond it are clipped.

    A long tail or one wild value would squeeze the rest into a single step, yet a tail may be what
    marks a class. So try the column with and without, and keep what separates the classes best.
    """
    column = column.astype(np.float64)
    whole = column.min(), column.max()

    def without_tails(values: np.ndarray) -> tuple[float, float]:
        lower, upper = np.quantile(values, [0.25, 0.75])
        reach = 3 * (upper - lower)  # Tukey's outer fences
        return max(lower - reach, whole[0]), min(upper + reach, whole[1])

    def variance_explained(bounds: tuple[float, float]) -> float:
        values = column.clip(*bounds) - bounds[0]
        values -= values.mean()
        between_classes = (np.bincount(classes, values) ** 2 / np.bincount(classes)).sum()
        return between_classes / (values @ values) if values.any() else -1

    # A column that is mostly one value has equal quartiles, but its distinct values do not.
    candidates = whole, without_tails(column), without_tails(np.unique(column))
    return max(candidates, key=variance_explained)


def fit(inputs: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights and biases of a ridge-penalised softmax regression.

    Böhning's bound on the Hessian is inverted once and needs no step size, whatever the columns'
    correlation. Nesterov's momentum, dropped whenever it points uphill, makes up for its caution.
    """
    design = np.column_stack([inputs, np.ones(len(inputs))])
    ridge = np.append(np.full(inputs.shape[1], RIDGE), 0)  # the biases go free
    inverse_bound = np.linalg.inv(design.T @ design / 2 + np.diag(ridge))
    current = ahead = np.zeros((classes.max() + 1, design.shape[1]))
    downhill_steps = 0
    for _ in range(MAX_STEPS):
        logits = ahead @ design.T
        residuals = np.exp(logits - logits.max(axis=0))
        residuals /= residuals.sum(axis=0)
        residuals[classes, np.arange(len(classes))] -= 1
        gradient = residuals @ design + ridge * ahead
        previous, current = current, ahead - gradient @ inverse_bound
        change = current - previous
        if np.abs(change).max() < STEP_TOLERANCE:
            break
        downhill_steps = downhill_steps + 1 if np.vdot(gradient, change) < 0 else 0
        ahead = current + change * downhill_steps / (downhill_steps + 3)
    return current[:, :-1], current[:, -1]


def build_graph(rows: np.ndarray, classes: np.ndarray) -> bytes:
    """Fit to the scaled and clipped values that the graph itself will compute."""
    lows, highs = np.array([useful_range(column, classes) for column in rows.T]).T
    varies = highs - lows > 1 / MAX_MAGNITUDE
    if not varies.any():
        raise ConfigError("every column is constant: the table needs one that varies")
    centres = ((lows + highs) / 2).astype(np.float32)
    gains = np.divide(2, highs - lows, out=np.zeros(len(lows)), where=varies)
    inputs = ((rows - centres) * gains).clip(-1, 1)
    weights, biases = fit(inputs, classes)
    # With more than two classes the top logit must not saturate, or it could tie with the next.
    top_logit = (inputs @ weights.T + biases).max() if len(biases) > 2 else 0
    return logistic_graph(centres, gains, weights, biases, max(SATURATING_LOGIT, top_logit))


def label_lines(labels: Sequence[str]) -> Sequence[str]:
    """`1 star` and `2 stars` would be read back as numbered lines, so give them real numbers."""
    if all(label[0].isdigit() and not label.isdigit() for label in labels):
        return [f"{number}: {label}" for number, label in enumerate(labels)]
    return labels


def train(examples: Examples, output: Path) -> np.ndarray:
    """Save a model, print how well the saved file does, and return the mask of held-out rows."""
    held = hold_out(examples.classes)
    graph = build_graph(examples.rows[~held], examples.classes[~held])
    try:
        save_model(output, graph, label_lines(examples.labels), examples.features)
    except OSError as error:
        raise ConfigError(f"cannot write {output}: {error.strerror}") from error
    truth = examples.classes[held]
    answers = predict_levels(output, examples.rows[held]).argmax(axis=1)
    print(f"wrote {output}: {len(examples.features)} columns, {len(examples.labels)} classes")
    if len(examples.labels) == 2:
        print(f"positive class: {examples.labels[1]} (edge-agent --positive picks the other)")
    print(
        f"held-out accuracy: {np.mean(answers == truth):.4f} on {len(truth):,} rows "
        f"(always answering the commonest class: {np.bincount(truth).max() / len(truth):.4f})"
    )
    return held


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, metavar="TABLE.csv")
    parser.add_argument("--label", required=True, metavar="COLUMN", help="the column of classes")
    parser.add_argument("--output", required=True, type=Path, metavar="MODEL.tflite")
    parser.add_argument(
        "--columns",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="columns to learn from, separated by spaces (default: all with numbers, but not id)",
    )
    args = parser.parse_args(argv)

    def command() -> int:
        if args.output.resolve() == args.table.resolve():
            raise ConfigError(f"--output would overwrite {args.table}: name a .tflite file")
        train(read_examples(args.table, args.label, args.columns), args.output)
        return 0

    return run_command("train_logistic", command)


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # class names, in an ASCII locale
    sys.exit(main())
