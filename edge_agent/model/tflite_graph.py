"""What the graph in a .tflite file says about its input, its output and its inner layers."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from edge_agent.errors import ConfigError
from edge_agent.model.flatbuffer import FlatTable
from edge_agent.model.runtime import LastOperation, Layer, Quantization, TensorSpec

# Field numbers and codes are those of TensorFlow Lite's schema.fbs.
_MODEL_OPERATOR_CODES, _MODEL_SUBGRAPHS = 1, 2
_CODE_LEGACY, _CODE_CUSTOM, _CODE_BUILTIN = 0, 1, 3
_GRAPH_TENSORS, _GRAPH_INPUTS, _GRAPH_OUTPUTS, _GRAPH_OPERATORS = 0, 1, 2, 3
_OPERATOR_CODE, _OPERATOR_INPUTS, _OPERATOR_OUTPUTS, _OPERATOR_OPTIONS = 0, 1, 2, 4
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_QUANTIZATION, _TENSOR_SIGNATURE = 0, 1, 4, 7
_QUANTIZATION_SCALE, _QUANTIZATION_ZERO_POINT = 2, 3
_BETA = 0
_DTYPES = {0: "float32", 1: "float16", 3: "uint8", 7: "int16", 9: "int8"}


class _Op(IntEnum):
    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEQUANTIZE = 6
    FULLY_CONNECTED = 9
    LOGISTIC = 14
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU6 = 21
    RESHAPE = 22
    SOFTMAX = 25
    TRANSPOSE = 39
    MEAN = 40
    SUB = 41
    DIV = 42
    SQUEEZE = 43
    LOG_SOFTMAX = 50
    CAST = 53
    EXPAND_DIMS = 70
    FAKE_QUANT = 80
    QUANTIZE = 114
    BATCH_MATMUL = 126


_REARRANGING = {_Op.RESHAPE, _Op.SQUEEZE, _Op.EXPAND_DIMS, _Op.TRANSPOSE}
_VALUE_KEEPING = _REARRANGING | {_Op.QUANTIZE, _Op.DEQUANTIZE, _Op.FAKE_QUANT, _Op.CAST}
_ARITHMETIC = {_Op.ADD, _Op.SUB, _Op.MUL, _Op.DIV, _Op.CONCATENATION}
_POOLING = {_Op.AVERAGE_POOL_2D, _Op.MAX_POOL_2D, _Op.MEAN}
_CONVOLUTIONS = {_Op.CONV_2D, _Op.DEPTHWISE_CONV_2D}
_WEIGHTED = _CONVOLUTIONS | {_Op.FULLY_CONNECTED, _Op.BATCH_MATMUL}
_MAP_MAKING = _CONVOLUTIONS | {_Op.ADD, _Op.RELU, _Op.RELU6}
_LAST_OPERATIONS: dict[int, LastOperation] = {
    _Op.SOFTMAX: LastOperation.SOFTMAX,
    _Op.LOGISTIC: LastOperation.SIGMOID,
    _Op.LOG_SOFTMAX: LastOperation.LINEAR,
    _Op.FULLY_CONNECTED: LastOperation.LINEAR,
    _Op.CONV_2D: LastOperation.LINEAR,
    _Op.DEPTHWISE_CONV_2D: LastOperation.LINEAR,
    _Op.BATCH_MATMUL: LastOperation.LINEAR,
    _Op.RELU: LastOperation.FEATURES,
    _Op.RELU6: LastOperation.FEATURES,
}
# Where each of these operators' options hold the activation fused into it.
_ACTIVATION_FIELDS: dict[int, int] = {
    _Op.FULLY_CONNECTED: 0,
    _Op.ADD: 0,
    _Op.CONV_2D: 3,
    _Op.DEPTHWISE_CONV_2D: 4,
}


class _Operator(NamedTuple):
    code: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: FlatTable | None


class Graph(NamedTuple):
    """What is known about a classifier before it is run."""

    input: TensorSpec
    output: TensorSpec
    last_operation: LastOperation
    inner_quantization: Quantization | None
    output_tensor: int
    embedding: Layer | None
    """The input of the last layer that has weights."""
    logits: Layer | None
    """The input of its final softmax, which keeps the probabilities that 8 bits round to zero."""
    maps: list[Layer]
    """The feature maps of its convolutions, in running order."""


def read_graph(model: FlatTable) -> Graph:
    """Raises ConfigError for a graph that cannot be a classifier."""
    codes = model.tables(_MODEL_OPERATOR_CODES)
    _refuse_custom_operators([code.text(_CODE_CUSTOM) for code in codes])
    graph = model.tables(_MODEL_SUBGRAPHS)[0]
    inputs, outputs = graph.numbers(_GRAPH_INPUTS, "i"), graph.numbers(_GRAPH_OUTPUTS, "i")
    for count, noun in ((len(inputs), "input"), (len(outputs), "output")):
        if count != 1:
            raise ConfigError(f"it has {count} {noun}s: use a classifier, with one {noun}")

    builtins = [
        max(code.number(_CODE_LEGACY, "b"), code.number(_CODE_BUILTIN, "i")) for code in codes
    ]
    operators = [
        _Operator(
            builtins[operator.number(_OPERATOR_CODE, "I")],
            operator.numbers(_OPERATOR_INPUTS, "i"),
            operator.numbers(_OPERATOR_OUTPUTS, "i"),
            operator.table(_OPERATOR_OPTIONS),
        )
        for operator in graph.tables(_GRAPH_OPERATORS)
    ]
    tensors = graph.tables(_GRAPH_TENSORS)
    source, result = tensors[inputs[0]], tensors[outputs[0]]
    if source.number(_TENSOR_TYPE, "b") not in _DTYPES:
        raise ConfigError(
            "it takes text or tokens, not pixels or measurements: use an image or row classifier"
        )
    if result.number(_TENSOR_TYPE, "b") not in _DTYPES:
        raise ConfigError(
            "its output is a class number or text, with no confidence: export it with its scores"
        )
    inner = _quantized_on_entry(operators, inputs[0])
    operations = _trace_operations(operators, inputs[0])

    def layers(indices: Iterable[int]) -> list[Layer]:
        """Those that depend on the sample, hold real numbers and have a fixed size."""
        usable = (i for i in indices if i in operations and i not in (*inputs, *outputs))
        typed = (i for i in usable if tensors[i].number(_TENSOR_TYPE, "b") in _DTYPES)
        found = (Layer(i, _spec(tensors[i])) for i in typed)
        return [layer for layer in found if min(layer.spec.shape, default=0) > 0]

    embeddings = layers([each.inputs[0] for each in operators if each.code in _WEIGHTED][-1:])
    softmaxes = [each for each in operators if each.code == _Op.SOFTMAX][-1:]
    plain = (each for each in softmaxes if each.options and each.options.number(_BETA, "f") == 1)
    logits = layers(each.inputs[0] for each in plain)
    last_operation = operations.get(outputs[0], LastOperation.OTHER)
    # An addition may hold its channels first, but a convolution never does.
    convolved = layers(each.outputs[0] for each in operators if each.code in _CONVOLUTIONS)
    shapes = {layer.spec.shape for layer in convolved if min(layer.spec.shape[1:3]) > 1}
    maps = layers(each.outputs[0] for each in operators if each.code in _MAP_MAKING)
    return Graph(
        _spec(source),
        _spec(result),
        last_operation,
        None if inner is None else _spec(tensors[inner]).quantization,
        outputs[0],
        embeddings[0] if embeddings else None,
        logits[0] if logits and last_operation is LastOperation.SOFTMAX else None,
        [layer for layer in maps if layer.spec.shape in shapes],
    )


def with_outputs(content: bytes, tensors: Sequence[int]) -> bytes:
    """The model with these tensors as its outputs. It computes the same, and just as fast."""
    return FlatTable(content).tables(_MODEL_SUBGRAPHS)[0].with_integers(_GRAPH_OUTPUTS, tensors)


def _refuse_custom_operators(names: list[str]) -> None:
    for name in names:
        if "edgetpu" in name:
            raise ConfigError("it is compiled for a Coral Edge TPU: use the model's CPU build")
        if "Detection" in name:
            raise ConfigError("it is an object detector: use a classifier")
        if name.startswith("Flex"):
            raise ConfigError(
                f"it needs full TensorFlow for {name!r}: convert it with built-in operators only"
            )


def _spec(tensor: FlatTable) -> TensorSpec:
    dtype = np.dtype(_DTYPES[tensor.number(_TENSOR_TYPE, "b")])
    shape = list(tensor.numbers(_TENSOR_SHAPE, "i"))
    # The converter writes 1 for an open dimension, which suits the batch alone.
    for axis, size in enumerate(tensor.numbers(_TENSOR_SIGNATURE, "i")):
        if axis and size < 0 and shape[axis] == 1:
            shape[axis] = -1
    quantization = None
    if dtype.kind != "f" and (stated := tensor.table(_TENSOR_QUANTIZATION)):
        scales = stated.numbers(_QUANTIZATION_SCALE, "f")
        if len(scales) == 1 and 0 < scales[0] < np.inf:
            zero_point = stated.numbers(_QUANTIZATION_ZERO_POINT, "q")[0]
            quantization = Quantization(scales[0], zero_point, dtype)
    return TensorSpec(tuple(shape), dtype, quantization)


def _quantized_on_entry(operators: list[_Operator], tensor: int) -> int | None:
    """The tensor that holds the input once quantized, if nothing has changed its values before."""
    for operator in operators:
        if tensor in operator.inputs:
            if operator.code == _Op.QUANTIZE:
                return operator.outputs[0]
            if operator.code not in _REARRANGING:
                break
            tensor = operator.outputs[0]
    return None


def _trace_operations(operators: list[_Operator], source: int) -> dict[int, LastOperation]:
    """How each tensor that depends on the input came about. Operators are in running order."""
    operations = {source: LastOperation.OTHER}
    for operator in operators:
        if before := [operations[tensor] for tensor in operator.inputs if tensor in operations]:
            operations |= dict.fromkeys(operator.outputs, _operation_after(operator, before))
    return operations


def _operation_after(operator: _Operator, before: list[LastOperation]) -> LastOperation:
    code, options = operator.code, operator.options
    if code in _VALUE_KEEPING:
        return before[0]
    if options and code in _ACTIVATION_FIELDS and options.number(_ACTIVATION_FIELDS[code], "b"):
        return LastOperation.FEATURES
    if code in _ARITHMETIC | _POOLING and set(before) <= {
        LastOperation.LINEAR,
        LastOperation.FEATURES,
    }:
        pooled = code in _POOLING or LastOperation.FEATURES in before
        return LastOperation.FEATURES if pooled else LastOperation.LINEAR
    return _LAST_OPERATIONS.get(code, LastOperation.OTHER)
