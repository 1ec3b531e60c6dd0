"""Measure what a still scene costs in looks, and how small an object still ends a repeat.

Each photo becomes a 640 x 480 camera with Gaussian sensor noise, 2% exposure flicker and JPEG
compression, at ten frames a second. The model would look at every frame that is not a repeat.
"""

import argparse
import copy
import io
from collections import Counter

import numpy as np
from PIL import Image

from edge_agent.config import Settings
from edge_agent.model.images import decode_picture, open_picture
from edge_agent.pipeline.gate import DETAIL, Cells, Gate, cells_of, halved
from edge_agent.sources import open_source

WIDTH, HEIGHT, FPS = 640, 480, 10
NOISE_LEVELS = (2, 6, 16)
OBJECT_SIZES = (8, 12, 16, 24, 32)
OBJECTS_PER_SIZE = 10


class NoisyCamera:
    def __init__(self, noise: float, random: np.random.Generator) -> None:
        self._random = random
        self._noise = noise * random.standard_normal(2 * WIDTH * HEIGHT * 3, np.float32)

    def shoot(self, view: Image.Image) -> bytes:
        pixels = np.asarray(view) * np.float32(self._random.uniform(0.98, 1.02))
        start = self._random.integers(pixels.size)
        pixels += self._noise[start : start + pixels.size].reshape(pixels.shape)
        file = io.BytesIO()
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=80)
        return file.getvalue()


def see(frame: bytes) -> Cells:
    return cells_of(halved(decode_picture(frame, None, lambda _: DETAIL), None))


def watch(camera: NoisyCamera, view: Image.Image, frames: int) -> tuple[Gate[bool], int]:
    """The gate after so many frames of a still scene, and how many of them needed a look."""
    gate: Gate[bool] = Gate(Settings().repeat_seconds)
    looks = 0
    for index in range(frames):
        scene = gate.see(see(camera.shoot(view)), index / FPS)
        if not scene.recall(index / FPS):
            scene.remember(True, index / FPS)
            looks += 1
    return gate, looks


def with_object(
    view: Image.Image, photo: Image.Image, size: int, random: np.random.Generator
) -> Image.Image:
    """Shrink the middle of another photo to a square and put it anywhere, in contrast or not."""
    thing = photo.resize((size, size), box=(WIDTH / 4, HEIGHT / 4, WIDTH * 0.75, HEIGHT * 0.75))
    view = view.copy()
    view.paste(thing, (int(random.integers(WIDTH - size)), int(random.integers(HEIGHT - size))))
    return view


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", help="a folder of at least two photos")
    parser.add_argument("--scenes", type=int, default=12)
    parser.add_argument("--seconds", type=int, default=20, help="of each scene")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    random = np.random.default_rng(options.seed)
    with open_source(options.photos) as source:
        files = [sample.payload for sample in source if isinstance(sample.payload, bytes)]
    chosen = random.permutation(len(files))[: options.scenes]
    views = [open_picture(files[index]).resize((WIDTH, HEIGHT)) for index in chosen]
    frames = options.seconds * FPS

    print("frames of a still scene that the model looks at, and objects noticed by size")
    print("noise    all  worst", *(f"{size:3} px" for size in OBJECT_SIZES))
    for noise in NOISE_LEVELS:
        camera = NoisyCamera(noise, random)
        shares = []
        noticed: Counter[int] = Counter()
        for index, view in enumerate(views):
            gate, looks = watch(camera, view, frames)
            shares.append(looks / frames)
            for size in OBJECT_SIZES * OBJECTS_PER_SIZE:
                other = views[index - random.integers(1, len(views))]
                after = see(camera.shoot(with_object(view, other, size, random)))
                noticed[size] += copy.deepcopy(gate).see(after, frames / FPS).answer is None
        trials = len(views) * OBJECTS_PER_SIZE
        print(
            f"{noise:5} {np.mean(shares):6.1%} {max(shares):6.1%}",
            *(f"{noticed[size] / trials:6.0%}" for size in OBJECT_SIZES),
            flush=True,
        )


if __name__ == "__main__":
    main()
