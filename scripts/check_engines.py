#!/usr/bin/env python3
"""Offload to a real MLServer, KServe and Triton, and compare their answers with the model's own.

Each engine gets a virtual environment of its own, and runs in a network namespace that has only
loopback. Run it with the project's Python; it needs Python 3.11, `unshare` and `ip`.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import requests
from PIL import Image

from edge_agent.model.bundled import MODELS

ENGINES = {"mlserver": "mlserver", "kserve": "kserve", "triton": "nvidia-pytriton"}
PORT = 8080
IMAGES = 40
MIN_AGREEMENT = 0.95
# By served name: the input as KServe must be told it, and further options for the agent.
CASES = {
    "pixels": ("UINT8 1x224x224x3", []),
    "floats": ("FP32 1x3x224x224", ["--server-mean", "127.5", "--server-std", "127.5"]),
    "unbatched": ("FP32 3x224x224", ["--server-mean", "127.5", "--server-std", "127.5"]),
    "files": ("BYTES 1", []),
    "rows": ("FP32 1x30", []),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path(tempfile.gettempdir(), "edge-agent-engines")
    parser.add_argument("--scratch", type=Path, default=default, help="keeps the environments")
    parser.add_argument("--only", choices=ENGINES, help="check just this engine")
    parser.add_argument("--inside", choices=ENGINES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        return check(arguments.inside, arguments.scratch)
    statuses = []
    for engine in [arguments.only] if arguments.only else ENGINES:
        venv = arguments.scratch / engine
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        packages = [ENGINES[engine], "ai-edge-litert", "pillow"]
        subprocess.run([venv / "bin/pip", "install", "--quiet", *packages], check=True)
        isolated = ["unshare", "--net", "--map-root-user", sys.executable, __file__]
        statuses.append(
            subprocess.call([*isolated, "--scratch", arguments.scratch, "--inside", engine])
        )
    return int(any(statuses))


def check(engine: str, scratch: Path) -> int:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    program = Path(__file__).resolve().parent / "engines" / f"on_{engine}.py"
    with tempfile.TemporaryDirectory() as work, (scratch / f"{engine}.log").open("w") as log:
        server = subprocess.Popen(
            [scratch.resolve() / engine / "bin/python", program, str(PORT)],
            cwd=work,
            stdout=log,
            stderr=log,
            env=os.environ | {"DO_NOT_TRACK": "1", "OTEL_SDK_DISABLED": "true"},
            start_new_session=True,
        )
        try:
            version = wait_until_ready(server, log.name)
            passed = [compare(engine, version, name, Path(work)) for name in CASES]
        finally:
            # Triton runs as a child of the process that was started.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
    return int(not all(passed))


def wait_until_ready(server: subprocess.Popen[bytes], log: str) -> str:
    base_url = f"http://127.0.0.1:{PORT}/v2"
    for _ in range(240):
        try:
            if all(requests.get(f"{base_url}/models/{name}/ready", timeout=5).ok for name in CASES):
                return requests.get(base_url, timeout=5).json()["version"]
        except requests.ConnectionError:
            if server.poll() is not None:
                break
        time.sleep(0.5)
    sys.exit(f"the engine did not start: see {log}")


def compare(engine: str, version: str, name: str, work: Path) -> bool:
    model = "breast-cancer-logistic" if name == "rows" else "mobilenet-v2"
    source = MODELS / model / "rows.csv" if name == "rows" else pictures(work / "pictures")
    labels = zipfile.ZipFile(MODELS / model / "model.tflite").extract("labels.txt", work)
    shape, options = CASES[name]
    if engine == "kserve":
        options = [*options, "--server-input", f"input {shape}"]
    command = [sys.executable, "-m", "edge_agent", "--model", model, "--source", source]
    command += ["--server", f"http://127.0.0.1:{PORT}/v2/models/{name}", "--server-labels", labels]
    command += ["--policy", "always-offload", "--cost-offload", "0.1", "--deadline", "60", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    results = [json.loads(line) for line in done.stdout.splitlines()]
    answered = [result for result in results if result.get("decided_by") == "server"]
    agreeing = sum(result["label"] == result["local_label"] for result in answered)
    classes = len({result["label"] for result in answered})
    passed = len(answered) == len(results) and agreeing >= MIN_AGREEMENT * len(results)
    passed &= classes > 1
    print(
        f"{'ok  ' if passed else 'FAIL'} {engine} {version}, {shape}: {len(answered)} of "
        f"{len(results)} answered, {classes} classes, {agreeing} as the model does locally",
        flush=True,
    )
    if not passed:
        print(done.stderr, file=sys.stderr)
    return passed


def pictures(folder: Path) -> Path:
    """Clothes, tinted so that a swap of channels would show."""
    folder.mkdir(exist_ok=True)
    images = np.load(MODELS / "fashion-samples" / "samples.npz")["images"][:IMAGES]
    for index, grey in enumerate(images):
        tinted = (grey[:, :, None] * [1.0, 0.6, 0.3]).astype(np.uint8)
        Image.fromarray(tinted).resize((320, 240)).save(folder / f"{index}.png")
    return folder


if __name__ == "__main__":
    sys.exit(main())
