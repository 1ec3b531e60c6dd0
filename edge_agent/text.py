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
    from charset_normalizer import from_bytes

    content = read_bytes(path, what, max_bytes)
    text = from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1).best()
    if text is None:
        raise ConfigError(f"the {what} {path} is not text: save it as UTF-8")
    return str(text)
