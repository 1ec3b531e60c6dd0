"""An ONNX model on ONNX Runtime, with whichever execution providers are installed."""

import hashlib
import logging
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError, import_extra, refusals_about
from edge_agent.model.classifier import Classifier, read_model_file, with_columns_beside
from edge_agent.model.runtime import LastOperation, Model, TensorSpec
from server_stub.backends.base import Backend, threads_per_worker
from server_stub.backends.classifier import ClassifierBackend
from server_stub.config import ServerSettings

log = logging.getLogger(__name__)

_FLOATS = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_INPUT_TYPES = _FLOATS | {"tensor(uint8)": "uint8"}
_KEEPS_VALUES = {
    *("Identity", "Cast", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("QuantizeLinear", "DequantizeLinear"),
}
_LAST_OPERATIONS = {
    LastOperation.SOFTMAX: ("Softmax", "QLinearSoftmax"),
    LastOperation.SIGMOID: ("Sigmoid", "QLinearSigmoid"),
    LastOperation.LINEAR: (
        *("Gemm", "MatMul", "Conv", "Add", "LogSoftmax"),
        *("QGemm", "QLinearMatMul", "QLinearConv", "QLinearAdd"),
    ),
    LastOperation.FEATURES: ("GlobalAveragePool", "AveragePool", "ReduceMean", "Relu"),
}


def load_onnx(settings: ServerSettings) -> Backend:
    onnx = import_extra("onnx", "onnx", "an ONNX model")
    onnxruntime = import_extra("onnxruntime", "onnx", "an ONNX model")
    path, content = read_model_file(settings.model)
    with refusals_about(f"cannot use the model {path}"):
        runtime = OnnxRuntime(_open_session(onnxruntime, path, threads_per_worker(settings)))
        last_operation = _last_operation(
            onnx.load_model_from_string(content).graph, runtime.output_name
        )
        digest = hashlib.sha256(content).hexdigest()
        model = with_columns_beside(path, Model(str(path), digest, runtime, last_operation))
        return ClassifierBackend(Classifier(model, settings), settings)


class OnnxRuntime:
    """Runs an ONNX model. One session serves every worker."""

    def __init__(self, session: Any) -> None:
        self._session = session
        inputs = session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _INPUT_TYPES:
            raise ConfigError("it must have one input, of floats or of 8-bit pixels")
        # Exporters often put the class number beside the scores.
        outputs = [output for output in session.get_outputs() if output.type in _FLOATS]
        if len(outputs) != 1:
            raise ConfigError(
                f"it has {len(outputs)} tensors of scores, not one: export a classifier "
                "(from scikit-learn, with the option zipmap=False)"
            )
        self._input_name, self.output_name = inputs[0].name, outputs[0].name
        shape = [size if isinstance(size, int) else -1 for size in inputs[0].shape]
        if shape[:1] == [-1]:
            shape[0] = 1
        self.input = TensorSpec(tuple(shape), np.dtype(_INPUT_TYPES[inputs[0].type]))
        if -1 in shape:
            raise ConfigError("its input has no fixed size: export it with only the batch open")
        try:
            trial = self.run(np.zeros(shape, self.input.dtype))
        except Exception as error:
            raise _unusable(error) from error
        self.output = TensorSpec(trial.shape, trial.dtype)

    def run(self, tensor: NDArray[Any]) -> NDArray[Any]:
        output: NDArray[Any] = self._session.run([self.output_name], {self._input_name: tensor})[0]
        return output


def _open_session(onnxruntime: Any, path: Path, threads: int) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # The Azure provider calls out to a cloud service instead of computing.
    providers = [name for name in onnxruntime.get_available_providers() if "Azure" not in name]
    try:
        # By path, so that weights in files beside it are found.
        session = onnxruntime.InferenceSession(path, options, providers)
    except Exception as error:  # Its exceptions have no common base.
        raise _unusable(error) from error
    log.info("ONNX Runtime uses %s", ", ".join(session.get_providers()))
    return session


def _unusable(error: Exception) -> ConfigError:
    return ConfigError(f"ONNX Runtime cannot run it ({error!s:.200}): export it again")


def _last_operation(graph: Any, tensor: str) -> LastOperation:
    makers = {output: node for node in graph.node for output in node.output}
    node = makers.get(tensor)
    while node and node.op_type in _KEEPS_VALUES:
        node = makers.get(node.input[0])
    operations = (
        last_operation
        for last_operation, types in _LAST_OPERATIONS.items()
        if node and node.op_type in types
    )
    return next(operations, LastOperation.OTHER)
