"""The messages of the Open Inference Protocol (KServe V2)."""

import base64
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edge_agent.link.transport import Request

BINARY_EXTENSION = "binary_tensor_data"
NUMBER_TYPES = {"UINT8": "u1", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}


class TensorMetadata(Struct, frozen=True):
    """One input of a model."""

    name: str
    datatype: str
    shape: list[int]


class ModelMetadata(Struct, frozen=True):
    """What a server tells about one model."""

    name: str
    inputs: list[TensorMetadata] | None = None


class ServerMetadata(Struct, frozen=True):
    """What a server tells about itself."""

    extensions: list[str] = []


class _OutputTensor(Struct, frozen=True):
    datatype: str
    data: list[Any]


class InferenceResponse(Struct, frozen=True):
    """A model's outputs for one request."""

    outputs: list[_OutputTensor]


def infer_request(
    url: str, spec: TensorMetadata, value: NDArray[Any] | bytes, *, binary: bool
) -> Request:
    """`value` is a tensor, or one encoded file. JSON triples the size of a tensor."""
    tensor: dict[str, Any] = {"name": spec.name, "datatype": spec.datatype, "shape": spec.shape}
    if binary:
        is_file = isinstance(value, bytes)
        raw = len(value).to_bytes(4, "little") + value if is_file else np.asarray(value).tobytes()
        tensor["parameters"] = {"binary_data_size": len(raw)}
        header = msgspec.json.encode({"inputs": [tensor]})
        headers = {
            "Content-Type": "application/octet-stream",
            "Inference-Header-Content-Length": str(len(header)),
        }
        return Request("POST", url, header + raw, headers)
    if isinstance(value, bytes):
        tensor["data"] = [base64.b64encode(value).decode()]
        tensor["parameters"] = {"content_type": "base64"}
    else:
        # Pixels have 256 values, so further digits would only cost bytes. Rows keep all theirs.
        is_image = value.ndim > 2 and value.dtype.kind == "f"
        tensor["data"] = (value.astype(float).round(4) if is_image else value).ravel().tolist()
    body = msgspec.json.encode({"inputs": [tensor]})
    return Request("POST", url, body, {"Content-Type": "application/json"})
