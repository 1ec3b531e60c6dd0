"""From a model's output tensor to one probability per class."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError, SampleError
from edge_agent.model.runtime import LastOperation, TensorSpec

Probabilities = NDArray[np.float32]

_SUM_TOLERANCE = 0.02


def count_outputs(spec: TensorSpec) -> int:
    """The length of the one vector that a classifier outputs."""
    sizes = [size for size in spec.shape if size != 1]
    if len(sizes) > 1 or min(sizes, default=1) < 1:
        raise ConfigError(
            f"its output has shape {list(spec.shape)}, as from a detector or a segmenter: "
            "use a classifier, with one score per class"
        )
    return math.prod(sizes)


class OutputReader:
    """Turns outputs into probabilities. It runs `trials` only if the graph leaves doubt how."""

    def __init__(
        self,
        spec: TensorSpec,
        last_operation: LastOperation,
        labelled: bool,
        trials: Callable[[], Sequence[NDArray[Any]]],
    ) -> None:
        if spec.dtype.kind != "f" and not spec.quantization:
            raise ConfigError("its output is integers with no scale: export it with its scores")
        self._quantization = spec.quantization
        # Indexed by the raw output, so negative int8 values count from the end.
        self._table = None
        if spec.quantization and spec.dtype.itemsize == 1:
            self._table = spec.quantization.dequantize(np.arange(256).astype(spec.dtype))
        if last_operation is LastOperation.OTHER:
            last_operation = _operation_shown_by([self._real(output) for output in trials()])
        self.kind = _kind(last_operation, count_outputs(spec), labelled)
        self._convert = _CONVERSIONS[self.kind]

    def read(self, output: NDArray[Any]) -> Probabilities:
        values = self._real(output)
        if not self._quantization and not np.isfinite(values).all():
            raise SampleError("the model's output for it is not a number")
        return self._convert(values) if self._convert else values

    def _real(self, output: NDArray[Any]) -> Probabilities:
        if self._table is not None:
            return self._table.take(output.ravel())
        if self._quantization:
            return self._quantization.dequantize(output.ravel())
        return output.ravel().astype(np.float32, copy=False)


def probabilities_from_scores(scores: Probabilities) -> Probabilities:
    """Tell logits from probabilities by their values, since a remote model's graph is not known."""
    if len(scores) == 1:
        if not 0 <= scores.item() <= 1:
            raise ConfigError("the server's one output is no probability: end it with a sigmoid")
        return _both_sides(scores)
    # A dequantized softmax can sum to well under 1, but logits have no reason to stay below it.
    are_probabilities = scores.min() >= 0 and scores.sum() < 1 + _SUM_TOLERANCE
    return scores if are_probabilities else softmax(scores)


def softmax(logits: Probabilities) -> Probabilities:
    """Along the last axis."""
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True), np.float32)


def _both_sides(chance: Probabilities) -> Probabilities:
    return np.array((1 - chance.item(), chance.item()), np.float32)


def _logistic(logit: Probabilities) -> Probabilities:
    return softmax(np.array((0, logit.item()), np.float32))


_CONVERSIONS: dict[str, Callable[[Probabilities], Probabilities] | None] = {
    "softmax": None,
    "logits": softmax,
    "one sigmoid": _both_sides,
    "one logit": _logistic,
}


def _kind(last_operation: LastOperation, count: int, labelled: bool) -> str:
    if last_operation is LastOperation.SOFTMAX:
        if count == 1:
            raise ConfigError("its softmax over one output is always 1: end it with a sigmoid")
        return "softmax"
    if last_operation is LastOperation.SIGMOID:
        if count > 1:
            raise ConfigError(
                f"it is multi-label, with {count} independent sigmoids, and a sample gets one "
                "label here: end it with a softmax, or with one sigmoid"
            )
        return "one sigmoid"
    if count == 1:
        if last_operation is LastOperation.FEATURES or not labelled:
            raise ConfigError(
                "it outputs one plain number, as a regression does: use a classifier or, "
                "if the number is a logit, name its two classes with --labels"
            )
        return "one logit"
    if last_operation is LastOperation.FEATURES and not labelled:
        raise ConfigError(
            f"its {count} outputs look like an embedding: use a classifier or, "
            "if they are class scores, name them with --labels"
        )
    return "logits"


def _operation_shown_by(trials: Sequence[Probabilities]) -> LastOperation:
    """Recognise a softmax or log-softmax that is written out in several operations."""
    if all(values.min() >= 0 and abs(values.sum() - 1) < _SUM_TOLERANCE for values in trials):
        return LastOperation.SOFTMAX
    if all(
        values.max() <= 0 and abs(np.exp(values).sum() - 1) < _SUM_TOLERANCE for values in trials
    ):
        return LastOperation.LINEAR
    raise ConfigError(
        "its outputs are neither probabilities nor logits: end it with a softmax or a sigmoid"
    )
