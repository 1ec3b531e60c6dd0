"""The bundled models as an engine's user would serve them. Runs in the engine's environment."""

import io
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

MODELS = Path(__file__).parents[2] / "models"

# By served name: the bundled model, and the type and shape of the input.
SERVED = {
    "pixels": ("mobilenet-v2", "UINT8", [-1, 224, 224, 3]),
    "floats": ("mobilenet-v2", "FP32", [-1, 3, 224, 224]),
    "unbatched": ("mobilenet-v2", "FP32", [3, 224, 224]),
    "files": ("mobilenet-v2", "BYTES", [1]),
    "rows": ("breast-cancer-logistic", "FP32", [-1, 30]),
}


class Served:
    def __init__(self, name: str) -> None:
        self._name = name
        self._interpreter = Interpreter(str(MODELS / SERVED[name][0] / "model.tflite"))
        self._interpreter.allocate_tensors()

    def probabilities(self, given: np.ndarray | bytes) -> np.ndarray:
        if self._name == "files":
            given = np.asarray(Image.open(io.BytesIO(given)).convert("RGB").resize((224, 224)))[
                None
            ]
        elif self._name in ("floats", "unbatched"):
            given = np.rint(given.reshape(1, 3, 224, 224).transpose(0, 2, 3, 1) * 127.5 + 127.5)
        if self._name != "rows":
            given = (given.astype(int) - 128).astype(np.int8)
        interpreter = self._interpreter
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], given)
        interpreter.invoke()
        output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
        return (output.astype(np.float32) + 128) / 256
