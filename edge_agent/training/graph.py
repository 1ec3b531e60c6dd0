"""A logistic model as a TFLite graph, written without TensorFlow."""

from importlib import import_module
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import NDArray

# Its generated classes have no usable annotations.
schema: Any = import_module("ai_edge_litert.schema_py_generated")

TENSOR_TYPES = {
    "float32": schema.TensorType.FLOAT32,
    "int32": schema.TensorType.INT32,
    "int8": schema.TensorType.INT8,
}
INT8_MAX = 127


class Graph:
    """Collects tensors and operations, and serialises them. The first tensor is the input."""

    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], inputs=[0])
        self._model = schema.ModelT(
            version=3, subgraphs=[self._graph], operatorCodes=[], buffers=[schema.BufferT()]
        )

    def tensor(
        self, name: str, shape: tuple[int, ...], dtype: str, scale: float = 0, zero_point: int = 0
    ) -> int:
        tensor = schema.TensorT(name=name, shape=shape, type=TENSOR_TYPES[dtype])
        if scale:
            tensor.quantization = schema.QuantizationParametersT(
                scale=[scale], zeroPoint=[zero_point]
            )
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def constant(self, name: str, values: NDArray[Any], dtype: str, scale: float = 0) -> int:
        """A tensor that holds `values`, quantized if there is a `scale`."""
        index = self.tensor(name, values.shape, dtype, scale)
        stored = (np.round(values / scale) if scale else values).astype(dtype)
        self._graph.tensors[index].buffer = len(self._model.buffers)
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(stored.tobytes(), np.uint8)))
        return index

    def apply(self, operation: str, options: object, inputs: list[int], output: int) -> int:
        code = getattr(schema.BuiltinOperator, operation)
        options_type = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self._graph.operators.append(
            schema.OperatorT(
                opcodeIndex=len(self._model.operatorCodes),
                inputs=inputs,
                outputs=[output],
                builtinOptionsType=options_type,
                builtinOptions=options,
            )
        )
        self._model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
        )
        self._graph.outputs = [output]
        return output

    def serialise(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def logistic_graph(
    centres: NDArray[Any],
    gains: NDArray[Any],
    weights: NDArray[Any],
    biases: NDArray[Any],
    logit_limit: float,
) -> bytes:
    """softmax(weights @ clip((row - centres) * gains, -1, 1) + biases), in int8 after the clip."""
    row_shape, class_shape = (1, len(centres)), (1, len(biases))
    row_scale = 1 / INT8_MAX
    # The floor keeps the biases within int32 when the columns tell nothing.
    weight_scale = max(float(np.abs(weights).max()), 0.01) / INT8_MAX
    graph = Graph()
    row = graph.tensor("row", row_shape, "float32")
    centred = graph.apply(
        "SUB",
        schema.SubOptionsT(),
        [row, graph.constant("centres", centres, "float32")],
        graph.tensor("centred", row_shape, "float32"),
    )
    # Clip while still in floating point: QUANTIZE overflows on huge values in some runtimes.
    scaled = graph.apply(
        "MUL",
        schema.MulOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU_N1_TO_1),
        [centred, graph.constant("gains", gains, "float32")],
        graph.tensor("scaled", row_shape, "float32"),
    )
    quantized = graph.apply(
        "QUANTIZE",
        schema.QuantizeOptionsT(),
        [scaled],
        graph.tensor("quantized", row_shape, "int8", row_scale),
    )
    logits = graph.apply(
        "FULLY_CONNECTED",
        schema.FullyConnectedOptionsT(),
        [
            quantized,
            graph.constant("weights", weights, "int8", weight_scale),
            graph.constant("biases", biases, "int32", row_scale * weight_scale),
        ],
        graph.tensor("logits", class_shape, "int8", logit_limit / INT8_MAX),
    )
    graph.apply(
        "SOFTMAX",
        schema.SoftmaxOptionsT(beta=1.0),
        [logits],
        graph.tensor("scores", class_shape, "int8", 1 / 256, -128),
    )
    return graph.serialise()
