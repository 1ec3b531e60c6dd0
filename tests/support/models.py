"""Tiny but real .tflite files, written straight to a FlatBuffer so that either runtime will do."""

import io
import math
import zipfile

import flatbuffers
import numpy as np

from edge_agent.config import ModelSettings
from edge_agent.model.classifier import load_classifier

COLOURS = ("red", "green", "blue")
_TYPES = {"float32": 0, "int32": 2, "uint8": 3, "int16": 7, "int8": 9}
_OPERATORS = {
    "dequantize": 6,
    "dense": 9,
    "sigmoid": 14,
    "relu": 19,
    "reshape": 22,
    "softmax": 25,
    "tanh": 28,
    "divide": 42,
    "exp": 47,
    "log_softmax": 50,
    "sum": 74,
    "quantize": 114,
}


def _write(builder, value):
    """Tables are dicts by field number, vectors are lists or arrays, scalars are NumPy's."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value)
    if isinstance(value, list):
        children = [_write(builder, child) for child in value]
        builder.StartVector(4, len(children), 4)
        for child in reversed(children):
            builder.PrependUOffsetTRelative(child)
        return builder.EndVector()
    children = {n: _write(builder, v) for n, v in value.items() if not isinstance(v, np.generic)}
    builder.StartObject(max(value, default=0) + 1)
    for number, field in value.items():
        if number in children:
            builder.PrependUOffsetTRelativeSlot(number, children[number], 0)
        else:
            getattr(builder, f"Prepend{field.dtype.name.capitalize()}Slot")(number, field.item(), 0)
    return builder.EndObject()


def _flatbuffer(root, identifier):
    builder = flatbuffers.Builder()
    builder.Finish(_write(builder, root), identifier)
    return bytes(builder.Output())


def _ints(values):
    return np.array(values, np.int32)


def build_model(
    shape=(1, 4, 4, 3),
    weights=None,
    steps=("softmax",),
    *,
    quantized=None,
    signature=None,
    labels=None,
    features=None,
    normalisation=None,
    output_shape=None,
    renumber=None,
    files=None,
    locales=None,
):
    """A dense layer and then `steps`. By default each class's logit is the mean of one channel.

    `quantized` is the input's (type, scale, zero point). `renumber` replaces operator codes.
    `files` are embedded texts by name, and the metadata lists those in `locales` as label files.
    """
    tensors, operators, codes, buffers = [], [], [], [{}]

    def tensor(shape, kind="float32", scale=None, zero_point=0, *, data=None):
        tensors.append({0: _ints(shape), 1: np.int8(_TYPES[kind]), 3: f"t{len(tensors)}"})
        if scale:
            tensors[-1][4] = {2: np.float32([scale]), 3: np.array([zero_point], np.int64)}
        if data is not None:
            tensors[-1][2] = np.uint32(len(buffers))
            buffers.append({0: np.array(data, kind).ravel().view(np.uint8)})
        return len(tensors) - 1

    def apply(name, inputs, output, options=None):
        code = (renumber or {}).get(name, _OPERATORS[name])
        codes.append({0: np.int8(code), 2: np.int32(1), 3: np.int32(code)})
        operator = {0: np.uint32(len(operators)), 1: _ints(inputs), 2: _ints([output])}
        operators.append(operator | ({3: np.uint8(options[0]), 4: options[1]} if options else {}))
        return output

    last = tensor(shape, *(quantized or ()))
    if signature:
        tensors[0][7] = _ints(signature)
    if quantized:
        last = apply("dequantize", [last], tensor(shape))
    if weights is None:
        pixels = math.prod(shape) // 3
        weights = np.tile(np.eye(3), pixels) / pixels
    scores = (1, len(weights))
    matrix = tensor(np.shape(weights), data=weights)
    last = apply("dense", [last, matrix, -1], tensor(scores), (8, {}))
    for step in steps:
        if step == "reshape":
            scores = output_shape or scores
            last = apply(step, [last, tensor([len(scores)], "int32", data=scores)], tensor(scores))
        elif step == "quantize":
            last = apply(step, [last], tensor(scores, "int8", 1 / 256, -128))
        elif step == "divide":
            total = apply("sum", [last, tensor([1], "int32", data=[1])], tensor([1]), (27, {}))
            last = apply(step, [last, total], tensor(scores))
        else:
            options = (9, {0: np.float32(1)}) if step == "softmax" else None
            last = apply(step, [last], tensor(scores), options)

    graph = {0: tensors, 1: _ints([0]), 2: _ints([last]), 3: operators}
    model = {0: np.uint32(3), 1: codes, 2: [graph], 4: buffers}
    if normalisation or locales:
        listed = [{0: name, 2: np.int8(2), 3: locale} for name, locale in (locales or {}).items()]
        described = {3: [{3: [{6: listed}]}]}
        if normalisation:
            mean, std = (np.float32(part).reshape(-1) for part in normalisation)
            described[3][0][2] = [{4: [{0: np.uint8(1), 1: {0: mean, 1: std}}]}]
        model[6] = [{0: "TFLITE_METADATA", 1: np.uint32(len(buffers))}]
        buffers.append({0: np.frombuffer(_flatbuffer(described, b"M001"), np.uint8)})
    content = io.BytesIO(_flatbuffer(model, b"TFL3"))
    texts = {"labels.txt": "\n".join(labels or ()), "features.txt": "\n".join(features or ())}
    for name, text in (texts | (files or {})).items():
        if text:
            with zipfile.ZipFile(content, "a") as archive:
                # Without a date the file is the same each time, and so is its fingerprint.
                archive.writestr(zipfile.ZipInfo(name), text)
    return content.getvalue()


def load_model(folder, content, **settings):
    path = folder / "model.tflite"
    path.write_bytes(content)
    return load_classifier(ModelSettings(model=str(path), **settings))
