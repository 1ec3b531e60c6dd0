"""Text as users' editors and spreadsheets save it: UTF-8, UTF-16 or Windows-1252."""

import codecs
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from edge_agent.errors import ConfigError

# These make the library take the first encoding that is valid. Its usual test, of how much the text
# looks like a language, misreads short files such as `°C`.
_FIRST_VALID: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": math.inf}


def decode(blocks: Iterable[bytes], sample: bytes) -> Iterator[str]:
    """The text in a stream of bytes, whose encoding is told from a `sample` of its start."""
    from charset_normalizer import from_bytes

    match = from_bytes(sample, cp_isolation=["utf_8", "utf_16", "cp1252"], **_FIRST_VALID).best()
    encoding = "utf_8_sig" if match is None or match.encoding == "utf_8" else match.encoding
    return codecs.iterdecode(blocks, encoding, errors="replace")


def decode_whole(content: bytes) -> str:
    """The text of a whole file, without the NUL bytes that a power cut can leave at its end."""
    return "".join(decode([content], content)).rstrip("\0")


def read_text(path: Path, what: str, max_bytes: int = 4_000_000) -> str:
    return decode_whole(read_bytes(path, what, max_bytes))


def read_bytes(path: Path, what: str, max_bytes: int) -> bytes:
    """Read a whole file that the set-up needs. `what` names it in messages: "label file"."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise ConfigError(f"cannot read the {what} {path}: {error.strerror}") from error
    if len(content) > max_bytes:
        raise ConfigError(f"the {what} {path} is over the limit of {max_bytes / 1e6:g} MB")
    return content
