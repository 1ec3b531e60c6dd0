"""Small pictures, and taking samples from a source that never ends."""

import io
import time

from PIL import Image

from edge_agent.model.images import open_picture
from edge_agent.sources import open_source


def picture(colour="red", size=(32, 24), format="JPEG", **options):
    file = io.BytesIO()
    Image.new("RGB", size, colour).save(file, format, **options)
    return file.getvalue()


def colour_of(sample, at=(0.5, 0.5)):
    image = open_picture(sample.payload)
    return image.getpixel((int(at[0] * image.width), int(at[1] * image.height)))


class Follower:
    """An open source. While it waits for a sample, its `idle` calls run the test's own steps."""

    def __init__(self, name, **options):
        self._steps = iter(())
        self._deadline = time.monotonic() + 60
        self.source = open_source(str(name), idle=self._idle, **options)
        self._samples = None

    def take(self, meanwhile=()):
        """The next sample. `meanwhile` is a generator, advanced once for each call of `idle`."""
        self._steps, self._deadline = iter(meanwhile), time.monotonic() + 60
        self._samples = self._samples or iter(self.source)
        return next(self._samples)

    def take_until(self, wanted):
        deadline = time.monotonic() + 60
        while not wanted(sample := self.take()):
            assert time.monotonic() < deadline, "the wanted sample did not come"
        return sample

    def _idle(self):
        assert time.monotonic() < self._deadline, "no sample came"
        next(self._steps, None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.source.close()
