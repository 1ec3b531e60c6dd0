"""The demo's pictures, and the record of what was said about them."""

import functools
import itertools
import random
from array import array
from collections.abc import Iterator

import numpy as np
from PIL import Image

from edge_agent.model.bundled import MODELS
from edge_agent.outputs.base import Output
from edge_agent.records import Outcome, Sample
from edge_agent.sources import Source


class DemoSamples(Source):
    """Held-out images, drawn at random without end."""

    def __init__(self, seed: int | None) -> None:
        with np.load(MODELS / "fashion-samples" / "samples.npz") as archive:
            pixels, self.truth = archive["images"], archive["labels"].astype(bool)
        self.image = functools.cache(lambda index: Image.fromarray(pixels[index]).convert("RGB"))
        # Not the policy's sequence, though the seed is the same.
        self._random = random.Random(None if seed is None else f"samples {seed}")

    def __iter__(self) -> Iterator[Sample]:
        for draw in itertools.count(1):
            index = self._random.randrange(len(self.truth))
            yield Sample(f"draw-{draw}-image-{index}", self.image(index))


class Scorecard(Output):
    """Notes what was said about each picture, to be judged against the truth at the end."""

    name = "demo"

    def __init__(self) -> None:
        super().__init__()
        self.images, self.levels = array("H"), array("B")
        self.said_positive, self.offloaded = array("B"), array("B")
        self.channel_costs = array("f")
        self.fallbacks = 0

    def write(self, outcome: Outcome) -> None:
        result = outcome.result
        self.images.append(int(result.id.rpartition("-")[2]))
        self.levels.append(result.level or 0)
        self.said_positive.append(bool(result.positive))
        self.offloaded.append(result.decided_by == "server")
        self.channel_costs.append(result.cost or 0.0)
        self.fallbacks += result.decided_by == "fallback"
