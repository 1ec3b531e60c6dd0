import re
import time
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from edge_agent.errors import ConfigError
from edge_agent.records import Sample
from edge_agent.sources.base import FrameRate, Idle, Source
from edge_agent.sources.files import IMAGE_TOO_LARGE, MAX_IMAGE_BYTES
from edge_agent.sources.mjpeg import JPEG_START, JpegSplitter
from edge_agent.sources.stream import ByteStream

_MULTIPART_BOUNDARY = b"--"
# The Multi-Picture Format's count of images, in either byte order. Phones append depth and HDR
# maps to a photo as further JPEGs.
_IMAGE_COUNT = re.compile(
    rb"\xff\xe2..MPF\0.{22}(?:\xb0\x01\0\x04\0{3}\x01\0{3}|\x01\xb0\x04\0\x01\0{3})(.)", re.DOTALL
)


class PipedImages(Source):
    """Pictures from standard input or a named pipe: one image, or JPEGs back to back."""

    def __init__(self, path: Path | None, fps: float | None, idle: Idle) -> None:
        self._stream = ByteStream(path, idle)
        self._rate = FrameRate(fps)

    def __iter__(self) -> Iterator[Sample]:
        blocks, start = iter(self._stream), b""
        while len(start) < 8 and (block := next(blocks, b"")):
            start += block
        if not start:
            raise ConfigError(f"{self._stream.name} is empty: send it an image or an MJPEG stream")
        blocks = chain([start], blocks)
        if not start.lstrip().startswith((JPEG_START, _MULTIPART_BOUNDARY)):
            yield _one_image(blocks)
            return
        for count, frame in enumerate(_frames(blocks), 1):
            if not self._rate.take(time.monotonic()):
                self.dropped += 1
            elif frame:
                yield Sample(str(count), frame)
            else:
                yield Sample(str(count), error="the JPEG is truncated, or too large for a frame")

    def close(self) -> None:
        self._stream.close()


def _one_image(blocks: Iterator[bytes]) -> Sample:
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) > MAX_IMAGE_BYTES:
            return Sample("1", error=IMAGE_TOO_LARGE)
    return Sample("1", bytes(content))


def _frames(blocks: Iterator[bytes]) -> Iterator[bytes | None]:
    splitter, attachments = JpegSplitter(), 0
    for frame in chain.from_iterable(map(splitter.feed, blocks)):
        if attachments > 0:
            attachments -= 1
            continue
        if frame and (count := _IMAGE_COUNT.search(frame)):
            attachments = ord(count[1]) - 1
        yield frame
    if splitter.unfinished:
        yield None
