"""Measure what a still scene costs in offloads, and how small an object still ends a repeat.

Each photo becomes a 640 x 480 camera with Gaussian sensor noise, 2% exposure flicker and JPEG
compression, at ten frames a second. Every frame that is not a repeat counts as an offload.
"""

import argparse
import io
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from edge_agent.config import ModelSettings
from edge_agent.model.classifier import Classifier, load_classifier
from edge_agent.model.images import open_picture
from edge_agent.pipeline.gate import RepeatGate, Scene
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


def see(model: Classifier, frame: bytes) -> Scene:
    prepared = model.prepare(frame)
    return Scene(prepared, model.classify_prepared(prepared))


def count_offloads(model: Classifier, camera: NoisyCamera, view: Image.Image, frames: int) -> int:
    gate: RepeatGate[bool] = RepeatGate()
    offloads = 0
    for index in range(frames):
        scene = see(model, camera.shoot(view))
        if not gate.recall(scene, index / FPS):
            gate.remember(scene, True, index / FPS)
            offloads += 1
    return offloads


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
    parser.add_argument("--model", default="mobilenet-v2")
    parser.add_argument("--scenes", type=int, default=12)
    parser.add_argument("--seconds", type=int, default=20, help="of each scene")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()

    model = load_classifier(ModelSettings(model=options.model))
    random = np.random.default_rng(options.seed)
    with open_source(options.photos) as source:
        files = [sample.payload for sample in source if isinstance(sample.payload, bytes)]
    chosen = random.permutation(len(files))[: options.scenes]
    views = [open_picture(files[index]).resize((WIDTH, HEIGHT)) for index in chosen]
    frames = options.seconds * FPS

    print(f"{Path(options.model).name}: offloads of a still scene, and objects noticed by size")
    print("noise    all  worst", *(f"{size:3} px" for size in OBJECT_SIZES))
    for noise in NOISE_LEVELS:
        camera = NoisyCamera(noise, random)
        shares = [count_offloads(model, camera, view, frames) / frames for view in views]
        noticed: Counter[int] = Counter()
        for index, view in enumerate(views):
            before = see(model, camera.shoot(view))
            for size in OBJECT_SIZES * OBJECTS_PER_SIZE:
                other = views[index - random.integers(1, len(views))]
                after = see(model, camera.shoot(with_object(view, other, size, random)))
                noticed[size] += not after.is_like(before)
        trials = len(views) * OBJECTS_PER_SIZE
        print(
            f"{noise:5} {np.mean(shares):6.1%} {max(shares):6.1%}",
            *(f"{noticed[size] / trials:6.0%}" for size in OBJECT_SIZES),
            flush=True,
        )


if __name__ == "__main__":
    main()
