"""The fewest bytes that give the server all it can use of a picture, and nothing else."""

import io
import re
from operator import ge

from PIL import Image

from edge_agent.formats.wire import MAX_BODY_BYTES, Info
from edge_agent.model.fit import RESAMPLING, ImageFit
from edge_agent.model.images import Region, Size, open_picture, pending_turn, read_header
from edge_agent.records import Picture

JPEG_QUALITY = 95
"""Artefacts are large at a model's input size: 90 costs MobileNetV2 several points."""
MAX_LOSSLESS_PIXELS = 64 * 64
"""Up to here PNG is about as small as JPEG, whose artefacts would cover much of the picture."""
MAX_SIDE = 1024
"""The bound where no size is stated. Few classifiers look at even half of this."""

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
# These two say how colours are coded. Their fixed lengths leave no room for anything more.
_COLOUR_SEGMENTS = (b"\xff\xe0\0\x10JFIF", b"\xff\xee\0\x0eAdobe")


def encode_upload(
    picture: Picture,
    region: Region | None,
    info: Info | None,
    squashed: Image.Image | None = None,
    quality: int = JPEG_QUALITY,
) -> tuple[bytes, str]:
    """The body and content type of an offload. Raises SampleError.

    `squashed` is the region as the local model saw it. Where it serves, it saves a second decode.
    """
    fit = ImageFit((MAX_SIDE, MAX_SIDE), "letterbox")
    if info and info.input_size:
        fit = ImageFit(info.input_size, "squash" if info.squash else "crop")

    def needed(size: Size) -> Size:
        width, height = fit.scaled(size)
        return min(width, size[0]), min(height, size[1])

    original = None
    if isinstance(picture, bytes) and region is None and len(picture) <= MAX_BODY_BYTES:
        header = read_header(picture)
        if header.format == "JPEG" and pending_turn(header) is None:
            if needed(header.size) == header.size:
                return _without_metadata(picture), "image/jpeg"
            if max(header.size) <= MAX_SIDE:
                original = _without_metadata(picture), "image/jpeg"
    if squashed and info and _serves(squashed, picture, region, info):
        image = squashed
    else:
        image = open_picture(picture, region, needed)
    encoded = _encode(image.resize(needed(image.size), RESAMPLING), quality)
    return original if original and len(original[0]) <= len(encoded[0]) else encoded


def _without_metadata(jpeg: bytes) -> bytes:
    """The same pixels, without tags, comments, thumbnails, or the clips that phones append."""
    parts, position, in_scan = [jpeg[:2]], 2, False
    while marker := _JPEG_MARKER.search(jpeg, position):
        if in_scan:
            parts.append(jpeg[position : marker.start()])
        if marker[0] == b"\xff\xd9":
            break
        position = marker.end() + int.from_bytes(jpeg[marker.end() : marker.end() + 2])
        segment, in_scan = jpeg[marker.start() : position], marker[0] == b"\xff\xda"
        if marker[0] < b"\xff\xe0" or segment.startswith(_COLOUR_SEGMENTS):
            parts.append(segment)
    return b"".join([*parts, b"\xff\xd9"])


def _serves(squashed: Image.Image, picture: Picture, region: Region | None, info: Info) -> bool:
    """Whether it has all the detail that the server can use, and was not enlarged."""
    if not (info.squash and info.input_size and all(map(ge, squashed.size, info.input_size))):
        return False
    size = (read_header(picture) if isinstance(picture, bytes) else picture).size
    left, top, right, bottom = region or (0, 0, 1, 1)
    return min(size) * min(right - left, bottom - top) >= max(squashed.size)


def _encode(image: Image.Image, quality: int) -> tuple[bytes, str]:
    body = io.BytesIO()
    image.info = {}  # Pillow would write the comments and the colour profile again.
    if image.width * image.height <= MAX_LOSSLESS_PIXELS:
        grey = image.getchannel(0)
        is_grey = grey.convert("RGB").tobytes() == image.tobytes()
        (grey if is_grey else image).save(body, "PNG", compress_level=1)
        return body.getvalue(), "image/png"
    image.save(body, "JPEG", quality=quality, optimize=True)
    return body.getvalue(), "image/jpeg"
