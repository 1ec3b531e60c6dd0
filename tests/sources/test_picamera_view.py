"""How much of the scene rpicam-vid would see, by the rules in rpicam-apps' core/rpicam_app.cpp."""

from itertools import pairwise
from typing import NamedTuple

import pytest

from support.sampling import Follower, picture


class Mode(NamedTuple):
    bits: int
    width: int
    height: int
    fps: float
    crop_width: int
    crop_height: int


SENSORS = {
    "ov5647": [
        Mode(10, 640, 480, 58.92, 2560, 1920),
        Mode(10, 1296, 972, 43.25, 2592, 1944),
        Mode(10, 1920, 1080, 30.62, 1928, 1080),
        Mode(10, 2592, 1944, 15.63, 2592, 1944),
    ],
    "imx219": [
        Mode(bits, *rest)
        for bits in (10, 8)
        for rest in [
            (640, 480, 206.65, 1280, 960),
            (1640, 1232, 41.85, 3280, 2464),
            (1920, 1080, 47.57, 1920, 1080),
            (3280, 2464, 21.19, 3280, 2464),
        ]
    ],
    "imx708": [
        Mode(10, 1536, 864, 120.13, 3072, 1728),
        Mode(10, 2304, 1296, 56.03, 4608, 2592),
        Mode(10, 4608, 2592, 14.35, 4608, 2592),
    ],
    "imx477": [
        Mode(10, 1332, 990, 120.05, 2664, 1980),
        Mode(12, 2028, 1080, 50.03, 4056, 2160),
        Mode(12, 2028, 1520, 40.01, 4056, 3040),
        Mode(12, 4056, 3040, 10.0, 4056, 3040),
    ],
}


def listing(*sensors):
    lines = ["Available cameras", "-" * 17]
    for index, sensor in enumerate(sensors):
        modes = SENSORS[sensor]
        lines.append(f"{index} : {sensor} [{modes[-1].width}x{modes[-1].height}] (/base/soc/i2c@1)")
        for number, mode in enumerate(modes):
            starts_format = not number or mode.bits != modes[number - 1].bits
            heading = f"'SRGGB{mode.bits}_CSI2P' : " if starts_format else " " * 18
            left = (modes[-1].width - mode.crop_width) // 2
            top = (modes[-1].height - mode.crop_height) // 2
            lines.append(
                f"    {'      ' if number else 'Modes:'} {heading}{mode.width}x{mode.height} "
                f"[{mode.fps:.2f} fps - ({left}, {top})/{mode.crop_width}x{mode.crop_height} crop]"
            )
        lines.append("")
    return "\n".join(lines)


def share_seen(sensor, options):
    width, height = int(options.get("--width", 640)), int(options.get("--height", 480))
    across, down, bits = map(int, options.get("--mode", f"{width}:{height}:12").split(":"))

    def distance(wanted, actual):
        return 2 * (wanted - actual) if wanted > actual else (actual - wanted) / 4

    def score(mode):
        shape = 1500 * distance(across / down, mode.width / mode.height)
        too_slow = 2000 * max(float(options.get("--framerate", 0)) - mode.fps, 0)
        size = distance(across, mode.width) + distance(down, mode.height)
        return size + shape + too_slow + 500 * abs(bits - mode.bits)

    mode, whole = min(SENSORS[sensor], key=score), SENSORS[sensor][-1]
    scale = min(mode.crop_width / width, mode.crop_height / height)
    return scale**2 * width * height / (whole.width * whole.height)


@pytest.fixture
def options_for(rpicam):
    def options_for(name, *sensors, fps=None):
        rpicam.listing.write_text(listing(*sensors))
        rpicam.show([picture()])
        with Follower(name, fps=fps) as follower:
            follower.take()
        return dict(pairwise(rpicam.calls[-1][1]))

    return options_for


def test_left_alone_rpicam_vid_crops():
    assert share_seen("imx219", {}) == pytest.approx(0.15, abs=0.01)
    assert share_seen("imx708", {}) == pytest.approx(1 / 3)


@pytest.mark.parametrize("sensor", SENSORS)
@pytest.mark.parametrize("fps", [None, 25])
def test_the_default_is_the_whole_view_in_a_small_picture(options_for, sensor, fps):
    options = options_for("picamera", sensor, fps=fps)
    assert share_seen(sensor, options) > 0.995 and options["--width"] == "640"


@pytest.mark.parametrize(
    ("given", "mode", "height"),
    [
        ("--camera 1", "2304:1296:10", "360"),
        ("--width 1280", "1640:1232:10", "962"),
        ("--width 1280 --height 720", "1640:1232:10", "720"),
        ("--width=2000", "3280:2464:10", "1502"),
        ("--width 2000 --framerate 25", "1640:1232:10", "1502"),
        ("--mode 640:480:8", "640:480:8", None),
        ("-c camera.txt", None, None),
    ],
)
def test_the_users_camera_size_and_mode_count(options_for, given, mode, height):
    options = options_for(f"picamera {given}", "imx219", "imx708")
    assert (options.get("--mode"), options.get("--height")) == (mode, height)
