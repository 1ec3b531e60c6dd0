import contextlib
import re
import time
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from edge_agent.errors import ConfigError, SampleError
from edge_agent.model.images import read_header
from edge_agent.records import Sample
from edge_agent.sources.base import SILENT_S, FrameRate, Idle, Source
from edge_agent.sources.files import IMAGE_TOO_LARGE, MAX_IMAGE_BYTES
from edge_agent.sources.mjpeg import JPEG_START, JpegSplitter
from edge_agent.sources.stream import ByteStream

_MULTIPART_BOUNDARY = b"--"
# The Multi-Picture Format's count of images, in either byte order. Phones append depth and HDR
# maps to a photo as further JPEGs.
_IMAGE_COUNT = re.compile(
    rb"\xff\xe2..MPF\0.{22}(?:\xb0\x01\0\x04\0{3}\x01\0{3}|\x01\xb0\x04\0\x01\0{3})(.)", re.DOTALL
)
_PNG_START = b"\x89PNG\r\n\x1a\n"
_IMAGE_START = re.compile(
    rb"BM.{4}\0{4}|RIFF.{4}WEBP|GIF8[79]a|II\*\0|MM\0\*|P[1-6]\s+[#\d]|\0\0\0.ftyp|\x89PNG",
    re.DOTALL,
)
# A photo may hold a PNG among its tags, so only one that follows a picture or a header counts.
_PNG_AFTER_PICTURE = re.compile(rb"(?:^|\xff\xd9|\r\n)\x89PNG\r\n")
MAX_STARTS_TRIED = 100
_CANNOT_SPLIT = "pictures on a pipe must be all JPEG or all PNG: convert them, or give a folder"


class PipedImages(Source):
    """Pictures from standard input or a named pipe: one image, or JPEGs or PNGs back to back."""

    def __init__(self, path: Path | None, fps: float | None, idle: Idle) -> None:
        self._stream = ByteStream(path, idle)
        self._rate = FrameRate(fps)
        # Only a camera has a rate. Other pipes may carry unrelated photos.
        self._is_camera = fps is not None

    def __iter__(self) -> Iterator[Sample]:
        blocks, start = iter(self._stream), b""
        while len(start) < 8 and (block := next(blocks, b"")):
            start += block
        if not start:
            raise ConfigError(f"{self._stream.name} is empty: send it an image or an MJPEG stream")
        blocks = chain([start], blocks)
        if start.lstrip().startswith((JPEG_START, _MULTIPART_BOUNDARY)):
            frames = _jpegs(blocks)
        else:
            frames = _pngs(blocks) if start.startswith(_PNG_START) else _one_image(blocks)
        for count, frame in enumerate(frames, 1):
            if isinstance(frame, SampleError):
                yield Sample(str(count), error=str(frame))
            elif self._rate.take(time.monotonic()):
                yield Sample(str(count), frame, is_frame=self._is_camera)

    def trouble(self) -> str | None:
        is_silent = self._is_camera and self._rate.late_s(time.monotonic()) > SILENT_S
        return f"No pictures from the camera on {self._stream.name}" if is_silent else None

    def close(self) -> None:
        self._stream.close()


def _one_image(blocks: Iterator[bytes]) -> Iterator[bytes | SampleError]:
    buffer = bytearray()
    if _fill(buffer, blocks, MAX_IMAGE_BYTES + 1):
        yield SampleError(f"{IMAGE_TOO_LARGE}, or is several: {_CANNOT_SPLIT}")
        return
    yield (content := bytes(buffer))
    for start in islice(_IMAGE_START.finditer(content, 1), MAX_STARTS_TRIED):
        with contextlib.suppress(SampleError):
            read_header(content[start.start() :])
            yield SampleError(_CANNOT_SPLIT)
            return


def _pngs(blocks: Iterator[bytes]) -> Iterator[bytes | SampleError]:
    """Each chunk gives its length and its kind, then its data and a checksum. IEND is the last."""
    buffer = bytearray()
    while _fill(buffer, blocks, len(_PNG_START)) and buffer.startswith(_PNG_START):
        end, kind = len(_PNG_START), b""
        while kind != b"IEND" and end <= MAX_IMAGE_BYTES and _fill(buffer, blocks, end + 12):
            kind = bytes(buffer[end + 4 : end + 8])
            end += 12 + int.from_bytes(buffer[end : end + 4])
        if kind != b"IEND":
            yield SampleError("the PNG is damaged or too large, so the pipe is read no further")
            return
        yield bytes(buffer[:end])
        del buffer[:end]
    if buffer.strip():
        yield SampleError(_CANNOT_SPLIT)


def _fill(buffer: bytearray, blocks: Iterator[bytes], size_bytes: int) -> bool:
    """Read until the buffer holds so much, and return whether the stream lasted."""
    while len(buffer) < size_bytes and (block := next(blocks, b"")):
        buffer += block
    return len(buffer) >= size_bytes


def _jpegs(blocks: Iterator[bytes]) -> Iterator[bytes | SampleError]:
    splitter, attachments = JpegSplitter(), 0
    cut_short = SampleError("the JPEG is truncated, or too large for a frame")
    for block in blocks:
        for frame in splitter.feed(block):
            if attachments > 0:
                attachments -= 1
                continue
            if frame and (count := _IMAGE_COUNT.search(frame)):
                attachments = ord(count[1]) - 1
            yield frame or cut_short
        # The splitter would pass over a PNG without a word.
        if _PNG_START in block and _PNG_AFTER_PICTURE.search(block):
            yield SampleError(_CANNOT_SPLIT)
    if splitter.unfinished:
        yield cut_short
