"""From a fitted image, or a row of numbers, to a model's input tensor."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from edge_agent.errors import ConfigError, SampleError
from edge_agent.model.normalisation import normalised
from edge_agent.model.runtime import Normalisation, TensorSpec


class ImageLayout(NamedTuple):
    """How an input tensor holds an image."""

    width: int
    height: int
    channels: int
    channels_first: bool = False


def image_layout(shape: tuple[int, ...]) -> ImageLayout | None:
    """How a tensor of this shape holds an image, or None if it holds a row."""
    match shape:
        case _ if min(shape, default=1) < 1:
            raise ConfigError(
                "its input has no fixed size: export it with the size it was trained on"
            )
        case (1, height, width, 1 | 3 as channels) if min(height, width) > 1:
            return ImageLayout(width, height, channels)
        case (1, 1 | 3 as channels, height, width) if min(height, width) > 1:
            return ImageLayout(width, height, channels, channels_first=True)
        case (height, width, 3) if min(height, width) > 1:
            return ImageLayout(width, height, 3)
        # Any other rectangle is more likely a time series.
        case (1, height, width) if height == width > 1:
            return ImageLayout(width, height, 1)
        case (_,) | (1, _) | (1, _, 1) | (1, 1, _):
            return None
        case (batch, _) | (batch, _, _, _) if batch > 1:
            raise ConfigError(f"it takes batches of exactly {batch}: export it with a batch of 1")
    raise ConfigError(
        f"its input has shape {list(shape)}: use a classifier of grey or RGB images, or of rows"
    )


class ImageEncoder:
    """Turns an image into the input tensor, by one look-up a pixel at most for an 8-bit model."""

    def __init__(self, spec: TensorSpec, layout: ImageLayout, normalisation: Normalisation) -> None:
        self._spec, self._layout = spec, layout
        self._mean, self._std = (np.array(part, np.float32) for part in normalisation)
        self._table: list[int] | None = None
        self._offset = np.uint8(128 if spec.dtype == np.int8 else 0)
        if spec.quantization and spec.dtype.itemsize == 1:
            levels = spec.quantization.quantize(normalised(normalisation, layout.channels))
            # Within rounding of the pixels themselves, which is what such a model was tested on.
            if np.abs(levels.astype(int) + int(self._offset) - np.arange(256)).max() > 1:
                self._table = levels.view(np.uint8).ravel().tolist()

    def encode(self, image: Image) -> NDArray[Any]:
        spec, (width, height, channels, channels_first) = self._spec, self._layout
        if self._table:
            image = image.point(self._table)
        tensor: NDArray[Any] = np.frombuffer(image.tobytes(), np.uint8)
        if spec.dtype.itemsize == 1:
            tensor = tensor ^ self._offset if self._offset and not self._table else tensor
            tensor = tensor.view(spec.dtype)
        else:
            # Whole rows at a time: NumPy is slow to broadcast over an axis of three.
            mean, std = (np.resize(part, width * channels) for part in (self._mean, self._std))
            tensor = _to_tensor((tensor.reshape(height, -1) - mean) / std, spec)
        if channels_first:
            tensor = np.ascontiguousarray(tensor.reshape(-1, channels).T)
        return tensor.reshape(spec.shape)


class RowEncoder:
    """Turns a row of numbers into the input tensor, and refuses what it cannot hold."""

    def __init__(self, spec: TensorSpec) -> None:
        if spec.dtype.kind != "f" and not spec.quantization:
            raise ConfigError(f"its {spec.dtype} input has no scale: convert it again")
        self._spec = spec
        self.length = math.prod(spec.shape)
        self._largest = float(np.finfo(np.float32 if spec.quantization else spec.dtype).max)

    def encode(self, values: Sequence[float]) -> NDArray[Any]:
        if len(values) != self.length:
            raise SampleError(f"the model takes {self.length} values, not {len(values)}")
        # One quick call that catches NaN, infinity and overflow alike.
        if not math.hypot(*values) <= self._largest:
            raise SampleError("a value is too large for the model, or is not a number")
        return _to_tensor(values, self._spec).reshape(self._spec.shape)


def _to_tensor(real: Sequence[float] | NDArray[Any], spec: TensorSpec) -> NDArray[Any]:
    return spec.quantization.quantize(real) if spec.quantization else np.asarray(real, spec.dtype)
