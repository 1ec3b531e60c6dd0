"""Turns what a caller of the library hands over into a sample."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.columns import column_places
from edge_agent.formats.escaping import name_as_id
from edge_agent.formats.tables import finite_number
from edge_agent.formats.text import read_bytes
from edge_agent.formats.wire import MAX_BODY_BYTES
from edge_agent.records import Picture, Row, Sample

SampleInput: TypeAlias = (
    Image.Image | NDArray[Any] | bytes | str | PathLike[str] | Mapping[str, Any] | Sequence[float]
)


def to_sample(content: SampleInput, sample_id: str, features: Sequence[str] | None) -> Sample:
    sample_id = name_as_id(sample_id)
    try:
        return Sample(sample_id, _picture(content) if features is None else _row(content, features))
    except (SampleError, ConfigError) as error:
        return Sample(sample_id, error=name_as_id(str(error)))


def _picture(content: object) -> Picture:
    """Make a copy, since a capture loop reuses its buffer while the offload is under way."""
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if isinstance(content, str | PathLike):
        return read_bytes(Path(content), "image", MAX_BODY_BYTES)
    if isinstance(content, Image.Image):
        try:
            return content.copy()
        except (OSError, ValueError) as error:
            raise SampleError(f"cannot read the image: {error}") from error
    if not isinstance(content, np.ndarray):
        raise TypeError(f"the model takes an image, an array, bytes or a path, not {type(content)}")
    channels = content.shape[2:]
    is_picture = content.ndim >= 2 and channels in ((), (1,), (3,)) and content.size
    if content.dtype != np.uint8 or not is_picture:
        kind = f"{content.dtype} {content.shape}"
        raise SampleError(f"an array must be uint8, height x width, grey or RGB, not {kind}")
    # Pillow copies colour pixels itself, but shares grey ones.
    return Image.fromarray(
        content if channels == (3,) else content.reshape(content.shape[:2]).copy()
    )


def _row(content: Any, features: Sequence[str]) -> Row:
    if isinstance(content, str | bytes | PathLike | Image.Image):
        raise TypeError(f"the model takes a mapping or a sequence of numbers, not {type(content)}")
    # A pandas row has keys, though it is no Mapping.
    has_keys = hasattr(content, "keys")
    columns = [str(key) for key, _ in content.items()] if has_keys else features
    cells = [cell for _, cell in content.items()] if has_keys else list(content)
    if len(cells) != len(columns):
        raise SampleError(f"the model takes {len(features)} numbers, not {len(cells)}")
    places = column_places(tuple(columns), tuple(features)) if has_keys else range(len(cells))
    return Row([finite_number(columns[place], cells[place]) for place in places], columns, cells)
