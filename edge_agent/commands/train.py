"""`edge-agent train`: a model for rows, from a labelled table."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge_agent.config import ModelSettings
from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import printable
from edge_agent.formats.options import Parser
from edge_agent.model.classifier import Classifier
from edge_agent.model.tflite import load_tflite
from edge_agent.training.saving import save_model
from edge_agent.training.table import LabelledRows, read_rows


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="edge-agent train",
        description="Train an int8 logistic model from a labelled CSV table. The model takes raw "
        "values, and carries its scaling and its column and class names. One row in five is kept "
        "out of training, to measure the saved file.",
    )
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
    arguments = parser.parse_args(argv)
    table, output = arguments.table, arguments.output
    if output.exists() and table.exists() and output.samefile(table):
        raise ConfigError(f"--output would overwrite {table}: name a .tflite file")
    if not find_spec("ai_edge_litert"):
        raise ConfigError(
            "training needs LiteRT, which 32-bit Arm lacks: train elsewhere, and copy the model"
        )
    train(read_rows(table, arguments.label, arguments.columns), output)
    return 0


def train(examples: LabelledRows, output: Path) -> NDArray[np.bool_]:
    """Save a model, print how well the saved file does, and return the mask of held-out rows."""
    from edge_agent.training.logistic import build_graph, hold_out

    held = hold_out(examples.classes)
    graph = build_graph(examples.rows[~held], examples.classes[~held])
    try:
        save_model(output, graph, _label_lines(examples.labels), examples.features)
    except OSError as error:
        raise ConfigError(f"cannot write {output}: {error.strerror}") from error
    truth = examples.classes[held]
    saved = Classifier(load_tflite(str(output), output.read_bytes(), 1), ModelSettings())
    answers = np.array([saved.classify_row(row).argmax() for row in examples.rows[held].tolist()])
    size = f"{len(examples.features)} columns, {len(examples.labels)} classes"
    print(f"wrote {printable(str(output))}: {size}")
    if len(examples.labels) == 2:
        positive = printable(examples.labels[1])
        print(f"positive class: {positive} (edge-agent --positive picks the other)")
    print(
        f"held-out accuracy: {np.mean(answers == truth):.4f} on {len(truth):,} rows "
        f"(always answering the commonest class: {np.bincount(truth).max() / len(truth):.4f})"
    )
    return held


def _label_lines(labels: Sequence[str]) -> Sequence[str]:
    """`1 star` and `2 stars` would be read back as numbered lines, so give them real numbers."""
    if all(label[0].isdigit() and not label.isdigit() for label in labels):
        return [f"{number}: {label}" for number, label in enumerate(labels)]
    return labels
