"""Recognises a scene that has been answered, so that the model and the server can rest."""

from typing import Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_agent.model.images import Region, region_box
from edge_agent.records import Verdict

Answer = TypeVar("Answer")
Cells: TypeAlias = NDArray[np.float32]
"""The brightness and two colour differences of each cell of a fine grid, then of a coarse one."""

GRID = (80, 60)
DETAIL = (2 * GRID[0], 2 * GRID[1])
"""The pixels that a JPEG should give the grid. With fewer, its cells would be too uneven."""
BLOCK_CELLS = 10
"""The side of a coarse cell, in fine ones."""
MAX_EXPOSURE_CHANGE = 1.25
MIN_TOLERANCE = 9.0
MAX_BLOCK_TOLERANCE = 16.0
"""Leaves that move hardly change a coarse cell, so something that passes them still shows."""
TOLERANCE_PER_FLICKER, TOLERANCE_PER_NOISE = 6.0, 7.0
NOISE_SAMPLING = 13
FLICKER_STEP_S, FLICKER_MEMORY_STEPS = 0.45, 32
MAX_FLICKERING_SHARE = 1 / 3
USUAL_AFTER_S = 5.0
MAX_HOLD_FACTOR = 30
BUSY_AFTER_FRAMES, BUSY_STRIDE_FRAMES = 30, 4

_FINE_CELLS = 3 * GRID[0] * GRID[1]
_ALL_CELLS = _FINE_CELLS + _FINE_CELLS // BLOCK_CELLS**2
# Without its offset, colour scales with the light as brightness does.
_GREY = np.resize(np.array([0, 128, 128], np.float32), _ALL_CELLS)
_BRIGHTNESS, _COARSE_BRIGHTNESS = slice(0, None, 3), slice(_FINE_CELLS, None, 3)


def halved(picture: Image.Image, region: Region | None) -> Image.Image:
    """Shrunk as a JPEG's decoder does it, so any size of decode gives much the same cells."""
    left, top, right, bottom = region or (0, 0, 1, 1)
    across, down = (right - left) / DETAIL[0], (bottom - top) / DETAIL[1]
    # The limit is under 2, so that rounding never makes the decoder go further than this does.
    while min(across * picture.width, down * picture.height) > 1.95:
        picture = picture.reduce(2)
    return picture


def cells_of(picture: Image.Image, region: Region | None = None) -> Cells:
    """Averaging over each cell removes most of the sensor's noise."""
    fine = picture.resize(GRID, Image.Resampling.BOX, region and region_box(region, picture.size))
    fine = fine.convert("YCbCr")
    levels = fine.tobytes() + fine.reduce(BLOCK_CELLS).tobytes()
    return np.frombuffer(levels, np.uint8) - _GREY


class Scene(Generic[Answer]):
    """A view as it first appeared. Frames are compared with that, so slow change adds up."""

    def __init__(self, cells: Cells, now_s: float, hold_s: float) -> None:
        self.cells, self.since_s = cells, now_s
        self.is_familiar = False
        """Whether an earlier frame showed it too, if perhaps in another light."""
        self.answer: Answer | None = None
        self.person_said: Verdict | None = None
        """A person's answer, which holds for as long as the scene is known."""
        self._answered_s, self._min_hold_s = now_s, hold_s

    def remember(self, answer: Answer, now_s: float) -> None:
        self.answer, self._answered_s = answer, now_s

    def recall(self, now_s: float) -> Answer | None:
        """An answer holds for as long as the scene had lasted, so checks grow ever rarer."""
        hold_s = max(self._answered_s - self.since_s, self._min_hold_s)
        # The wall clock can step backwards, as when a Pi first learns the time.
        age_s = abs(now_s - self._answered_s)
        return self.answer if age_s < min(hold_s, MAX_HOLD_FACTOR * self._min_hold_s) else None


class Gate(Generic[Answer]):
    """Tells which scene a frame shows: the usual one, the latest one, or a new one.

    The cell that changed most decides, so a small object is not lost in an average. Each cell's
    tolerance follows its own flicker.
    """

    def __init__(self, hold_s: float) -> None:
        self._hold_s = hold_s
        self._usual: Scene[Answer] | None = None
        self._latest: Scene[Answer] | None = None
        self._earlier: tuple[Cells, float] | None = None
        self._steps = self._changed_frames = 0
        self._flicker = np.zeros(_ALL_CELLS, np.float32)
        self._tolerance = self._flicker + MIN_TOLERANCE

    @property
    def is_quiet(self) -> bool:
        """Whether either of the two frames before the one last asked about was unchanged.

        Colours can differ a little with the size of a decode. If one change were enough to switch
        the size, each switch could cause the next.
        """
        return self._changed_frames <= 2

    def lets_through(self) -> bool:
        """Whether to spare this frame the comparison, as most are while every one has changed."""
        is_busy = self._changed_frames >= BUSY_AFTER_FRAMES
        self._changed_frames += 1
        return is_busy and self._changed_frames % BUSY_STRIDE_FRAMES != 0

    @property
    def scenes(self) -> list[Scene[Answer]]:
        return [scene for scene in (self._usual, self._latest) if scene]

    def see(self, cells: Cells, now_s: float) -> Scene[Answer]:
        for scene in self.scenes:
            change = _change(cells, scene.cells)
            if change is not None and (change <= self._tolerance).all():
                scene.is_familiar, self._changed_frames = True, 0
                break
        else:
            scene = self._latest = Scene(cells, now_s, self._hold_s)
            scene.is_familiar = self._usual is not None and self._is_relit(cells, self._usual.cells)
        if scene is self._latest and abs(now_s - scene.since_s) >= USUAL_AFTER_S:
            self._usual, self._latest = scene, None
        self._learn_flicker(cells, now_s)
        return scene

    def _is_relit(self, now: Cells, then: Cells) -> bool:
        """At night a camera sees the same view darker, and in grey."""
        now, then = now[_BRIGHTNESS], then[_BRIGHTNESS]
        change = np.abs(now - then * (now.sum() / (then.sum() + 1)))
        return bool((change <= self._tolerance[_BRIGHTNESS]).all())

    def _learn_flicker(self, cells: Cells, now_s: float) -> None:
        """Steps are of time, not of frames, so that leaves look alike at any frame rate."""
        if self._earlier and self._steps and abs(now_s - self._earlier[1]) < FLICKER_STEP_S:
            return
        change = _change(cells, self._earlier[0]) if self._earlier else None
        self._earlier = cells, now_s
        if change is None:
            return
        is_moving = change[_BRIGHTNESS] > MIN_TOLERANCE
        if np.count_nonzero(is_moving) > MAX_FLICKERING_SHARE * is_moving.size:
            return
        self._steps = min(self._steps + 1, FLICKER_MEMORY_STEPS)
        # Capped, so that a visitor who passes once teaches little.
        self._flicker += (np.minimum(change, self._tolerance) - self._flicker) / self._steps
        # A few steps say little about one cell, but the cells together show the sensor's noise.
        some = np.sort(self._flicker[_BRIGHTNESS][::NOISE_SAMPLING])
        noise = float(some[some.size // 2])
        least = max(TOLERANCE_PER_NOISE * noise, MIN_TOLERANCE)
        self._tolerance = np.maximum(TOLERANCE_PER_FLICKER * self._flicker, least)
        blocks = self._tolerance[_FINE_CELLS:]
        np.minimum(blocks, MAX_BLOCK_TOLERANCE, out=blocks)


def _change(now: Cells, then: Cells) -> Cells | None:
    """Each cell's change, apart from the exposure's. None if the light has changed too much."""
    exposure = float((now[_COARSE_BRIGHTNESS] + 1).sum() / (then[_COARSE_BRIGHTNESS] + 1).sum())
    if not 1 / MAX_EXPOSURE_CHANGE < exposure < MAX_EXPOSURE_CHANGE:
        return None
    change: Cells = np.abs(now - np.minimum(then * exposure, 255))
    return change
