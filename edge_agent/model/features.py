"""Turns a graph's inner layers into the few thousand bytes by which a learner knows a picture.

Late layers say what is in the picture. Earlier ones keep its layout and its texture, which a
classifier is trained to ignore and a user's task may turn on. So there are several views, and the
learner finds out which of them matter.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.model.outputs import Probabilities, softmax
from edge_agent.model.runtime import Layer

TYPICAL_VALUE = 16
"""Each view is scaled to this root mean square, which leaves a byte room for eight times more."""
MAX_EMBEDDING, MAX_GRID, MAX_SPREADS = 1280, 1536, (576, 192)
"""The most numbers in each view. They add up to 3,584."""


class View:
    """A layer's channels, averaged in each cell of a grid, or as their spread over the picture."""

    def __init__(self, layer: Layer, most: int, cells_across: int = 1, *, spread: bool = False):
        *places, channels = layer.spec.shape
        self.layer, self._spread = layer, spread
        self._shape = math.prod(places), channels
        self._channels = min(channels, most // cells_across**2)
        self.size = self._channels * cells_across**2
        quantization = layer.spec.quantization
        self._zero = np.float32(quantization.zero_point if quantization else 0)
        self._pooling = _shares(math.prod(places), 1)
        if cells_across > 1:
            self._pooling = np.kron(*(_shares(length, cells_across) for length in places[1:]))

    def read(self, tensor: NDArray[Any]) -> NDArray[np.int8]:
        values = tensor.reshape(self._shape)[:, : self._channels].astype(np.float32)
        pooled = (self._pooling @ values).ravel()
        if not self._spread:
            return _as_bytes(pooled - self._zero)
        mean_squares = self._pooling[0] @ np.square(values, out=values)
        return _as_bytes(np.sqrt(np.maximum(mean_squares - pooled**2, 0)))


def choose_views(embedding: Layer | None, maps: Sequence[Layer]) -> list[View]:
    """The last layer's input, then a grid and the spreads of the maps before the coarsest."""
    views = [View(embedding, MAX_EMBEDDING)] if embedding else []
    resolutions = sorted({layer.spec.shape[1:3] for layer in maps})
    for most, resolution in zip(MAX_SPREADS, resolutions[1:] or resolutions, strict=False):
        latest_first = [layer for layer in maps[::-1] if layer.spec.shape[1:3] == resolution]
        widest = max(latest_first, key=_channels)
        if most == MAX_SPREADS[0]:
            # A bottleneck holds the same in fewer channels, which leaves room for a finer grid.
            narrow = (layer for layer in latest_first if 2 * _channels(layer) < _channels(widest))
            layer = next(narrow, widest)
            across = min(math.isqrt(MAX_GRID // _channels(layer)), *resolution)
            views.append(View(layer, MAX_GRID, max(across, 2)))
        views.append(View(widest, most, spread=True))
    return views


class Inside(NamedTuple):
    """What is read from within a graph. One that offers no views is known by its outputs."""

    views: Sequence[View] = ()
    logits: Layer | None = None

    @property
    def layers(self) -> list[Layer]:
        return [view.layer for view in self.views] + ([self.logits] if self.logits else [])

    def view_sizes(self, classes: int) -> list[int]:
        return [view.size for view in self.views] or [min(classes, MAX_EMBEDDING)]

    def read(
        self, tensors: Sequence[NDArray[Any]], probabilities: Probabilities
    ) -> tuple[Probabilities, NDArray[np.int8]]:
        """From the tensors of `layers`, finer probabilities and the features."""
        if self.logits and (quantization := self.logits.spec.quantization):
            probabilities = softmax(quantization.dequantize(tensors[-1].ravel()))
        parts = [view.read(tensor) for view, tensor in zip(self.views, tensors, strict=False)]
        if not parts:
            parts = [_as_bytes(np.log(probabilities[:MAX_EMBEDDING] + np.float32(1e-4)))]
        return probabilities, np.concatenate(parts)


def row_features(rows: Sequence[Sequence[float]]) -> NDArray[np.float32]:
    """Counts and amounts have long tails, and this curve pulls them in whatever their sign."""
    return np.arcsinh(np.array(rows, np.float32))


def _channels(layer: Layer) -> int:
    return layer.spec.shape[-1]


def _shares(length: int, cells: int) -> NDArray[np.float32]:
    """For each of some equal cells along a line, the share of it that each place makes up."""
    edges, places = np.linspace(0, length, cells + 1)[:, None], np.arange(length)
    overlap = (np.minimum(edges[1:], places + 1) - np.maximum(edges[:-1], places)).clip(0)
    return np.asarray(overlap * cells / length, np.float32)


def _as_bytes(values: NDArray[Any]) -> NDArray[np.int8]:
    typical = math.sqrt(values @ values / len(values))
    if not 0 < typical < math.inf:
        return np.zeros(len(values), np.int8)
    return np.asarray(np.rint(values * (TYPICAL_VALUE / typical)).clip(-127, 127), np.int8)
