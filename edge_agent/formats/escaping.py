"""Keeping users' text harmless in a terminal, a log, JSON or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# The credentials run up to the last @, since people paste passwords without encoding them.
_URL_CREDENTIALS = re.compile(r"(?<=://)\S*@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]+")
_PATH_PASSWORD = re.compile(r"((?:password|passwd|pwd|token)=)[^\s&'\"]+", re.IGNORECASE)
# A spreadsheet may split a cell at its own separator, so a formula can start there too.
_CELL_START, _FORMULA_AHEAD = r"(^|[;\t\r\n])", r"""(?=[ "']*[-+=@])"""


def mask_secrets(text: str) -> str:
    """Hide the passwords and query strings of any URL in the text."""
    text = _URL_QUERY.sub(r"\1***", _URL_CREDENTIALS.sub("***@", text))
    return _PATH_PASSWORD.sub(r"\1***", text)


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def name_as_id(name: str) -> str:
    r"""Bytes of a file's name that are not UTF-8 become escapes such as `\xe9`, as JSON needs."""
    try:
        return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:
        return name.encode(errors="backslashreplace").decode()


def escape_formula(cell: str) -> str:
    """Put a quote before text that a spreadsheet would run. `unescape_formula` removes it."""
    return re.sub(_CELL_START + _FORMULA_AHEAD, r"\1'", cell)


def unescape_formula(cell: str) -> str:
    return re.sub(_CELL_START + "'" + _FORMULA_AHEAD, r"\1", cell)


def csv_line(cells: Iterable[str], line_end: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator=line_end).writerow(cells)
    return text.getvalue().encode(errors="replace")


def first_few(names: Sequence[str]) -> str:
    """A list of names that is short enough for a one-line message."""
    more = f" and {len(names) - 8} more" if len(names) > 8 else ""
    return ", ".join(f"{name:.40}" for name in names[:8]) + more
