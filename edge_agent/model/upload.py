"""The fewest bytes that give the server all it can use of a picture."""

import io
from operator import ge

from PIL import Image

from edge_agent.formats.wire import MAX_BODY_BYTES, Info
from edge_agent.model.fit import RESAMPLING, ImageFit
from edge_agent.model.images import Region, Size, is_deep, open_picture, pending_turn, read_header
from edge_agent.records import Picture

JPEG_QUALITY = 95
"""Artefacts are large at a model's input size: 90 costs MobileNetV2 several points."""
MAX_LOSSLESS_PIXELS = 64 * 64
"""Up to here PNG is about as small as JPEG, whose artefacts would cover much of the picture."""

_WIDELY_READ = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")


def encode_upload(
    picture: Picture, region: Region | None, info: Info | None, squashed: Image.Image | None = None
) -> tuple[bytes, str]:
    """The body and content type of an offload. Raises SampleError.

    `squashed` is the region as the local model saw it. Where it serves, it saves a second decode.
    """
    fit = None
    if info and info.input_size:
        fit = ImageFit(info.input_size, "squash" if info.squash else "crop")

    def needed(size: Size) -> Size:
        width, height = fit.scaled(size) if fit else size
        return min(width, size[0]), min(height, size[1])

    original = None
    if not isinstance(picture, Image.Image) and region is None and len(picture) <= MAX_BODY_BYTES:
        header = read_header(picture)
        if header.format in _WIDELY_READ and not is_deep(header) and pending_turn(header) is None:
            original = picture, Image.MIME[header.format]
            if needed(header.size) == header.size:
                return original
    if squashed and info and _serves(squashed, picture, region, info):
        image = squashed
    else:
        image = open_picture(picture, region, needed)
    encoded = _encode(image.resize(needed(image.size), RESAMPLING))
    return original if original and len(original[0]) <= len(encoded[0]) else encoded


def _serves(squashed: Image.Image, picture: Picture, region: Region | None, info: Info) -> bool:
    """Whether it has all the detail that the server can use, and was not enlarged."""
    if not (info.squash and info.input_size and all(map(ge, squashed.size, info.input_size))):
        return False
    size = (picture if isinstance(picture, Image.Image) else read_header(picture)).size
    left, top, right, bottom = region or (0, 0, 1, 1)
    return min(size) * min(right - left, bottom - top) >= max(squashed.size)


def _encode(image: Image.Image) -> tuple[bytes, str]:
    body = io.BytesIO()
    image.info = {}  # Colour profiles and comments can outweigh the pixels.
    if image.width * image.height <= MAX_LOSSLESS_PIXELS:
        grey = image.getchannel(0)
        is_grey = grey.convert("RGB").tobytes() == image.tobytes()
        (grey if is_grey else image).save(body, "PNG", compress_level=1)
        return body.getvalue(), "image/png"
    image.save(body, "JPEG", quality=JPEG_QUALITY, optimize=True)
    return body.getvalue(), "image/jpeg"
