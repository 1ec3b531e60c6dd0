"""Where each JPEG ends, in a stream of them or in a file that is still being written."""

import re

MAX_FRAME_BYTES = 64_000_000

JPEG_START = b"\xff\xd8\xff"
JPEG_END = b"\xff\xd9"

# Within compressed data, FF is followed only by stuffing, padding or a restart marker.
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")


class JpegSplitter:
    """Cuts bytes into JPEGs, looking at each byte once and holding at most one frame.

    Segments are skipped by their length, so that the end of an embedded thumbnail is not taken
    for the end of its frame. Bytes between frames are ignored.
    """

    def __init__(self, max_frame_bytes: int = MAX_FRAME_BYTES) -> None:
        self._max_frame_bytes = max_frame_bytes
        self._buffer = bytearray()
        self._scanned = 0
        """Where the search for the frame's next marker resumes, or 0 between frames."""

    @property
    def unfinished(self) -> bytes:
        """The frame that has begun but not ended."""
        return bytes(self._buffer) if self._scanned else b""

    def feed(self, block: bytes) -> list[bytes | None]:
        """The frames that this block completes, with None for one cut short or over the limit."""
        buffer = self._buffer
        buffer += block
        frames: list[bytes | None] = []
        while self._scanned or self._find_start():
            marker = _MARKER.search(buffer, self._scanned, self._max_frame_bytes)
            if marker and marker[0] == JPEG_END:
                frames.append(bytes(buffer[: marker.end()]))
                self._discard(marker.end())
            elif marker and JPEG_START.startswith(marker[0]):
                frames.append(None)
                self._discard(marker.start())
            elif marker and len(length := buffer[marker.end() : marker.end() + 2]) == 2:
                self._scanned = marker.end() + int.from_bytes(length)
            elif not marker and len(buffer) >= self._max_frame_bytes:
                frames.append(None)
                self._discard(self._max_frame_bytes - 1)
            else:
                self._scanned = marker.start() if marker else max(self._scanned, len(buffer) - 1)
                break
        return frames

    def _find_start(self) -> bool:
        start = self._buffer.find(JPEG_START)
        if start < 0:
            del self._buffer[: 1 - len(JPEG_START)]
            return False
        del self._buffer[:start]
        self._scanned = 2
        return True

    def _discard(self, count: int) -> None:
        del self._buffer[:count]
        self._scanned = 0
