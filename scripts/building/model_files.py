"""What the model-building scripts share: convert and run a TFLite classifier."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter

MODELS_DIR = Path(__file__).resolve().parents[2] / "models"


def convert_to_int8(network: Any, calibration: np.ndarray) -> bytes:
    """Quantize a Keras network throughout, to the value ranges that `calibration` produces."""
    import tensorflow as tf  # The logistic model is built without it.

    # A fixed batch size keeps shape arithmetic out of the graph.
    image = tf.keras.Input(calibration.shape[1:], batch_size=1, name="image")
    converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.Model(image, network(image)))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: (
        [sample[None].astype(np.float32)] for sample in calibration
    )
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    # Per-channel dense layers are newer than tflite-runtime 2.14.
    converter._experimental_disable_per_channel_quantization_for_dense_layers = True
    return converter.convert()


def predict_levels(path: Path, samples: Iterable[np.ndarray]) -> np.ndarray:
    """Each class's probability in 256ths, for uint8 images, by the saved file."""
    interpreter = Interpreter(model_path=str(path))
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    levels = []
    for sample in samples:
        tensor = sample.astype(np.int16) - 128
        interpreter.set_tensor(
            source["index"], tensor.astype(source["dtype"]).reshape(source["shape"])
        )
        interpreter.invoke()
        levels.append(interpreter.get_tensor(result["index"])[0].astype(np.int16) + 128)
    return np.array(levels)
