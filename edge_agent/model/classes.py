"""The classes that a user names, in place of the model's."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import name_as_id
from edge_agent.formats.wire import MAX_LABEL_CHARACTERS
from edge_agent.model.imagenet import imagenet_groups
from edge_agent.model.names import Vocabulary, folded
from edge_agent.model.outputs import Probabilities

MAX_CLASSES = 200


def class_name(text: str) -> str:
    """One spelling for a name, whether it was typed or is a folder's. macOS splits accents off."""
    return unicodedata.normalize("NFC", name_as_id(text).strip())


def class_names(names: Sequence[str]) -> tuple[str, ...]:
    """The names given to --classes, each once, or a refusal."""
    labels = tuple(dict.fromkeys(map(class_name, names)))
    if len(labels) < 2 or not all(labels):
        raise ConfigError(
            "--classes needs two names or more, none of them empty: write --classes cat dog, "
            "or in YAML classes: [cat, dog]"
        )
    if len(labels) > MAX_CLASSES:
        raise ConfigError(f"--classes takes at most {MAX_CLASSES} names: join some of them")
    if max(map(len, labels)) > MAX_LABEL_CHARACTERS:
        raise ConfigError(f"a class's name is over {MAX_LABEL_CHARACTERS} characters: shorten it")
    return labels


class ChosenClasses:
    """Some of the model's classes or their groups, new ones, or both."""

    def __init__(
        self, names: Sequence[str], model_labels: Sequence[str], ids: Sequence[str] = ()
    ) -> None:
        self.labels = class_names(names)
        vocabulary = Vocabulary(model_labels, {}, ids)
        self._owners = np.full(len(model_labels), len(self.labels))
        groups = imagenet_groups(model_labels)
        members = [vocabulary.find(name) or groups.get(folded(name), ()) for name in self.labels]
        # The narrower name wins, so that `animal` beside `dog` means any other animal.
        for place in sorted(range(len(members)), key=lambda place: -len(members[place])):
            self._owners[list(members[place])] = place
        self._is_new = ~np.isin(np.arange(len(self.labels)), self._owners)
        self.new = [name for name, is_new in zip(self.labels, self._is_new, strict=True) if is_new]

    def read(self, probabilities: Probabilities) -> Probabilities:
        """New classes share what the model gives to none of the others."""
        sums = np.bincount(self._owners, probabilities, len(self.labels) + 1)
        chances = sums[:-1].astype(np.float32)
        if self.new:
            chances[self._is_new] = max(1 - chances.sum(), 0) / len(self.new)
        else:
            chances += 1 / 512  # An 8-bit zero may hide this much.
        return np.asarray(chances / chances.sum(), np.float32)
