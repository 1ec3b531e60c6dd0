"""The one way to replace a file: a reader finds the old content or the new, never a part."""

import os
from functools import partial
from pathlib import Path


def replace_file(
    path: Path,
    content: bytes,
    *,
    sync: bool = True,
    keep_old_as: Path | None = None,
    mode: int = 0o666,
) -> None:
    """Raises OSError. With `sync`, the content is on the disk when this returns."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        with open(draft, "wb", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
            file.flush()
            if sync:
                os.fsync(file.fileno())
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sync:
        sync_path(path.parent)


def sync_path(path: Path) -> None:
    """Wait until a file's content, or a folder's names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
