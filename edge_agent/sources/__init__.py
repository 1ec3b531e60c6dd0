"""Where samples come from: files, folders, tables, pipes and cameras."""

import logging
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from edge_agent.config import SourceSettings
from edge_agent.errors import ConfigError, NotYetError
from edge_agent.formats.escaping import mask_secrets
from edge_agent.model.images import IMAGE_SUFFIXES
from edge_agent.sources.base import Idle, Source
from edge_agent.sources.files import VIDEO_SUFFIXES, ImageFiles, list_folder, require_readable
from edge_agent.sources.piped import PipedImages
from edge_agent.sources.rows import Rows

__all__ = ["Source", "open_source"]

log = logging.getLogger(__name__)

_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson", ".json", ".xlsx", ".xls", ".ods")
_CAMERA = re.compile(r"picamera(\s+-|$)|/dev/(video\d|v4l/)|[a-z][a-z\d+]*://", re.IGNORECASE)
_DEFAULTS = SourceSettings()


def open_source(
    name: str,
    *,
    features: Sequence[str] | None = None,
    watch: bool = False,
    fps: float | None = None,
    state_dir: Path | None = None,
    idle: Idle = lambda: None,
    options: SourceSettings = _DEFAULTS,
) -> Source:
    """Open what `--source` names, for a model that reads these `features`, or else images.

    The source calls `idle` before it waits and several times a second while it does. Whatever
    `idle` raises ends the iteration. A pipe's header is read, and may be refused, only then.
    """
    if _CAMERA.match(name):
        if features is not None:
            raise _needs_rows("the source is a camera")
        from edge_agent.sources.cameras import open_camera

        access = options.camera_password_file, options.camera_ca_file, options.camera_verify
        return open_camera(name, fps, idle, *access)

    path = None if name == "-" else Path(name).expanduser()
    mode = stat.S_IFIFO if path is None else _file_mode(name, path, watch)
    suffix = path.suffix.lower() if path else ""
    if path and stat.S_ISDIR(mode):
        if features is not None:
            raise _needs_rows(f"{path} is a folder")
        require_readable(path)
        if options.clips:
            if watch:
                raise ConfigError("--watch cannot follow clips: remove it, or remove --clips")
            from edge_agent.sources.clips import ImagesAndClips

            return ImagesAndClips(path, list_folder(path, idle), fps, idle)
        _ignore_fps(fps)
        if not watch:
            return ImageFiles.in_folder(path, idle)
        from edge_agent.sources.watch import WatchedFolder

        return WatchedFolder(path, state_dir, idle)
    if watch and stat.S_ISREG(mode):
        raise ConfigError(
            f"--watch follows a folder, and {path} is a file: give its folder, "
            "or follow a growing table with `tail -n +1 -F FILE | edge-agent --source -`"
        )

    if features is not None:
        if suffix in IMAGE_SUFFIXES or suffix in VIDEO_SUFFIXES:
            raise _needs_rows(f"{path} holds pictures")
        _ignore_fps(fps)
        return Rows(path, features, idle)
    if path is None or not stat.S_ISREG(mode):
        return PipedImages(path, fps, idle)
    if suffix in _TABLE_SUFFIXES:
        raise ConfigError(
            f"{path} is a table, and the model reads images: "
            "give an image, a folder, a video or a camera, or choose a model for rows"
        )
    if suffix in VIDEO_SUFFIXES:
        from edge_agent.sources.video import VideoFile

        return VideoFile(path, fps, idle)
    _ignore_fps(fps)
    return ImageFiles.single(path)


def _file_mode(name: str, path: Path, watch: bool) -> int:
    if not name:
        raise ConfigError("the source is empty: give a file, a folder, -, picamera or a URL")
    try:
        return path.stat().st_mode
    except OSError as error:
        # It may be a camera's URL that lacks its scheme.
        shown = mask_secrets(f"://{name}").removeprefix("://") if ":" in name else name
        raise (NotYetError if watch else ConfigError)(
            f"cannot open the source {shown}: {error.strerror}: "
            "give a file, a folder, -, picamera, /dev/videoN or a URL such as rtsp://HOST/PATH"
        ) from None


def _needs_rows(mismatch: str) -> ConfigError:
    return ConfigError(
        f"{mismatch}, and the model reads rows of numbers: "
        "give a CSV or JSON Lines file, or choose a model for images"
    )


def _ignore_fps(fps: float | None) -> None:
    if fps:
        log.warning("--fps is for cameras and videos: every sample of this source is read")
