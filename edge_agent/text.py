"""Text as users' editors and spreadsheets save it."""

from pathlib import Path

from edge_agent.errors import ConfigError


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


def read_text(path: Path, what: str, max_bytes: int = 4_000_000) -> str:
    """Read a whole text file saved as UTF-8, UTF-16 or Windows-1252."""
    from bs4.dammit import UnicodeDammit

    # It tries these in order. Statistical detectors misread short files, even valid UTF-8.
    content = read_bytes(path, what, max_bytes)
    if not content:
        return ""
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    # A power cut can leave NUL bytes at the end.
    return (text or "").rstrip("\0")
