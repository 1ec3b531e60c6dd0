"""Text and tables that fit the terminal's width."""

import os
import textwrap
from collections.abc import Sequence
from typing import TextIO

MAX_COLUMNS = 100
"""Longer lines are hard to read. A file or a pipe gets this width too."""


def columns_of(stream: TextIO) -> int:
    found = os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0
    return min(found or MAX_COLUMNS, MAX_COLUMNS)


def wrapped(text: str, columns: int) -> str:
    """Names such as `always-local` stay whole."""
    lines = text.splitlines()
    return "\n".join(textwrap.fill(line, columns, break_on_hyphens=False) for line in lines)


def aligned(table: Sequence[Sequence[str]], columns: int = MAX_COLUMNS) -> str:
    """The first cell of a row names it. The cells that do not fit go into a further table."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    fitting = len(widths)
    while fitting > 2 and sum(widths[:fitting]) + 2 * (fitting - 1) > columns:
        fitting -= 1
    text = "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:fitting])])
        for name, *figures in table
    )
    rest = [[row[0], *row[fitting:]] for row in table]
    return text if fitting == len(widths) else f"{text}\n\n{aligned(rest, columns)}"
