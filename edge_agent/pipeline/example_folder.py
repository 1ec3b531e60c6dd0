"""Which class each picture in a folder of examples belongs to."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from edge_agent.errors import ConfigError, NotYetError
from edge_agent.formats.escaping import first_few, printable
from edge_agent.model.classes import MAX_CLASSES, class_name
from edge_agent.model.names import Vocabulary, folded
from edge_agent.sources.files import is_clip, is_folder, walk_images

MAX_FILES = 200_000
_SPLIT = re.compile(r"(.* )?(train(ing)?|val(id(ation)?)?|test(ing)?|eval) ?(set|data|\d*)")
_LAYOUT = "give it one subfolder of pictures for each class"


@dataclass
class ExampleFolder:
    """The pictures of each class, and those that are of none."""

    by_class: dict[str, list[Path]] = field(default_factory=dict)
    strays: list[Path] = field(default_factory=list)


def find_examples(root: Path, classes: Sequence[str] = ()) -> ExampleFolder:
    """Without `classes`, the subfolders' names are the classes."""
    places = _list(root)
    vocabulary = Vocabulary(classes, {})
    depth = _class_depth([parts for parts, picture in places if picture], vocabulary)
    found, spellings = ExampleFolder(), dict[str, str]()
    for parts, picture in places:
        name = parts[depth] if len(parts) > depth else None
        if name and classes:
            name = vocabulary.spelling(vocabulary.find(name))
        elif name:
            name = spellings.setdefault(folded(name), name)
        pictures = found.by_class.setdefault(name, []) if name else found.strays
        pictures += [picture] if picture else []
    filled = {name: found.by_class[name] for name in sorted(found.by_class) if found.by_class[name]}
    if classes and not filled:
        _refuse(root, f"has no pictures of {first_few(classes)}: {_LAYOUT}")
    if not classes:
        if empty := [name for name in found.by_class if name not in filled]:
            _refuse(root, f"has no pictures of {first_few(empty)}: add some, or remove the folder")
        if len(filled) == 1:
            _refuse(root, f"has only the class {min(filled)}: add a subfolder for another")
        if not 2 <= len(filled) <= MAX_CLASSES:
            _refuse(root, f"has {len(filled)} classes: {_LAYOUT}, from 2 to {MAX_CLASSES}")
    return ExampleFolder(filled, found.strays)


def _list(root: Path) -> list[tuple[list[str], Path | None]]:
    """The names of the folders above each picture. A folder is listed too, without a picture."""

    def refuse(folder: Path, error: OSError) -> None:
        kind = NotYetError if isinstance(error, FileNotFoundError) else ConfigError
        raise kind(
            f"cannot read the examples in {printable(str(folder))} ({error.strerror}): "
            "give --examples a folder that this user may read"
        )

    places: list[tuple[list[str], Path | None]] = []
    for name in walk_images(root, refuse):
        parts = [class_name(part) for part in name.split("/")[:-1]]
        if not is_clip(name) and "__MACOSX" not in parts:
            places.append((parts, None if is_folder(name) else root / name))
        if len(places) > MAX_FILES:
            _refuse(root, f"holds over {MAX_FILES:,} pictures: choose a few hundred")
    return places


def _class_depth(folders: list[list[str]], classes: Vocabulary) -> int:
    """Look past `train` and `val`, and past the one folder in which an archive wraps the rest."""
    depth = 0
    while any(len(parts) > depth + 1 for parts in folders):
        names = {parts[depth] for parts in folders if len(parts) > depth}
        are_splits = all(_SPLIT.fullmatch(folded(name)) for name in names)
        if not (are_splits or (len(names) == 1 and not classes.find(min(names)))):
            break
        depth += 1
    return depth


def _refuse(root: Path, problem: str) -> NoReturn:
    raise ConfigError(printable(f"the examples folder {root} {problem}"))
