"""What the agent is measured against. These use the same runtime, and none of the agent's code."""

import csv
import json
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import requests
from PIL import Image

from edge_agent.model.tflite import interpreter_class


class BareModel:
    def __init__(self, path: Path) -> None:
        self._interpreter = interpreter_class()(str(path), num_threads=1)
        self._interpreter.allocate_tensors()
        given = self._interpreter.get_input_details()[0]
        self._input, self._shape, self._dtype = given["index"], given["shape"], given["dtype"]
        self._output = self._interpreter.get_output_details()[0]["index"]

    def invoke(self, values: object) -> np.ndarray:
        """Without normalisation: skipping it only flatters the references."""
        tensor = np.asarray(values).astype(self._dtype, copy=False).reshape(self._shape)
        self._interpreter.set_tensor(self._input, tensor)
        self._interpreter.invoke()
        return self._interpreter.get_tensor(self._output)


def stock_picture(file: Path, mode: str, size: tuple[int, int]) -> Image.Image:
    return Image.open(file).convert(mode).resize(size)


def stock_loop(
    model: BareModel,
    files: Sequence[Path],
    mode: str,
    size: tuple[int, int],
    server: str = "",
    offloaded: Container[Path] = (),
) -> None:
    """The recipe of the runtime's own examples, with a blocking upload."""
    for file in files:
        model.invoke(stock_picture(file, mode, size)).argmax()
        if file in offloaded:
            headers = {"Content-Type": "image/jpeg"}
            requests.post(
                f"{server}/v1/classify", file.read_bytes(), headers=headers
            ).raise_for_status()


def floor_loop(
    model: BareModel, files: Iterable[Path | IO[bytes]], mode: str, size: tuple[int, int]
) -> None:
    """The fastest decode that keeps accuracy, the model, and nothing else."""
    for file in files:
        image = Image.open(file)
        image.draft(mode, size)
        image = image if image.mode == mode else image.convert(mode)
        model.invoke(image if image.size == size else image.resize(size))


def bare_rows_loop(model: BareModel, table: Path, output: Path) -> None:
    with table.open(newline="") as rows, output.open("w") as results:
        reader = csv.reader(rows)
        next(reader)
        for name, _, *cells in reader:
            scores = model.invoke([float(cell) for cell in cells])
            print(json.dumps({"id": name, "label": int(scores.argmax())}), file=results)
