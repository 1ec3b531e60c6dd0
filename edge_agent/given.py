"""Turns what a caller of the library hands over into a sample."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_agent.errors import ConfigError, SampleError
from edge_agent.link.wire import MAX_BODY_BYTES
from edge_agent.records import Picture, Row, Sample, finite_number
from edge_agent.tables import column_places
from edge_agent.text import read_bytes

Given: TypeAlias = (
    Image.Image | NDArray[Any] | bytes | str | PathLike[str] | Mapping[str, Any] | Sequence[float]
)


def to_sample(given: Given, sample_id: str, features: Sequence[str] | None) -> Sample:
    sample_id = _encodable(sample_id)
    try:
        return Sample(sample_id, _picture(given) if features is None else _row(given, features))
    except (SampleError, ConfigError) as error:
        return Sample(sample_id, error=_encodable(str(error)))


def _encodable(text: str) -> str:
    """A file name that is not UTF-8 holds surrogates, which JSON cannot carry."""
    return text.encode(errors="backslashreplace").decode()


def _picture(given: object) -> Picture:
    """Always a copy: a capture loop reuses its buffer while the offload is still under way."""
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if isinstance(given, str | PathLike):
        return read_bytes(Path(given), "image", MAX_BODY_BYTES)
    if isinstance(given, Image.Image):
        try:
            return given.copy()
        except (OSError, ValueError) as error:
            raise SampleError(f"cannot read the image: {error}") from error
    if not isinstance(given, np.ndarray):
        raise TypeError(f"the model takes an image, an array, bytes or a path, not {type(given)}")
    channels = given.shape[2:]
    if (
        given.dtype != np.uint8
        or given.ndim < 2
        or channels not in ((), (1,), (3,))
        or not given.size
    ):
        raise SampleError(
            f"an array must be uint8, height x width, grey or RGB, not {given.dtype} {given.shape}"
        )
    return Image.fromarray(np.array(given[:, :, 0] if channels == (1,) else given))


def _row(given: Any, features: Sequence[str]) -> Row:
    if isinstance(given, str | bytes | PathLike | Image.Image):
        raise TypeError(f"the model takes a mapping or a sequence of numbers, not {type(given)}")
    # A pandas row has keys, though it is no Mapping.
    columns = [str(key) for key in given.keys()] if hasattr(given, "keys") else features  # noqa: SIM118
    cells = [cell for _, cell in given.items()] if hasattr(given, "keys") else list(given)
    if len(cells) != len(columns):
        raise SampleError(f"the model takes {len(features)} numbers, not {len(cells)}")
    places = (
        range(len(cells)) if columns is features else column_places(tuple(columns), tuple(features))
    )
    return Row([finite_number(columns[place], cells[place]) for place in places], columns, cells)
