"""Label files, and how their names line up with a model's outputs."""

import ast
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from edge_agent.errors import ConfigError

_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;=|]\s*|[.)]?\s+(?:-\s+)?)(\S.*)")
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")
_COLLECTION = re.compile(r"""\s*[\[{]\s*(["']|\d+\s*:)""")
_NAMES_KEY = re.compile(r"""^names:|["']names["']\s*:""", re.MULTILINE)
_UNREADABLE = (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError)
_BACKGROUND = ("background", "dummy")


def parse_names(text: str) -> list[str]:
    """One name a line. Blank lines, spaces and quotes around a name do not count."""
    if "\0" in text:
        raise ConfigError("its list of names holds NUL bytes: save it as plain text")
    lines = text.replace("\N{NO-BREAK SPACE}", " ").splitlines()
    return [_unquoted(line) for line in map(str.strip, lines) if line]


def parse_labels(text: str) -> list[str]:
    """Class names in the order of the outputs, from plain or numbered lines."""
    if (names := exporter_settings(text).get("names")) or _COLLECTION.match(text):
        return _from_collection(text, names)
    # A spreadsheet pads its rows with separators.
    lines = parse_names(re.sub(r"(?<![,;])[,;]+(?=\r|$)", "", text, flags=re.MULTILINE))
    matches = [match for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbered = sorted((int(match[1]), _unquoted(match[2])) for match in matches)
    numbers = [number for number, _ in numbered]
    # `10 km/h` and `20 km/h` are names, not numbered lines.
    if len(matches) < len(lines) or not numbers or numbers[0] > 1:
        return lines
    if numbers == list(range(numbers[0], numbers[0] + len(numbers))):
        return [name for _, name in numbered]
    if numbers[0] == 0 and 1 in numbers:
        raise ConfigError("the labels' numbers skip or repeat: number them 0, 1, 2 and so on")
    return lines


def exporter_settings(text: str) -> dict[str, Any]:
    """The mapping in which Ultralytics keeps `names`, as JSON, Python or YAML. Else nothing."""
    if _NAMES_KEY.search(text):
        import yaml

        for parse in (json.loads, ast.literal_eval, lambda text: yaml.load(text, yaml.BaseLoader)):
            with suppress(*_UNREADABLE, yaml.YAMLError):
                if isinstance(settings := parse(text), dict):
                    return settings
    return {}


def readable_labels(ids: tuple[str, ...], text: str) -> tuple[str, ...]:
    """The names that a second file gives the classes. Where it fails to, they keep their ids."""
    lines = [line.strip() for line in text.splitlines()]
    if len(lines) == len(ids) and not all(lines):
        return tuple(name or class_id for name, class_id in zip(lines, ids, strict=True))
    with suppress(ConfigError):
        return align_labels(parse_labels(text), len(ids))
    return ids


def align_labels(labels: Sequence[str], classes: int) -> tuple[str, ...]:
    """One label per class. Only a leading `background` may be surplus."""
    if len(labels) == classes + 1 and labels[0].strip("_").lower() in _BACKGROUND:
        labels = labels[1:]
    if len(labels) == classes:
        return tuple(labels)
    remedy = "give --labels a file with one class name a line, in the model's order"
    if len(labels) == classes - 1 and classes > 2:
        remedy = "add the missing name; in ImageNet models it is `background`, on the first line"
    elif len(labels) == classes + 1:
        remedy = f"remove the surplus line, such as a heading (the first is {labels[0]!r:.40})"
    count = "is 1 label" if len(labels) == 1 else f"are {len(labels)} labels"
    raise ConfigError(f"it has {classes} classes but there {count}: {remedy}")


def _from_collection(text: str, names: Any) -> list[str]:
    """A list of names, or names by number, as JSON or as Python prints them."""
    try:
        names = names or ast.literal_eval(text.strip())
        if isinstance(names, dict):
            by_number = {int(number): name for number, name in names.items()}
            names = [by_number[number] for number in range(len(names))]
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names
    except _UNREADABLE:
        pass
    raise ConfigError(
        "the labels are neither a list of names nor names numbered from 0: write one name a line"
    )


def _unquoted(name: str) -> str:
    match = _QUOTED.fullmatch(name)
    return match[2] if match and match[2] else name
