"""What the classes mean to the user: a level for the policy, and a lesson from each answer."""

import hashlib
import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import first_few
from edge_agent.formats.identity import Identity, identity_of
from edge_agent.formats.wire import Reply
from edge_agent.model.groups import group_chance
from edge_agent.model.imagenet import imagenet_groups
from edge_agent.model.names import Vocabulary, folded, is_pattern
from edge_agent.policy.base import LEVELS, Certainty, Costs, to_level
from edge_agent.records import Reading, Verdict
from edge_agent.system.logs import WarnOnce

MAX_UNMATCHED_NAMES = 20
MAX_TYPED_CHARACTERS = 200
OTHER_NAMES = "(others)"


def is_binary(labels: Sequence[str], positive: Sequence[str]) -> bool:
    return bool(positive) or len(labels) == 2


class Task:
    """The user's question: which classes count as positive, and what the server's names mean.

    `label_map` takes the server's names to the model's. `costs` set the break-even point. If
    `learning`, a task with many classes can take on names that only the server has.
    `class_ids` are the model's other names for its classes, if it has two sets. `own_classes` says
    that the labels were chosen for this task, in place of the model's.
    """

    def __init__(
        self,
        labels: Sequence[str],
        positive: Sequence[str] = (),
        label_map: Mapping[str, str] | None = None,
        costs: Costs | None = None,
        class_ids: Sequence[str] = (),
        *,
        learning: bool = False,
        own_classes: bool = False,
    ) -> None:
        self._arguments = labels, positive, label_map, class_ids
        self.labels = tuple(labels)
        self.binary = is_binary(labels, positive)
        self.costs = costs or Costs.for_binary()
        self._vocabulary = Vocabulary(labels, label_map or {}, class_ids)
        self._named = {name: self._positive_classes(name) for name in positive}
        chosen = {index for indices in self._named.values() for index in indices}
        self._positive = frozenset(chosen or ([1] if self.binary else []))
        if len(self._positive) == len(labels):
            raise ConfigError("every class is positive: leave at least one out of --positive")
        mask = np.zeros(len(labels), bool)
        mask[list(self._positive)] = True
        self._positives, self._negatives = np.flatnonzero(mask), np.flatnonzero(~mask)
        self.positive_labels = tuple(self.labels[index] for index in self._positives)
        self._pair = (*self._negatives.tolist(), *self._positive) if len(labels) == 2 else None
        self._takes_any_name = learning and not self.binary
        self.own_classes = self.labels if own_classes else ()
        self.server_classes: tuple[str, ...] = ()
        """What the server lists, if most of that is unknown to the model: the real classes."""
        self._shares_a_name = False
        self._warn = WarnOnce(__name__)
        self._server_sides: Counter[bool] = Counter()
        """How many positive and negative classes the server lists."""
        self._lookalikes: frozenset[str] = frozenset()
        """Its classes that resemble one of the model's, which it lists under that name as well."""
        self.unanswerable: list[str] = []
        """The positive classes that the server does not list."""
        self._unmatched: Counter[str] = Counter()
        self._counting = threading.Lock()
        described: list[object] = [class_ids or labels, sorted(self._positive)]
        if own_classes:  # The saved state lists these itself, so that more can be added.
            described = ["own classes"]
        described.append(sorted((label_map or {}).items()))
        self.fingerprint = hashlib.sha256(msgspec.json.encode(described)).hexdigest()[:16]

    @classmethod
    def from_description(cls, description: bytes) -> "Task":
        """Enough of a task to read a person's label, with no model at hand."""
        _, labels, positive, label_map, class_ids = msgspec.json.decode(description)
        return cls(labels, positive, label_map, class_ids=class_ids)

    def description(self, model_fingerprint: str) -> bytes:
        return msgspec.json.encode([model_fingerprint, *self._arguments])

    @property
    def positive_names(self) -> list[str]:
        """The classes and groups that the user named as positive."""
        return [self.spelled(name) for name in self._named if self.classes_meant(name)]

    @property
    def knows_server_classes(self) -> bool:
        return bool(self._server_sides)

    def identity(self, model_fingerprint: str) -> Identity:
        """What a saved state must match."""
        own, positive = self.own_classes, self.positive_labels
        return identity_of(model_fingerprint, self.fingerprint, own, positive)

    def read(self, probabilities: NDArray[np.float32], model_label: str | None = None) -> Reading:
        labels, predicted = self.labels, int(probabilities.argmax())
        label = labels[predicted]
        if not self.binary:
            level = to_level(probabilities.item(predicted))
            return Reading(level, predicted, label, label, label, model_label)
        if self._pair:
            negative, positive = self._pair
        else:
            negative = self._negatives[probabilities[self._negatives].argmax()]
            positive = self._positives[probabilities[self._positives].argmax()]
        level = to_level(self.positive_chance(probabilities))
        return Reading(level, predicted, label, labels[negative], labels[positive], model_label)

    def positive_chance(self, probabilities: NDArray[np.float32]) -> float:
        """The chance of a binary task's positive side, from one probability for each class."""
        if self._pair:
            return probabilities.item(self._pair[1])
        return group_chance(probabilities[self._positives], probabilities[self._negatives])

    def classes_meant(self, name: str) -> Sequence[int]:
        """The indices of the model's classes that a name from the server means, if any."""
        return () if name in self._lookalikes else self._vocabulary.find(name)

    def is_positive(self, name: str) -> bool:
        return self._is_positive(self.classes_meant(name))

    def spelled(self, name: str) -> str:
        """A name from the server as the model spells it, or else as it came."""
        return self._vocabulary.spelling(self.classes_meant(name)) or name

    def unmatched_labels(self) -> dict[str, int]:
        """How often the server has answered with each name that the model lacks."""
        with self._counting:
            return dict(self._unmatched.most_common())

    def check_server_classes(self, labels: Sequence[str] | None) -> None:
        """Take in the classes that the server lists, if any, or refuse them and change nothing."""
        if not labels:
            return
        find, find_as_written = self._vocabulary.find, self._vocabulary.find_as_written
        taken = {index for name in labels for index in find_as_written(name)}
        lookalikes = {n for n in labels if not find_as_written(n) and taken.intersection(find(n))}
        known = {index for name in labels for index in find(name)}
        if self.own_classes and not known:
            raise ConfigError(
                f"the server's classes are {first_few(labels)}, and the agent's are "
                f"{first_few(self.labels)}: use the same names on both sides, or give --label-map"
            )
        needed = self._named or ({self.labels[1]: [1]} if self.binary and known else {})
        missing = [name for name, indices in needed.items() if known.isdisjoint(indices)]
        if missing and len(missing) == len(needed):
            close = Vocabulary(labels, {}).close_matches(missing[0]) or labels
            raise ConfigError(
                f"the server has no class {missing[0]!r}, so it could never answer positive: "
                f"map its name for that class (it has {close[0]!r:.60}) with --label-map"
            )
        if self._shares_a_name and not known:
            raise ConfigError(
                f"the server now has none of the model's classes (it has {labels[0]!r:.60}): "
                "give it back its model, or give --label-map"
            )
        self._shares_a_name, self._lookalikes = bool(known), frozenset(lookalikes)
        self._server_sides = Counter(map(self.is_positive, set(labels)))
        is_foreign = 2 * sum(not find(name) for name in labels) > len(labels)
        self.server_classes = tuple(map(self.spelled, labels)) if is_foreign else ()
        self.unanswerable = missing
        if missing:
            self._warn("the server lacks the positive %s", first_few(missing), cause="lacks")
        elif lacking := [n for index, n in enumerate(self.own_classes) if index not in known]:
            self._warn("the server lacks %s: see --label-map", first_few(lacking), cause="lacks")
        if not known and not self._takes_any_name:
            self._report_no_overlap(labels[0])

    def judge(self, reading: Reading, reply: Reply) -> Verdict:
        """What the server's reply answers, and what it teaches."""
        meant = self.classes_meant(reply.label)
        if not self._shares_a_name:
            self._shares_a_name = bool(meant) or any(map(self.classes_meant, reply.scores or ()))
        if not meant:
            self._count_unmatched(reply.label)
        if not (self._shares_a_name or self._takes_any_name):
            self._report_no_overlap(reply.label)
            # Nothing tells which side the server's class is on, so the local side stands.
            positive = reading.level >= to_level(self.costs.break_even) if self.binary else None
            return Verdict(reply.label, positive, None)
        if self.binary and reply.scores:
            return self._weigh(reading, reply.scores)
        label = self.spelled(reply.label)
        if not self.binary:
            certainty = self._certainty(reading, label, reply.scores or {})
            return Verdict(label, None, float(self._is_local(reading, reply.label)), certainty)
        positive = self._is_positive(meant)
        return Verdict(label, positive, float(positive))

    def verdict_for(self, label: str) -> Verdict:
        """A person's answer. A name that the task lacks is a new class, on the negative side."""
        name = self.spelled(label.strip())
        if not (name and name.isprintable() and len(name) <= MAX_TYPED_CHARACTERS):
            raise ConfigError(
                f"a class's name is one line of up to {MAX_TYPED_CHARACTERS} characters"
            )
        if self._pair and not self.classes_meant(name):
            raise ConfigError(
                f"the task has just the classes {first_few(self.labels)}: give one of them, "
                f"or add {name!r:.60} to --classes"
            )
        positive = self.is_positive(name) if self.binary else None
        return Verdict(name, positive, float(positive is not False))

    def _is_local(self, reading: Reading, name: str) -> bool:
        meant = self.classes_meant(name)
        return reading.predicted in meant or self.spelled(name) == reading.local_label

    def _certainty(self, reading: Reading, label: str, scores: Mapping[str, float]) -> Certainty:
        own = min(sum(p for name, p in scores.items() if self.spelled(name) == label), 1.0)
        local = sum(p for name, p in scores.items() if self._is_local(reading, name))
        return Certainty(own, max(own - local, 0.0)) if own else Certainty()

    def _positive_classes(self, name: str) -> Sequence[int]:
        """A class of that name wins over a group or a pattern."""
        vocabulary = self._vocabulary
        if not vocabulary.find(name):
            if group := imagenet_groups(self.labels).get(folded(name)):
                vocabulary.add_alias(name, group)  # A server may answer with the group's name.
            elif is_pattern(name):
                if matches := vocabulary.matching(name):
                    return matches
                raise ConfigError(
                    f"no class fits the pattern {name!r:.80}: edge-agent classes lists them"
                )
        return vocabulary.require(name, "positive class")

    def _weigh(self, reading: Reading, scores: Mapping[str, float]) -> Verdict:
        sides: dict[bool, dict[str, float]] = {False: {}, True: {}}
        for name, score in scores.items():
            if score:
                sides[self.is_positive(name)][name] = score
        chance = sum(sides[True].values(), 0.0)
        if not sides[False] and chance >= (LEVELS - 1) / LEVELS:
            chance = 1.0  # An 8-bit softmax can say no more.
        elif len(self._positive) > 1:
            inside, outside = (_padded(sides[s], self._server_sides[s]) for s in (True, False))
            chance = group_chance(inside, outside)
        positive = self.costs.says_positive(chance)
        side = sides[positive]
        name = max(side, key=side.__getitem__) if side else reading.label(positive)
        return Verdict(self.spelled(name), positive, min(chance, 1.0))

    def _is_positive(self, indices: Iterable[int]) -> bool:
        return not self._positive.isdisjoint(indices)

    def _count_unmatched(self, name: str) -> None:
        with self._counting:
            has_room = name in self._unmatched or len(self._unmatched) < MAX_UNMATCHED_NAMES
            self._unmatched[name if has_room else OTHER_NAMES] += 1
        if self._shares_a_name or self._takes_any_name:
            self._warn(
                "the server answered %.60r, which the model lacks: if that is its name for one of "
                "the model's classes, give --label-map",
                name,
                cause="unmatched",
            )

    def _report_no_overlap(self, example: str) -> None:
        self._warn(
            "the server's labels (such as %.60r) do not match the model's (such as %.60r), so "
            "nothing is learned until one does: use the same names, or give --label-map",
            *(example, self.labels[-1]),
        )


def _padded(scores: Mapping[str, float], classes: int) -> NDArray[np.float32]:
    """The scores, with a zero for each of the classes that the reply left out."""
    return np.array([*scores.values(), *[0.0] * (classes - len(scores))], np.float32)
