"""The messages of the Open Inference Protocol (KServe V2)."""

import base64
import json
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from edge_agent.formats import wire
from edge_agent.link.transport import Request

NUMBER_TYPES = {"UINT8": "u1", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8"}
_OUTPUT_TYPES = NUMBER_TYPES | {"BOOL": "?", "BF16": "<u2"}
_OUTPUT_TYPES |= {f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)}
_OUTPUT_TYPES |= {f"UINT{8 * size}": f"<u{size}" for size in (2, 4, 8)}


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

    name: str = ""
    extensions: list[str] = []

    @property
    def takes_binary(self) -> bool:
        # OpenVINO's does, but lists no extensions (its kfs_grpc_inference_service.cpp).
        return "binary_tensor_data" in self.extensions or self.name == "OpenVINO Model Server"


class _Parameters(Struct, frozen=True):
    binary_data_size: int = 0


class OutputTensor(Struct):
    """One of a model's outputs."""

    datatype: str
    data: list[Any] = []
    parameters: _Parameters | None = None


class _InferenceResponse(Struct, frozen=True):
    outputs: list[OutputTensor]


def infer_request(
    url: str, spec: TensorMetadata, value: NDArray[Any] | bytes, *, binary: bool
) -> Request:
    """`value` is a tensor, or one encoded file. JSON triples the size of a tensor."""
    tensor: dict[str, Any] = {"name": spec.name, "datatype": spec.datatype, "shape": spec.shape}
    if binary:
        is_file = isinstance(value, bytes)
        raw = len(value).to_bytes(4, "little") + value if is_file else np.asarray(value).tobytes()
        tensor["parameters"] = {"binary_data_size": len(raw)}
        # Triton refuses to write FP16 as JSON (its src/http_server.cc).
        message = {"inputs": [tensor], "parameters": {"binary_data_output": True}}
        header = msgspec.json.encode(message)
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


def read_outputs(body: bytes) -> list[OutputTensor]:
    """The outputs, whether their data is in the JSON or follows it. Raises msgspec.DecodeError."""
    if b'"binary_data_size"' not in body:
        return wire.decode(body, _InferenceResponse).outputs
    try:
        _, json_bytes = json.JSONDecoder().raw_decode(body.decode("latin-1"))
        outputs = wire.decode(body[:json_bytes], _InferenceResponse).outputs
        rest = body[json_bytes:]
        for output in reversed(outputs):
            if output.parameters and (size_bytes := output.parameters.binary_data_size):
                if not 0 < size_bytes <= len(rest):
                    raise ValueError("it is cut short")
                rest, output.data = rest[:-size_bytes], _unpack(rest[-size_bytes:], output.datatype)
    except (ValueError, KeyError, RecursionError) as error:
        raise msgspec.DecodeError(f"its binary output is unreadable ({error!s:.80})") from error
    return outputs


def _unpack(raw: bytes, datatype: str) -> list[Any]:
    if datatype == "BYTES":
        return [raw[4 : 4 + int.from_bytes(raw[:4], "little")].decode(errors="replace")]
    values = np.frombuffer(raw, _OUTPUT_TYPES[datatype])
    # NumPy lacks BF16, which is the upper half of an FP32.
    return list((values.astype("<u4") << 16).view("<f4") if datatype == "BF16" else values)
