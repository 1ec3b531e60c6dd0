import io
import struct
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from edge_agent.errors import SampleError
from edge_agent.formats.wire import Info
from edge_agent.model.fit import ImageFit
from edge_agent.model.images import _formats, open_picture
from edge_agent.model.upload import encode_upload

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 80, 3), np.uint8))
PHOTO = NOISE.resize((640, 320))


def saved(image, kind, orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[274] = orientation
    image.save(file, kind, exif=exif, **options)
    return file.getvalue()


def claiming(jpeg, width, height):
    start = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:start] + struct.pack(">HH", height, width) + jpeg[start + 4 :]


def opened(content):
    return Image.open(io.BytesIO(content))


def distance(first, second):
    return np.abs(np.asarray(first, int) - np.asarray(second, int)).mean()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_both_models_see_the_region_upright(kind, orientation):
    content = (
        saved(PHOTO, kind, orientation, quality=95)
        if kind == "JPEG"
        else saved(PHOTO, kind, orientation, method=0, compress_level=1)
    )
    upright = ImageOps.exif_transpose(opened(content))
    half = upright.crop((0, 0, upright.width // 2, upright.height)).resize((32, 32))
    assert distance(ImageFit((32, 32), region=(0, 0, 0.5, 1)).apply(content), half) < 5
    assert distance(opened(encode_upload(content, None, None)[0]), upright) < 5


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_16_bits_are_scaled(kind):
    content = saved(Image.fromarray(np.full((2, 2), 100 * 257, np.uint16)), kind)
    assert open_picture(content).getpixel((0, 0)) == (100, 100, 100)
    assert opened(encode_upload(content, None, None)[0]).getpixel((0, 0)) == 100


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK"])
def test_red_stays_red(mode):
    content = saved(Image.new("RGB", (4, 4), "red").convert(mode), "TIFF")
    assert open_picture(content).getpixel((0, 0)) == (255, 0, 0)


def test_resize_modes():
    pixels = np.asarray(NOISE)
    assert distance(ImageFit((40, 40), "squash").apply(NOISE), NOISE.resize((40, 40))) == 0
    assert distance(ImageFit((40, 40), "crop").apply(NOISE), pixels[:, 20:60]) == 0
    padded = np.pad(pixels, ((20, 20), (0, 0), (0, 0)))
    assert distance(ImageFit((80, 80), "letterbox").apply(NOISE), padded) == 0
    assert ImageFit((8, 8), "letterbox").apply(Image.new("L", (900, 1))).size == (8, 8)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "empty"),
        (b"not a picture", "not an image"),
        *[(saved(NOISE, kind)[:-400], "damaged") for kind in ("JPEG", "PNG", "BMP", "GIF", "WEBP")],
        (saved(PHOTO, "JPEG")[:5000].ljust(900_000, b"\0"), "truncated"),
        (claiming(saved(NOISE, "JPEG"), 20_000, 20_000), "limit of 210 megapixels"),
        (b"P5 9000 9000 255 ", "limit of 70 megapixels"),
        (b"P5 50000 50000 255 ", "limit of 70 megapixels"),
        (saved(NOISE.convert("F"), "TIFF"), "no known range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images_fail_with_the_reason(content, reason):
    with pytest.raises(SampleError, match=reason):
        ImageFit((32, 32)).apply(content)


@pytest.mark.parametrize("region", [None, (0, 0, 0.5, 1), (0, 0, 0.1, 0.1)])
@pytest.mark.parametrize("server", [((96, 96), True), ((96, 96), False), ((200, 200), True)])
def test_reusing_the_local_input_never_changes_an_upload(region, server):
    content, info = saved(PHOTO, "PNG"), Info(input_size=server[0], squash=server[1])
    squashed = ImageFit((96, 96), region=region).apply(content)
    assert encode_upload(content, region, info, squashed) == encode_upload(content, region, info)


def test_half_a_heic_is_an_error(shared_data):
    pytest.importorskip("pi_heif")
    whole = (shared_data / "images/formats/IMG_5195.HEIC").read_bytes()
    with pytest.raises(SampleError, match="truncated"):
        open_picture(whole[: len(whole) // 2])


def test_heic_names_its_extra(monkeypatch):
    _formats.cache_clear()
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    with pytest.raises(SampleError, match="'heic' extra"):
        open_picture(b"\0\0\0\x18ftypheic" + bytes(20))


@pytest.mark.parametrize(
    ("region", "info", "size"),
    [
        (None, Info(input_size=(96, 96), squash=True), (96, 96)),
        (None, Info(input_size=(96, 96)), (192, 96)),
        (None, Info(input_size=(400, 400), squash=True), (400, 320)),
        ((0, 0, 0.5, 0.5), None, (320, 160)),
    ],
)
def test_uploads_are_sized_for_the_server(region, info, size):
    assert opened(encode_upload(saved(PHOTO, "PNG"), region, info)[0]).size == size


@pytest.mark.parametrize(
    "info", [None, Info(), Info(input_size=(999, 999)), Info(input_size=(300, 300))]
)
def test_the_original_goes_when_nothing_is_gained(info):
    content = saved(PHOTO, "JPEG", quality=5)
    PHOTO.save(untagged := io.BytesIO(), "JPEG", quality=5)
    assert encode_upload(content, None, info) == (untagged.getvalue(), "image/jpeg")


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_small_pictures_go_losslessly(mode):
    picture = NOISE.resize((28, 28)).convert(mode)
    assert distance(opened(encode_upload(picture, None, None)[0]), picture) == 0


@pytest.mark.parametrize("info", [None, Info(input_size=(96, 96)), Info(input_size=(999, 999))])
@pytest.mark.parametrize("kind", ["JPEG", "progressive", "PNG", "WEBP", "TIFF", "GIF"])
def test_no_metadata_leaves_with_a_picture(kind, info):
    exif, text, file = Image.Exif(), PngImagePlugin.PngInfo(), io.BytesIO()
    exif[270], exif[34853] = "SECRET", {1: "N", 2: (52.0, 31.0, 0.0), 18: "SECRET"}
    text.add_text("Place", "SECRET")
    tags = {"exif": exif.tobytes(), "comment": b"SECRET", "xmp": b"SECRET", "pnginfo": text}
    progressive = kind == "progressive"
    PHOTO.save(file, "JPEG" if progressive else kind, progressive=progressive, **tags)
    assert b"SECRET" in file.getvalue()
    body, _ = encode_upload(file.getvalue() + b"a SECRET clip\xff\xd9", None, info)
    assert b"SECRET" not in body and not opened(body).getexif()
    assert (
        distance(
            opened(body).resize((20, 10)), opened(file.getvalue()).convert("RGB").resize((20, 10))
        )
        < 3
    )


def test_real_photos_leave_small_and_bare(shared_data):
    for path in (shared_data / "images/camera").iterdir():
        sent = opened(encode_upload(path.read_bytes(), None, None)[0])
        assert max(sent.size) == 1024 and [name for name, _ in sent.applist] == ["APP0"]


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P", "RGB", "I;16"])
def test_transparent_pixels_are_seen_as_white(mode):
    hidden = {"transparency": (0, 0, 0) if mode == "RGB" else 0} if "A" not in mode else {}
    content = saved(Image.new(mode, (4, 4)), "PNG", **hidden)
    assert open_picture(content).getpixel((0, 0)) == (255, 255, 255)
    assert opened(encode_upload(content, None, None)[0]).getpixel((0, 0)) == 255


def test_half_transparent_pixels_are_blended():
    assert open_picture(Image.new("RGBA", (1, 1), (255, 0, 0, 128))).getpixel((0, 0)) == (
        255,
        127,
        127,
    )
