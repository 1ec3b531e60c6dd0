"""The last few results, for the status and for a person to correct."""

import base64
import io
import threading
import time
from collections import deque
from typing import Any

import msgspec
from msgspec.structs import replace

from edge_agent.errors import SampleError
from edge_agent.model.images import Region, Size, open_picture
from edge_agent.outputs.base import Output
from edge_agent.records import Outcome, Picture, Row, payload_bytes
from edge_agent.status.document import RecentResult

KEPT, SHOWN = 32, 12
MAX_PICTURE_BYTES = 32_000_000
"""Past this, the older entries give up their pictures."""
THUMBNAIL_PIXELS = 112
MAX_TEXT = 300

_one_at_a_time = threading.Lock()


class _Entry(msgspec.Struct, eq=False):
    outcome: Outcome
    time: float
    thumbnail: str | None = None

    def describe(self, with_thumbnail: bool, region: Region | None) -> RecentResult:
        fields: dict[str, Any] = {
            key: value[:MAX_TEXT] if isinstance(value, str) else value
            for key, value in msgspec.structs.asdict(self.outcome.result).items()
        }
        described = RecentResult(**fields, time=round(self.time, 3))
        if not with_thumbnail:
            return described
        with _one_at_a_time:
            picture = self.outcome.sample.payload
            if not (self.thumbnail or picture is None or isinstance(picture, Row)):
                self.thumbnail = _thumbnail(picture, region)
        return replace(described, thumbnail=self.thumbnail)

    def drop_picture(self) -> None:
        self.outcome = replace(self.outcome, sample=self.outcome.sample.without_payload())


class Recent(Output):
    """The last few results. Their pictures are shrunk only when someone looks at them."""

    name = "recent"

    def __init__(self, region: Region | None, *, pictures: bool) -> None:
        super().__init__()
        self._region = region
        self._pictures = pictures
        self._entries: deque[_Entry] = deque(maxlen=KEPT)
        self._on_page: deque[_Entry] = deque(maxlen=2 * SHOWN)
        """What the page was last given stays correctable, however many samples come meanwhile."""

    def write(self, outcome: Outcome) -> None:
        self._entries.appendleft(entry := _Entry(outcome, time.time()))
        if isinstance(outcome.sample.payload, Row):
            return
        if not self._pictures:
            entry.drop_picture()
            return
        entry.outcome = replace(outcome, sample=replace(outcome.sample, squashed=None))
        held_bytes = 0
        for entry in self._held():
            held_bytes += payload_bytes(entry.outcome.sample.payload)
            if held_bytes > MAX_PICTURE_BYTES:
                entry.drop_picture()

    def results(self, with_thumbnails: bool) -> list[RecentResult]:
        """The newest comes first. Any thread may call this, and `find`."""
        shown = list(self._entries)[:SHOWN]
        if with_thumbnails:
            self._on_page.extendleft(shown[::-1])
        return [entry.describe(with_thumbnails, self._region) for entry in shown]

    def find(self, id: str) -> Outcome | None:
        """The newest with this id."""
        outcomes = [entry.outcome for entry in self._held()]
        return next((outcome for outcome in outcomes if outcome.result.id == id), None)

    def _held(self) -> list[_Entry]:
        return [*dict.fromkeys([*self._entries, *self._on_page])]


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
