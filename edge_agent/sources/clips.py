"""A folder of photos and video clips, as on a trail camera's card."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import name_as_id
from edge_agent.records import Sample
from edge_agent.sources.base import Idle, Source
from edge_agent.sources.files import ImageFiles, is_clip
from edge_agent.sources.video import VideoFile


class ImagesAndClips(Source):
    """Reads the named files of a folder, in order. A clip that cannot be opened is one error."""

    def __init__(self, folder: Path, names: Sequence[str], fps: float | None, idle: Idle) -> None:
        self._folder, self._names, self._fps, self._idle = folder, names, fps, idle

    def __iter__(self) -> Iterator[Sample]:
        for name in self._names:
            if not is_clip(name):
                yield from ImageFiles(self._folder, [name])
                continue
            try:
                clip = VideoFile(self._folder / name, self._fps, self._idle, name)
            except ConfigError as error:
                yield Sample(name_as_id(name), error=name_as_id(str(error)))
                continue
            with clip:
                yield from clip
