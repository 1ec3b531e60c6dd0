"""The hardware and software that the figures come from."""

import os
import platform
import re
import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

from edge_agent.model.tflite import runtime_name

# The bits of `vcgencmd get_throttled` that stay set once it has happened since boot.
_THROTTLING = {16: "under-voltage", 17: "frequency capped", 18: "throttled", 19: "heat limit"}


def describe_machine() -> dict[str, object]:
    names = dict(
        re.findall(r"^(Model|model name)\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.M)
    )
    return {
        "model": names.get("Model") or names.get("model name") or "unknown",
        "architecture": platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "python": platform.python_version(),
        "runtime": runtime_name(),
        "pillow": version("pillow"),
    }


def heat() -> dict[str, object]:
    """Empty where the machine does not say."""
    found: dict[str, object] = {}
    sensor = Path("/sys/class/thermal/thermal_zone0/temp")
    if os.access(sensor, os.R_OK):
        found["temperature_c"] = int(sensor.read_text()) / 1000
    if shutil.which("vcgencmd"):
        said = subprocess.run(["vcgencmd", "get_throttled"], capture_output=True, text=True).stdout
        if flags := re.search(r"0x[\da-f]+", said):
            bits = int(flags[0], 16)
            found["throttling"] = (
                ", ".join(w for bit, w in _THROTTLING.items() if bits >> bit & 1) or "none"
            )
    return found
