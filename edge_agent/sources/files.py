"""Image files: one, or all of those in a folder."""

import logging
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Self

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.escaping import name_as_id
from edge_agent.model.images import IMAGE_SUFFIXES, open_picture, taken_at_s
from edge_agent.records import Sample
from edge_agent.sources.base import Idle, Source

log = logging.getLogger(__name__)

MAX_IMAGE_BYTES = 200_000_000
IMAGE_TOO_LARGE = f"the image is over the limit of {MAX_IMAGE_BYTES / 1e6:g} MB"
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".3gp"),
    *(".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".dav", ".y4m"),
    *(".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
)

# Synology's and QNAP's thumbnails, Windows' bin, and a folder that only root may read.
_SYSTEM_FOLDERS = ("@eaDir", "@Recycle", "#recycle", "$RECYCLE.BIN", "lost+found")


class ImageFiles(Source):
    """Reads the named files of a folder, in order."""

    def __init__(self, folder: Path, names: Sequence[str]) -> None:
        self._folder = folder
        self._names = names
        self.length = len(names)

    @classmethod
    def single(cls, path: Path) -> Self:
        require_readable(path)
        if path.suffix.lower() not in IMAGE_SUFFIXES:
            try:
                open_picture(read_image(path)[0])
            except SampleError as error:
                raise ConfigError(
                    f"{path} is not an image ({error}): if it is a video, give it its usual suffix"
                ) from None
        return cls(path.parent, [path.name])

    @classmethod
    def in_folder(cls, folder: Path, idle: Idle) -> Self:
        names = list_folder(folder, idle)
        images = [name for name in names if not is_clip(name)]
        if not images:
            raise ConfigError(f"{folder} holds only video clips: add --clips to classify them")
        source = cls(folder, images)
        source.skipped_clips = len(names) - len(images)
        return source

    def __iter__(self) -> Iterator[Sample]:
        for name in self._names:
            try:
                content, time_s = read_image(self._folder / name)
            except SampleError as error:
                yield Sample(name_as_id(name), error=str(error))
            else:
                yield Sample(name_as_id(name), content, captured_at_s=time_s)


def list_folder(folder: Path, idle: Idle) -> list[str]:
    """Its images and clips, of which there must be some."""
    names = []
    for count, name in enumerate(walk_images(folder, _warn_unreadable), 1):
        if not is_folder(name):
            names.append(name)
        if count % 1000 == 0:
            idle()
    if not names:
        raise ConfigError(
            f"there are no images in {folder}: give another folder, or wait for some "
            f"with --watch (images end in {' '.join(sorted(IMAGE_SUFFIXES))})"
        )
    return names


def require_readable(path: Path) -> None:
    try:
        os.close(os.open(path, os.O_RDONLY))
    except OSError as error:
        raise ConfigError(f"cannot read the source {path}: {error.strerror}") from error


def read_image(path: Path) -> tuple[bytes, float]:
    """Its content, and the Unix time at which it was taken or else last written."""
    try:
        with path.open("rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if status.st_size > MAX_IMAGE_BYTES:
                raise SampleError(IMAGE_TOO_LARGE)
            content = file.readall()
            return content, taken_at_s(content) or status.st_mtime
    except OSError as error:
        raise SampleError(f"cannot read the file: {error.strerror}") from error


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def has_image_suffix(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def is_clip(name: str) -> bool:
    return name.lower().endswith(VIDEO_SUFFIXES)


def is_folder(name: str) -> bool:
    return not name or name.endswith("/")


def walk_images(
    root: Path, unreadable: Callable[[Path, OSError], None], start: str = ""
) -> Iterator[str]:
    """Paths relative to the root, sorted: images, clips, and each folder before it is listed.

    A folder's path ends in "/", but the root's is empty. Links to folders are followed only out
    of the tree, and only once, so that no file is reached under two names and no loop is walked.
    The same goes for links to files.
    """
    trees = [root.resolve()]
    linked_files: set[Path] = set()
    stack = [start]
    while stack:
        name = stack.pop()
        yield name
        if not is_folder(name):
            continue
        try:
            with os.scandir(root / name) as entries:
                files_and_folders = sorted(_children(entries))
        except OSError as error:
            unreadable(root / name, error)
            continue
        children = []
        for child, is_link in files_and_folders:
            if is_link and not is_folder(child):
                target = Path(os.path.realpath(root / name / child))
                if target in linked_files or is_second_name(root / name / child, trees):
                    continue
                linked_files.add(target)
            elif is_link:
                target = (root / name / child).resolve()
                if any(target.is_relative_to(t) or t.is_relative_to(target) for t in trees):
                    continue
                trees.append(target)
            children.append(name + child)
        stack += reversed(children)


def is_second_name(path: Path, trees: Sequence[Path]) -> bool:
    """Whether it links to an image that is read under its own name, beside it or in a tree."""
    if not os.path.islink(path):  # noqa: PTH114 (Path.is_symlink can raise)
        return False
    target = Path(os.path.realpath(path))
    return (has_image_suffix(target.name) or is_clip(target.name)) and any(
        target.is_relative_to(tree) and not any(map(is_hidden, target.relative_to(tree).parts))
        for tree in map(os.path.realpath, (path.parent, *trees))
    )


def _children(entries: Iterator[os.DirEntry[str]]) -> Iterator[tuple[str, bool]]:
    """Each image, clip or folder, and whether it is a link."""
    for entry in entries:
        if is_hidden(entry.name):
            continue
        try:
            if entry.is_dir():
                yield entry.name + "/", entry.is_symlink()
                continue
            is_file = entry.is_file() or stat.S_ISREG(entry.stat().st_mode)
        except OSError:
            is_file = True  # A broken link, which gets an error when it is read.
        if is_file and (has_image_suffix(entry.name) or is_clip(entry.name)):
            yield entry.name, entry.is_symlink()


def _warn_unreadable(folder: Path, error: OSError) -> None:
    log.warning("skipped the folder %s: %s", folder, error.strerror)
