"""Finds columns by name, whatever their letter case and spacing."""

import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import first_few


class MissingColumn(ConfigError):
    """The header lacks a column that is needed."""


def find_column(columns: Sequence[str], name: str) -> int | None:
    """The column of this name, or else the one that differs only in letter case or spacing."""
    return _find_each(columns, [name])[0]


def _find_each(columns: Sequence[str], names: Sequence[str]) -> list[int | None]:
    exact: dict[str, list[int]] = {}
    folded: dict[str, list[int]] = {}
    for place, column in enumerate(columns):
        exact.setdefault(column, []).append(place)
        folded.setdefault(fold_column(column), []).append(place)
    found = [exact.get(name) or folded.get(fold_column(name), []) for name in names]
    for name, places in zip(names, found, strict=True):
        if len(places) > 1:
            raise ConfigError(
                f"{len(places)} columns are called {name}: rename or remove the others"
            )
    return [places[0] if places else None for places in found]


def find_columns(columns: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted column is. A missing one is refused."""
    places, names = _find_each(columns, wanted), set(wanted)
    missing = [
        name
        for name, place in zip(wanted, places, strict=True)
        # `x` may stand for `X`, but not for both `x` and `X`.
        if place is None or (columns[place] != name and columns[place] in names)
    ]
    if missing:
        raise MissingColumn(
            f"no column called {first_few(missing)} among {first_few(columns)}: "
            "name the columns in the header"
        )
    return [place for place in places if place is not None]


@lru_cache(maxsize=8)
def column_places(columns: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[int, ...]:
    """`find_columns`, for use on every row: it takes far longer than classifying one."""
    return tuple(find_columns(columns, wanted))


def fold_column(name: str) -> str:
    # NumPy starts its headers with "# ".
    words = unicodedata.normalize("NFKC", name).casefold().removeprefix("# ").replace("_", " ")
    return " ".join(words.split())
