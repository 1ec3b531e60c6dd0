"""Real agents, as processes and as objects, on the bundled models."""

import functools
import json
import os
import subprocess
import sys

import numpy as np
from PIL import Image

from edge_agent import Agent
from edge_agent.model.bundled import MODELS

COMMAND = [sys.executable, "-m", "edge_agent"]
ROWS = MODELS / "breast-cancer-logistic" / "rows.csv"


def run_agent(*arguments, env=None, **options):
    """The finished process, with the result lines that it printed parsed as `results`."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    done.results = [
        json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"id')
    ]
    return done


def start_agent(*arguments, **options):
    return subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **options)


def coat_agent(server, **options):
    """An agent with the demo's small model that asks about everything, unless told otherwise."""
    defaults = {"model": "fashion-small", "policy": "always-offload", "deadline": 60}
    return Agent(server=server, **defaults | options)


@functools.cache
def clothes():
    """Held-out pictures, and whether each is a coat."""
    with np.load(MODELS / "fashion-samples" / "samples.npz") as archive:
        return archive["images"], archive["labels"].astype(bool)


def picture(index=0):
    return clothes()[0][index]


def fill_folder(folder, count):
    folder.mkdir(exist_ok=True)
    for index in range(count):
        Image.fromarray(picture(index)).save(folder / f"{index:04}.png")
    return folder
