#!/usr/bin/env python3
"""Build the bundled logistic model, and its rows to try, from scikit-learn's breast cancer table.

Needs scripts/requirements-models.txt and the project itself.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from building.model_files import MODELS_DIR
from sklearn.datasets import load_breast_cancer

from edge_agent.commands.train import train
from edge_agent.training.table import LabelledRows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=MODELS_DIR, help="default: models/")
    folder = parser.parse_args().output / "breast-cancer-logistic"
    source = load_breast_cancer()
    examples = LabelledRows(
        features=[name.replace(" ", "_") for name in source.feature_names],
        labels=["benign", "malignant"],
        rows=source.data.astype(np.float32),
        classes=(source.target_names[source.target] == "malignant").astype(int),
    )
    held = train(examples, folder / "model.tflite")
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "label", *examples.features])
        for index in np.flatnonzero(held):
            label = examples.labels[examples.classes[index]]
            writer.writerow([f"case-{index + 1}", label, *source.data[index].tolist()])


if __name__ == "__main__":
    main()
