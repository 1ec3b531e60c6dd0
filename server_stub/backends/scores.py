"""From a model's probabilities to a reply that is small, yet right to sum over."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.formats.wire import Reply

MIN_SCORES = 5
# Keeps a reply within what agents accept, even from a model of 21,000 classes.
MAX_SCORES = 2000
DECIMALS = 6


class Scorer:
    """Names the likeliest classes, until at most `tail` of the probability is left out.

    A sum over any set of classes is then short by at most `tail`. A fixed top five would not do:
    a blurred dog spreads over dozens of breeds.
    """

    def __init__(self, labels: Sequence[str], tail: float) -> None:
        positions = {name: position for position, name in enumerate(dict.fromkeys(labels))}
        self._names = list(positions)
        self._name_of_output = np.array([positions[label] for label in labels])
        self._tail = tail

    def reply(self, probabilities: ArrayLike, asked_tail: float = 1.0) -> Reply:
        # Outputs that share a name add up.
        by_name = np.bincount(self._name_of_output, np.asarray(probabilities, dtype=np.float64))
        if not np.isfinite(by_name).all():
            raise ArithmeticError("the model's output is not finite")
        # Quantized outputs are mostly zero, and need no sorting.
        candidates = np.flatnonzero(by_name) if by_name.any() else np.arange(1)
        ranking = candidates[np.argsort(-by_name[candidates], kind="stable")]
        ranked = by_name[ranking]
        mass_from_here_on = np.cumsum(ranked[::-1])
        needed = int(np.count_nonzero(mass_from_here_on > min(self._tail, asked_tail)))
        count = min(max(needed, MIN_SCORES), MAX_SCORES)
        names = [self._names[position] for position in ranking[:count].tolist()]
        scores = np.minimum(ranked[:count], 1).round(DECIMALS).tolist()
        return Reply(names[0], scores[0], scores=dict(zip(names, scores, strict=True)))
