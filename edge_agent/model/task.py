"""What the classes mean to the user: a level for the policy, and a lesson from each answer."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError
from edge_agent.formats.wire import Reply
from edge_agent.model.names import Vocabulary
from edge_agent.policy.base import LEVELS, Costs, to_level
from edge_agent.records import Reading, Verdict
from edge_agent.system.logs import WarnOnce


def is_binary(labels: Sequence[str], positive: Sequence[str]) -> bool:
    return bool(positive) or len(labels) == 2


class Task:
    """The user's question: which classes count as positive, and what the server's names mean.

    `label_map` takes the server's names to the model's. `costs` set the break-even point.
    """

    def __init__(
        self,
        labels: Sequence[str],
        positive: Sequence[str] = (),
        label_map: Mapping[str, str] | None = None,
        costs: Costs | None = None,
    ) -> None:
        self.labels = tuple(labels)
        self.binary = is_binary(labels, positive)
        self.costs = costs or Costs.for_binary()
        self._vocabulary = Vocabulary(labels, label_map or {})
        self._named = {name: self._vocabulary.require(name, "positive class") for name in positive}
        chosen = {index for indices in self._named.values() for index in indices}
        self._positive = frozenset(chosen or ([1] if self.binary else []))
        if len(self._positive) == len(labels):
            raise ConfigError("every class is positive: leave at least one out of --positive")
        mask = np.zeros(len(labels), bool)
        mask[list(self._positive)] = True
        self._positives, self._negatives = np.flatnonzero(mask), np.flatnonzero(~mask)
        self.positive_labels = tuple(self.labels[index] for index in self._positives)
        self._pair = (*self._negatives.tolist(), *self._positive) if len(labels) == 2 else None
        self._shares_a_name = False
        self._warn = WarnOnce(__name__)
        self._server_classes = self._server_positives = 0
        described = [self.labels, sorted(self._positive), sorted((label_map or {}).items())]
        self.fingerprint = hashlib.sha256(msgspec.json.encode(described)).hexdigest()[:16]

    def read(self, probabilities: NDArray[np.float32]) -> Reading:
        labels, predicted = self.labels, int(probabilities.argmax())
        label = labels[predicted]
        if not self.binary:
            return Reading(to_level(probabilities.item(predicted)), predicted, label, label, label)
        if self._pair:
            negative, positive = self._pair
            chance = probabilities.item(positive)
        else:
            against, towards = probabilities[self._negatives], probabilities[self._positives]
            negative = self._negatives[against.argmax()]
            positive = self._positives[towards.argmax()]
            chance = _positive_share(towards, against)
        return Reading(to_level(chance), predicted, label, labels[negative], labels[positive])

    def check_server_classes(self, labels: Sequence[str] | None) -> None:
        """Check the classes that the server lists, if it lists any."""
        if not labels:
            return
        known = {index for name in labels for index in self._vocabulary.find(name)}
        needed = self._named or ({self.labels[1]: [1]} if self.binary and known else {})
        for name, indices in needed.items():
            if known.isdisjoint(indices):
                close = Vocabulary(labels, {}).close_matches(name) or labels
                raise ConfigError(
                    f"the server has no class {name!r}, so it could never answer positive: "
                    f"map its name for that class (it has {close[0]!r:.60}) with --label-map"
                )
        self._shares_a_name = bool(known)
        self._server_classes = len(set(labels))
        self._server_positives = sum(
            self._is_positive(self._vocabulary.find(n)) for n in set(labels)
        )
        if not known:
            self._report_no_overlap(labels[0])

    def judge(self, reading: Reading, reply: Reply) -> Verdict:
        meant = self._vocabulary.find(reply.label)
        if not self._shares_a_name:
            self._shares_a_name = bool(meant) or any(map(self._vocabulary.find, reply.scores or ()))
        if not self._shares_a_name:
            self._report_no_overlap(reply.label)
            # Nothing tells which side the server's class is on, so the local side stands.
            positive = reading.level >= to_level(self.costs.break_even) if self.binary else None
            return Verdict(reply.label, positive, None)
        if self.binary and reply.scores:
            return self._weigh(reading, reply.scores)
        label = self._vocabulary.spelling(meant) or reply.label
        if not self.binary:
            return Verdict(label, None, float(reading.predicted in meant))
        positive = self._is_positive(meant)
        return Verdict(label, positive, float(positive))

    def _weigh(self, reading: Reading, scores: Mapping[str, float]) -> Verdict:
        sides: dict[bool, dict[str, float]] = {False: {}, True: {}}
        for name, score in scores.items():
            sides[self._is_positive(self._vocabulary.find(name))][name] = score
        chance = min(1.0, float(sum(sides[True].values())))
        against = sum(sides[False].values())
        if not against and chance >= (LEVELS - 1) / LEVELS:
            chance = 1.0  # An 8-bit softmax can say no more.
        elif len(self._positive) > 1 and self._server_classes:
            unnamed_positives = self._server_positives - len(sides[True])
            unnamed = self._server_classes - len(scores)
            chance = _with_share_of_loss(chance, against, unnamed_positives, unnamed)
        positive = self.costs.says_positive(chance)
        side = sides[positive]
        name = max(side, key=side.__getitem__) if side else reading.label(positive)
        label = self._vocabulary.spelling(self._vocabulary.find(name)) or name
        return Verdict(label, positive, chance)

    def _is_positive(self, indices: Iterable[int]) -> bool:
        return not self._positive.isdisjoint(indices)

    def _report_no_overlap(self, example: str) -> None:
        self._warn(
            "the server's labels (such as %.60r) do not match the model's (such as %.60r), so "
            "nothing is learned until one does: use the same names, or give --label-map",
            *(example, self.labels[-1]),
        )


def _positive_share(towards: NDArray[np.float32], against: NDArray[np.float32]) -> float:
    chance = float(towards.sum())
    if len(towards) == 1:
        return chance
    positive_zeros = len(towards) - int(np.count_nonzero(towards))
    zeros = positive_zeros + len(against) - int(np.count_nonzero(against))
    return _with_share_of_loss(chance, float(against.sum()), positive_zeros, zeros)


def _with_share_of_loss(chance: float, against: float, positive_zeros: int, zeros: int) -> float:
    # An 8-bit softmax rounds small probabilities to zero, and over 1,000 classes can lose half of
    # the total. Give the loss back evenly to the classes that were rounded away.
    lost = 1 - chance - against
    return chance + max(lost, 0) * positive_zeros / zeros if 0 < positive_zeros <= zeros else chance
