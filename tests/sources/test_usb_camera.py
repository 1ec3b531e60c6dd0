import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import support

# The first frame is taken only after the unplugging has been logged, so after the device closed.
VIEWER = """
import logging, threading
from edge_agent.model.images import open_picture
from edge_agent.sources import live, open_source

unplugged, plugged = threading.Event(), threading.Event()

class HoldUp(logging.Handler):
    def emit(self, record):
        if not unplugged.is_set():
            print(record.getMessage())
            unplugged.set()
            plugged.wait()

logging.getLogger("edge_agent").addHandler(HoldUp())
live.FIRST_RETRY_S = 0.01
with open_source("/dev/v4l/by-id/stand-in") as source:
    unplugged.wait()
    for sample in source:
        print(max(open_picture(sample.payload).getpixel((0, 0))))
        if plugged.is_set():
            break
        plugged.set()
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler is installed")
def test_a_raw_frame_outlives_the_unplugging_and_the_camera_is_reopened(tmp_path):
    code, driver = Path(support.__file__).with_name("usb_camera.c"), tmp_path / "camera.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", driver, code], check=True)
    # glibc then scribbles on freed memory, so that any use of it shows.
    environment = os.environ | {"LD_PRELOAD": str(driver), "MALLOC_PERTURB_": "165"}
    viewer = subprocess.run(
        [sys.executable, "-c", VIEWER], env=environment, capture_output=True, text=True, timeout=60
    )
    assert viewer.returncode == 0, viewer.stderr
    complaint, before, after = viewer.stdout.splitlines()
    assert "No such device" in complaint
    assert int(before) < 5 and int(after) > 250
