import base64
import io
import threading
import time
from collections import deque
from typing import Any

import msgspec

from edge_agent.errors import SampleError
from edge_agent.model.images import Region, Size, open_picture
from edge_agent.outputs.base import Output
from edge_agent.records import Outcome, Picture, Result, Row, payload_bytes
from edge_agent.status.document import RecentResult

KEPT = 12
MAX_PICTURE_BYTES = 32_000_000
"""Past this, the older entries give up their pictures."""
THUMBNAIL_PIXELS = 112
MAX_TEXT = 300

_one_at_a_time = threading.Lock()


class _Entry(msgspec.Struct):
    result: Result
    time: float
    picture: "Picture | None" = None
    region: Region | None = None
    thumbnail: str | None = None

    def describe(self, with_thumbnail: bool) -> RecentResult:
        fields: dict[str, Any] = {
            key: value[:MAX_TEXT] if isinstance(value, str) else value
            for key, value in msgspec.structs.asdict(self.result).items()
        }
        described = RecentResult(**fields, time=round(self.time, 3))
        if not with_thumbnail:
            return described
        with _one_at_a_time:
            if (picture := self.picture) is not None:
                self.thumbnail, self.picture = _thumbnail(picture, self.region), None
        return msgspec.structs.replace(described, thumbnail=self.thumbnail)


class Recent(Output):
    """The last few results. Their pictures are shrunk only when someone looks at them."""

    name = "recent"

    def __init__(self, region: Region | None, *, pictures: bool) -> None:
        super().__init__()
        self._region = region
        self._pictures = pictures
        self._entries: deque[_Entry] = deque(maxlen=KEPT)

    def write(self, outcome: Outcome) -> None:
        entry, payload = _Entry(outcome.result, time.time()), outcome.sample.payload
        self._entries.appendleft(entry)
        if self._pictures and not isinstance(payload, Row):
            entry.picture, entry.region = payload, self._region
            held_bytes = 0
            for entry in self._entries:
                held_bytes += payload_bytes(entry.picture)
                if held_bytes > MAX_PICTURE_BYTES:
                    entry.picture = None

    def results(self, with_thumbnails: bool) -> list[RecentResult]:
        """The newest comes first. Any thread may call this."""
        return [entry.describe(with_thumbnails) for entry in list(self._entries)]


def _thumbnail(picture: Picture, region: Region | None) -> str | None:
    try:
        image = open_picture(picture, region, _fitted)
    except SampleError:
        return None
    small, file = image.resize(_fitted(image.size), reducing_gap=2), io.BytesIO()
    small.info = {}  # A photo's comments stay on the device.
    small.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()


def _fitted(size: Size) -> Size:
    scale = min(THUMBNAIL_PIXELS / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
