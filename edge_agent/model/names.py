"""Which of the model's classes another party means by a name."""

import difflib
import fnmatch
import unicodedata
from collections.abc import Mapping, Sequence

from edge_agent.errors import ConfigError


class Vocabulary:
    """Finds classes by their exact name, the text before its first comma, an alias, or an id.

    Failing that, letter case and spacing are ignored, if only one class then fits: ImageNet has
    both `Cardigan`, a dog, and `cardigan`. A name can mean several classes, since ImageNet also
    repeats `crane` and `maillot`.
    """

    def __init__(
        self, labels: Sequence[str], aliases: Mapping[str, str], ids: Sequence[str] = ()
    ) -> None:
        self.labels = tuple(labels)
        self._exact: dict[str, list[int]] = {}
        self._by_head: dict[str, list[int]] = {}
        for index, label in enumerate(map(_canonical, labels)):
            self._exact.setdefault(label, []).append(index)
            self._by_head.setdefault(_head(label), []).append(index)
        self._aliases: dict[str, Sequence[int]] = {}
        for index, class_id in enumerate(map(_canonical, ids)):
            if class_id not in self._exact:
                self._aliases[class_id] = [*self._aliases.get(class_id, ()), index]
        self._folded: dict[str, set[tuple[int, ...]]] = {}
        self._index_folded(self._exact, self._by_head)
        self._aliases |= {
            _canonical(theirs): self.require(ours, "the label map's class")
            for theirs, ours in aliases.items()
        }
        self._index_folded(self._aliases)

    def find(self, name: str) -> Sequence[int]:
        """The indices of the classes that `name` means, if any."""
        if found := self.find_as_written(name):
            return found
        plain = folded(name)
        fitting = self._folded.get(plain) or self._folded.get(_head(plain), set())
        if len(fitting) != 1:
            return ()
        (indices,) = fitting
        return indices if plain in self._folded or self.spelling(indices) else ()

    def find_as_written(self, name: str) -> Sequence[int]:
        """As `find`, but letter case and spacing count."""
        name = _canonical(name)
        if exact := self._exact.get(name):
            return exact
        head = _head(name)
        similar = self._by_head.get(head, ())
        # `tomato, mould` is neither `tomato, healthy` nor `tomato, blight`.
        if similar and (name == head or self.spelling(similar)):
            return similar
        return self._aliases.get(name) or self._aliases.get(head, ())

    def require(self, name: str, what: str) -> Sequence[int]:
        """As `find`, for a name that the user typed. `what` introduces it in the refusal."""
        if _canonical(name) not in self._exact:
            first, *others = map(self.find, name.split(","))
            if any(other and other != first for other in others):
                raise ConfigError(
                    f"{what} {name!r:.80} names several classes: repeat the option for each, "
                    "or in YAML write [one, another]"
                )
        if indices := self.find(name):
            return indices
        close = self.close_matches(name)
        remedy = f"did you mean {_listed(close, ' or ')}?"
        if not close:
            more = ", ... (see edge-agent classes)" if len(self.labels) > 8 else ""
            remedy = f"its classes are {_listed(self.labels[:8], ', ')}{more}"
        raise ConfigError(f"{what} {name!r:.80} is not one of the model's: {remedy}")

    def matching(self, pattern: str) -> list[int]:
        """The classes whose name, or one of its parts between commas, fits `*` and `?`."""
        wanted = folded(pattern).replace("[", "[[]")
        return [
            index
            for index, label in enumerate(self.labels)
            if any(fnmatch.fnmatchcase(folded(n), wanted) for n in (label, *label.split(",")))
        ]

    def add_alias(self, name: str, indices: Sequence[int]) -> None:
        self._aliases[_canonical(name)] = indices
        self._index_folded({name: indices})

    def spelling(self, indices: Sequence[int]) -> str | None:
        """The model's own name for these classes, if they have just one."""
        names = {self.labels[index] for index in indices}
        return names.pop() if len(names) == 1 else None

    def close_matches(self, name: str) -> list[str]:
        wanted = name.strip().casefold()
        heads = {head.casefold(): head for head in self._by_head}
        same = [head for head in self._by_head if head.casefold() == wanted]
        containing = [
            _head(label) for label in self._exact if f" {wanted} " in _spaced(label.casefold())
        ]
        similar = [heads[head] for head in difflib.get_close_matches(wanted, heads)]
        return list(dict.fromkeys(same + containing + similar))[:5]

    def _index_folded(self, *tables: Mapping[str, Sequence[int]]) -> None:
        for table in tables:
            for name, indices in table.items():
                self._folded.setdefault(folded(name), set()).add(tuple(indices))


def _canonical(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


def is_pattern(name: str) -> bool:
    return "*" in name or "?" in name


def folded(name: str) -> str:
    """The name without its letter case and spacing."""
    return " ".join(_canonical(name).casefold().replace("_", " ").split())


def _head(name: str) -> str:
    return name.partition(",")[0].rstrip()


def _spaced(label: str) -> str:
    return f" {label.replace(',', ' ').replace('_', ' ')} "


def _listed(names: Sequence[str], separator: str) -> str:
    return separator.join(f"{name!r:.60}" for name in names)
