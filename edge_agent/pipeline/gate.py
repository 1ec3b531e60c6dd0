"""Recognises an unchanged scene, so that a camera does not pay for the same answer again."""

from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

Held = TypeVar("Held")

MAX_AGE_S = 10.0
GRID = 56
"""Cells along the picture's longer side, at most. Averaging over each removes most noise."""
MAX_EXPOSURE_CHANGE = 1.1


class _Tolerance(NamedTuple):
    """Grows with the camera's noise: the median cell's change, in levels of 255."""

    least: float
    per_noise: float
    most: float

    def allows(self, change: float, noise: float) -> bool:
        return bool(change <= min(max(self.per_noise * noise, self.least), self.most))


_CELL = _Tolerance(least=12, per_noise=11, most=40)
# Sensor noise alone moves an 8-bit MobileNet's probabilities this far.
_PROBABILITY = _Tolerance(least=0.3, per_noise=0.5, most=0.5)


class Scene:
    """What the model saw of a frame, and what it made of it."""

    def __init__(self, prepared: Image, probabilities: NDArray[np.float32]) -> None:
        self._prepared = prepared
        self._probabilities = probabilities

    def is_like(self, earlier: "Scene") -> bool:
        """The cell that changed most decides, so a small object is not lost in an average."""
        now, then = self._cells, earlier._cells
        exposure = (now.mean() + 1) / (then.mean() + 1)
        if not 1 / MAX_EXPOSURE_CHANGE < exposure < MAX_EXPOSURE_CHANGE:
            return False
        change = np.abs(now - np.minimum(then * exposure, 255)).ravel()
        noise = float(np.partition(change, change.size // 2)[change.size // 2])
        output_change = np.abs(self._probabilities - earlier._probabilities).max()
        return _CELL.allows(change.max(), noise) and _PROBABILITY.allows(output_change, noise)

    @cached_property
    def _cells(self) -> NDArray[np.float32]:
        cell_size = -(-max(self._prepared.size) // GRID)
        return np.asarray(self._prepared.reduce(cell_size), np.float32)


class RepeatGate(Generic[Held]):
    """Holds the answer for the scene of the last offload. The answer may still be on its way.

    Frames are compared with that scene, not with each other, so slow change adds up.
    """

    def __init__(self, max_age_s: float = MAX_AGE_S) -> None:
        self._max_age_s = max_age_s
        self._held: tuple[Scene, Held, float] | None = None

    def remember(self, scene: Scene, answer: Held, now_s: float) -> None:
        self._held = (scene, answer, now_s)

    def recall(self, scene: Scene, now_s: float) -> Held | None:
        if self._held is None:
            return None
        earlier, answer, since_s = self._held
        # The wall clock can step backwards, as when a Pi first learns the time.
        return answer if abs(now_s - since_s) < self._max_age_s and scene.is_like(earlier) else None

    def forget(self, answer: Held) -> None:
        """Drop this answer. A later scene's is kept."""
        if self._held and self._held[1] is answer:
            self._held = None
