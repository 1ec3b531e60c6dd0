"""The one image decoder: any picture becomes upright 8-bit RGB."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from typing import TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from edge_agent.errors import ConfigError, SampleError, import_extra
from edge_agent.records import Picture, RawFrame, Row, payload_bytes

Size: TypeAlias = tuple[int, int]
Region: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright picture."""

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".heic", ".heif", ".avif", ".ppm", ".pgm", ".pbm", ".pnm"}
)
MAX_JPEG_PIXELS = 210_000_000
"""A baseline JPEG is decoded at a fraction of its size, and phones reach 200 megapixels."""
MAX_PIXELS = 70_000_000
"""Any other picture is held in memory whole, and Pi cameras reach 64 megapixels."""
MAX_EXIF_OFFSET_BYTES = 16_384

_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = {_TURNS[orientation] for orientation in (5, 6, 7, 8)}

# Pillow warns of odd EXIF data and of sizes that are refused here. Neither needs the user.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow refuses twice its limit, and its newer releases do so while they read a JPEG's header.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_JPEG_PIXELS // 2)


class Cropped(bytes):
    """An image file that holds only the region already."""


def open_picture(
    picture: Picture,
    region: Region | None = None,
    needed: Callable[[Size], Size] | None = None,
) -> Image.Image:
    """Decode a picture, as `decode_picture` does, and cut out its region."""
    region = None if isinstance(picture, Cropped) else region
    image = decode_picture(picture, region, needed)
    return image.crop(region_box(region, image.size)) if region else image


def decode_picture(
    picture: Picture, region: Region | None, needed: Callable[[Size], Size] | None
) -> Image.Image:
    """The whole picture, with enough detail in its region. Raises SampleError.

    `needed` takes the region's full size to the least size that the caller has a use for. A JPEG
    is then decoded at a half, a quarter or an eighth of its size, if that leaves enough, and a
    video's frame at just that size.
    """
    if isinstance(picture, RawFrame):
        (width, height), (across, down) = picture.size, _shares(picture.size, region, needed)
        return picture.render((round(width * min(across, 1)), round(height * min(down, 1))))
    with _as_sample_error():
        if isinstance(picture, Image.Image):
            image = picture
        else:
            image = read_header(picture)
            if isinstance(image, JpegImageFile):
                _reduce(image, region, needed)
                # One call into the decoder, without the GIL, instead of one per 64 kB.
                image.decodermaxblock = len(picture)
        image.load()
        turn = pending_turn(image)
        image = _to_rgb(image)
    if not image.width or not image.height:
        raise SampleError("the image has no pixels")
    return image if turn is None else image.transpose(turn)


def read_header(content: bytes) -> Image.Image:
    """An image whose format and size are known, and whose pixels are not yet decoded."""
    if not content:
        raise SampleError("the image is empty")
    is_jpeg = content.startswith(b"\xff\xd8\xff")
    with _as_sample_error(MAX_JPEG_PIXELS if is_jpeg else MAX_PIXELS):
        if is_jpeg:
            # Image.open would look for further frames.
            file = io.BytesIO(content)
            image: Image.Image = JpegImageFile(file)
            # After a power cut a file can end in zeros, which the decoder would take for pixels.
            if content.rfind(b"\xff\xd9", file.tell()) < 0:
                raise SampleError("the image is truncated or damaged: it has no end marker")
            limit = MAX_PIXELS if image.info.get("progressive") else MAX_JPEG_PIXELS
        else:
            is_heif = content[4:8] == b"ftyp" and content[8:12] in _HEIF_BRANDS
            image = Image.open(io.BytesIO(content), formats=_formats(is_heif))
            # The decoder would fill in the missing tiles without a word.
            if is_heif and not boxes_are_whole(content):
                raise SampleError("the image is truncated")
            limit = MAX_PIXELS
    _check_size(image, limit)
    return image


def decoding_bytes(payload: "Picture | Row | None") -> int:
    """About how much memory it takes to hold a picture and to shrink it, or 0 for anything else."""
    if isinstance(payload, Image.Image | RawFrame):
        return payload_bytes(payload)
    if isinstance(payload, bytes):
        with suppress(SampleError):
            header = read_header(payload)
            is_read_small = header.format == "JPEG" and not header.info.get("progressive")
            return len(payload) + (0 if is_read_small else decoding_bytes(header))
    return 0


def pending_turn(image: Image.Image) -> Image.Transpose | None:
    """What would make the image upright."""
    try:
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation))
    except Exception:  # Damaged EXIF data fails in many ways, and viewers ignore it too.
        return None


def taken_at_s(content: bytes) -> float | None:
    """When the camera says that it took a photo, read as this machine's local time."""
    if b"Exif" not in content[:MAX_EXIF_OFFSET_BYTES]:
        return None
    with suppress(Exception):  # Damaged EXIF data fails in many ways.
        tags = read_header(content).getexif()
        original = tags.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
        text = original or tags[ExifTags.Base.DateTime]
        return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").timestamp()
    return None


def region_box(region: Region, size: Size) -> tuple[int, int, int, int]:
    """The region in pixels: at least one."""
    (left, top, right, bottom), (width, height) = region, size
    x, y = min(round(left * width), width - 1), min(round(top * height), height - 1)
    return x, y, max(round(right * width), x + 1), max(round(bottom * height), y + 1)


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a channel, which Pillow's `convert` would clip."""
    return image.mode[0] in "IF"


def boxes_are_whole(content: bytes) -> bool:
    """HEIC and AVIF files are chains of boxes, each of which starts with its size and kind."""
    start, missing = 0, {b"meta", b"mdat"}
    while missing and start + 8 <= len(content):
        size = int.from_bytes(content[start : start + 4]) or len(content) - start
        if size == 1:
            size = int.from_bytes(content[start + 8 : start + 16])
        missing.discard(content[start + 4 : start + 8])
        start += max(size, 8)
    return not missing and start <= len(content)


@contextmanager
def _as_sample_error(max_pixels: int = MAX_PIXELS) -> Iterator[None]:
    try:
        yield
    except SampleError:
        raise
    except ConfigError as error:
        raise SampleError(str(error)) from error
    except Image.DecompressionBombError as error:
        raise SampleError(_over_limit(max_pixels)) from error
    except UnidentifiedImageError as error:
        raise SampleError("not an image in a supported format, or damaged") from error
    except Exception as error:  # Each decoder has its own ways to fail.
        raise SampleError(f"the image is truncated or damaged: {error}") from error


@cache
def _formats(with_heif: bool) -> tuple[str, ...]:
    if with_heif:
        import_extra("pi_heif", "heic", "a HEIC image").register_heif_opener()
        return ("HEIF", *_formats(False))
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def _over_limit(limit: int) -> str:
    return f"the image is over the limit of {limit // 1_000_000} megapixels"


def _check_size(image: Image.Image, limit: int) -> None:
    if image.width * image.height > limit:
        raise SampleError(f"{_over_limit(limit)}: it is {image.width} x {image.height}")


def _shares(
    size: Size, region: Region | None, needed: Callable[[Size], Size] | None
) -> tuple[float, float]:
    """The shares of an upright picture's width and height that give its region enough pixels."""
    left, top, right, bottom = region_box(region or (0, 0, 1, 1), size)
    width, height = right - left, bottom - top
    least_width, least_height = needed((width, height)) if needed else (width, height)
    return least_width / width, least_height / height


def _reduce(
    image: JpegImageFile, region: Region | None, needed: Callable[[Size], Size] | None
) -> None:
    is_turned = pending_turn(image) in _QUARTER_TURNS
    share = max(_shares((image.height, image.width) if is_turned else image.size, region, needed))
    if image.width * image.height > MAX_PIXELS:
        share = min(share, 0.5)
    if share <= 0.5:
        width, height = (max(1, round(side * share)) for side in image.size)
        image.draft(None, (width, height))


def _to_rgb(image: Image.Image) -> Image.Image:
    """What is transparent becomes white, as on a page: its hidden pixels may hold anything."""
    if is_deep(image):
        # Pillow widens 16-bit PGM to 32 bits.
        if not (image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")):
            raise SampleError("its 32-bit pixels have no known range: save it with 8 or 16 bits")
        pixels = np.asarray(image)
        levels = (pixels >> 8).astype(np.uint8)
        if "transparency" in image.info:
            levels[pixels == image.info["transparency"]] = 255
        image = Image.fromarray(levels)
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
