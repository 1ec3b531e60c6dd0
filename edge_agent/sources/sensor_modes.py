"""Which of a Pi camera's sensor modes sees the whole scene.

Left alone, rpicam-vid takes the mode nearest in size to its output (`selectMode` in rpicam-apps'
core/rpicam_app.cpp), and the small modes are crops. It then crops again to the output's shape.
"""

import re
from collections.abc import Mapping

DEFAULT_WIDTH = 640

# As in `'SRGGB10_CSI2P' : 640x480 [206.65 fps - (1000, 752)/1280x960 crop]`.
_FORMAT = re.compile(r"'[A-Z]+(\d+)\w*' : ([^']*)")
_MODE = re.compile(r"(\d+)x(\d+) \[(\d*)[^]/]*(?:/(\d+)x(\d+))?")


def whole_view(listing: str, given: Mapping[str, str]) -> dict[str, str]:
    """Options for rpicam-vid, from what --list-cameras prints and the options that it is given."""
    camera = re.search(rf"^{int(given.get('--camera', 0))} : .*((?:\n .*)*)", listing, re.M)
    width, height = (int(given.get(side, 0)) for side in ("--width", "--height"))
    modes = []
    for bits, sizes in _FORMAT.findall(camera[1] if camera else ""):
        for numbers in _MODE.findall(sizes):
            across, down, fps, crop_across, crop_down = (int(number or 0) for number in numbers)
            view = crop_across * crop_down or across * down
            shortfall = max(width - across, height - down, 0)
            lag = max(float(given.get("--framerate", 0)) - fps, 0)
            # The widest view, then enough speed and detail, then the smallest, then the deepest.
            modes.append(((-view, lag, shortfall, across, -int(bits)), across, down, bits))
    if not modes:
        return {}
    _, across, down, bits = min(modes)
    width = width or 2 * round(height * across / down / 2) or min(DEFAULT_WIDTH, across)
    height = height or 2 * round(width * down / across / 2)
    return {"--mode": f"{across}:{down}:{bits}", "--width": str(width), "--height": str(height)}
