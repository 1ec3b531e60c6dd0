"""The pictures and rows that the benchmarks run on."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from edge_agent.model.bundled import MODELS
from edge_agent.model.images import open_picture

ROW_MODEL = "breast-cancer-logistic"
CAMERA_QUALITY = 85


def made_up_photos(count: int) -> list[Image.Image]:
    """Clothes over texture at every scale, which a JPEG codec finds as hard as a photograph."""
    rng, photos = np.random.default_rng(0), []
    for clothes in np.load(MODELS / "fashion-samples" / "samples.npz")["images"][:count]:
        photo = Image.fromarray(clothes).convert("RGB")
        for width, weight in ((30, 0.3), (120, 0.2), (480, 0.12), (1920, 0.06)):
            noise = Image.fromarray(
                rng.integers(256, size=(width * 9 // 16, width, 3), dtype=np.uint8)
            )
            photo = Image.blend(photo.resize(noise.size), noise, weight)
        photos.append(photo)
    return photos


def decoded(files: Sequence[Path]) -> list[Image.Image]:
    return [open_picture(file.read_bytes(), None, lambda _: (1920, 1080)) for file in files]


def as_frames(photos: Sequence[Image.Image], size: tuple[int, int]) -> list[bytes]:
    frames = []
    for photo in photos:
        ImageOps.fit(photo, size).save(encoded := io.BytesIO(), "JPEG", quality=CAMERA_QUALITY)
        frames.append(encoded.getvalue())
    return frames


def write_folder(folder: Path, frames: Sequence[bytes], count: int) -> list[Path]:
    """Repeats are hard links, to spare the SD card."""
    folder.mkdir(parents=True)
    files = [folder / f"{index:06}.jpg" for index in range(count)]
    # A file system allows a file only so many names.
    for index, file in enumerate(files):
        if index % (1000 * len(frames)) < len(frames):
            file.write_bytes(frames[index % len(frames)])
        else:
            file.hardlink_to(files[index - len(frames)])
    return files


def write_table(path: Path, count: int) -> Path:
    header, *rows = (MODELS / ROW_MODEL / "rows.csv").read_text().splitlines(keepends=True)
    with path.open("w") as file:
        file.writelines([header, *itertools.islice(itertools.cycle(rows), count)])
    return path


def read_rows(table: Path) -> list[list[float]]:
    """The model's inputs, which follow an id and a label."""
    return np.loadtxt(table, delimiter=",", skiprows=1, usecols=range(2, 32)).tolist()
