"""A model file that carries its own names."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path


def save_model(
    path: Path, graph: bytes, labels: Sequence[str], features: Sequence[str] = ()
) -> None:
    """Write `graph` with its class and column names in an appended ZIP, as TFLite metadata does."""
    content = io.BytesIO(graph)
    with zipfile.ZipFile(content, "a") as archive:
        for name, lines in (("labels.txt", labels), ("features.txt", features)):
            if lines:
                # A bare ZipInfo has a fixed date, so equal builds give equal files.
                archive.writestr(zipfile.ZipInfo(name), "".join(f"{line}\n" for line in lines))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.getvalue())
