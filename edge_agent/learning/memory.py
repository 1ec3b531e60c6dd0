"""Which answers to keep when there is no room for more."""

from collections import Counter
from collections.abc import Container, Sequence

from edge_agent.learning.head import MAX_KEYS, Answer, Key

MAX_ANSWERS = 512
"""Each one adds to the time of every sample. Half as many again saved under 1% of the cost."""
MAX_ROW_ANSWERS = 384
"""A row takes a hundredth of a picture's time, so it can afford fewer."""
MAX_BYTES = 3_750_000
"""Two copies fit in 8 MB, as they must while one replaces the other on disk."""
KEPT_SHARE = 7 / 8
EXAMPLES_SHARE = 1 / 2
"""A user's examples are never thinned out, so they must leave room for the server's answers."""
SAFE_PER_CLASS = 16
"""A class's newest answers outlive the rest, so a common class cannot push a rare one out."""


def capacity(sample_bytes: int, *, rows: bool) -> int:
    return max(min(MAX_ROW_ANSWERS if rows else MAX_ANSWERS, MAX_BYTES // sample_bytes), 8)


def main_key(answer: Answer) -> Key:
    """The class or side that the server gave. It comes first."""
    return next(iter(answer))


def thinned(
    answers: Sequence[Answer], room: int, examples: Container[int] = ()
) -> dict[int, Answer]:
    """The answers that stay, by their places, leaving some room for new answers and new keys.

    Those at the places of `examples` stay before all others.
    """
    weights: Counter[Key] = Counter()
    for answer in reversed(answers):  # Among equals, the newest key stays.
        weights.update(answer)
    keys = {key for key, _ in weights.most_common(int(MAX_KEYS * KEPT_SHARE))}
    newer: Counter[Key] = Counter()
    safe: list[int] = []
    others: list[int] = []
    for place in reversed(range(len(answers))):
        if (key := main_key(answers[place])) in keys:
            newer[key] += 1
            (safe if newer[key] <= SAFE_PER_CLASS else others).append(place)
    ranked = sorted(safe + others, key=lambda place: place not in examples)
    staying = sorted(ranked[: int(room * KEPT_SHARE)])
    return {p: {key: share for key, share in answers[p].items() if key in keys} for p in staying}
