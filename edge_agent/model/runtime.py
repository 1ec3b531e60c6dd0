"""What a model file states, and what an inference engine must offer to run it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Quantization(NamedTuple):
    """How an integer type stands for real numbers."""

    scale: float
    zero_point: int
    dtype: np.dtype[Any]

    def quantize(self, real: ArrayLike) -> NDArray[Any]:
        """The nearest integers. Values beyond the range saturate."""
        limits = np.iinfo(self.dtype)
        levels = np.rint(np.asarray(real, np.float64) / self.scale) + self.zero_point
        return np.asarray(levels.clip(limits.min, limits.max), self.dtype)

    def dequantize(self, levels: NDArray[Any]) -> NDArray[np.float32]:
        return (levels.astype(np.float32) - self.zero_point) * np.float32(self.scale)

    @property
    def range(self) -> tuple[float, float]:
        limits = np.iinfo(self.dtype)
        low, high = limits.min - self.zero_point, limits.max - self.zero_point
        return low * self.scale, high * self.scale


@dataclass(frozen=True)
class TensorSpec:
    """The shape and type of a model's input or output."""

    shape: tuple[int, ...]
    """The shape is that of one sample. A dimension that the model leaves open is -1."""
    dtype: np.dtype[Any]
    quantization: Quantization | None = None


class Layer(NamedTuple):
    """A tensor inside a graph, whose last axis is its channels."""

    tensor: int
    spec: TensorSpec


class LastOperation(Enum):
    """The last operation that changes the values of a graph's output."""

    SOFTMAX = auto()
    SIGMOID = auto()
    LINEAR = auto()
    """A dense or convolution layer, or a log-softmax: logits."""
    FEATURES = auto()
    """Pooling or a ReLU: logits in a few classifiers, an embedding in most other models."""
    OTHER = auto()


class Runtime(Protocol):
    """A loaded graph with one input and one output."""

    input: TensorSpec
    output: TensorSpec

    def run(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """The output for one input tensor. May be called from several threads at once."""


class Normalisation(NamedTuple):
    """The model takes (pixel - mean) / std. Each holds one number, or one per channel."""

    mean: Sequence[float]
    std: Sequence[float]


@dataclass(frozen=True)
class Model:
    """A runtime, with whatever its file settles."""

    name: str
    digest: str
    """The SHA-256 of the file's bytes."""
    runtime: Runtime
    last_operation: LastOperation
    labels: str | None = None
    """The text of an embedded label file."""
    features: str | None = None
    """The text of a list of column names."""
    normalisation: Normalisation | None = None
    inner_quantization: Quantization | None = None
    """What a float input is quantized to as soon as it enters the graph."""
