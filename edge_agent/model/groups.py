"""The chance that a sample belongs to a group of classes, such as the 118 breeds of dog."""

import numpy as np
from numpy.typing import NDArray

MAX_DOUBT_A_CLASS = 0.01
"""Up to here a class's probability counts as doubt. The rest of it is something recognised."""
ORDINARY_DOUBT, BLANK_DOUBT = 0.7, 0.8
"""Up to the first, a group's sum is good evidence. From the second, nothing was recognised."""
DOUBT_MARGIN = 4
"""Doubt falls unevenly, so a group can get up to this many times its even share of it."""


def group_chance(inside: NDArray[np.float32], outside: NDArray[np.float32]) -> float:
    """The sum of the group's probabilities, less what mere doubt would have given it.

    A model that recognises nothing spreads its probability over all classes, and a large group
    collects enough of that to pass a low break-even point. The group never falls below its
    likeliest class, and the sum stands for a model of under 100 classes.
    """
    total = float(inside.sum())
    if len(inside) < 2 or not len(outside):
        return total
    classes = len(inside) + len(outside)
    # An 8-bit softmax rounds small probabilities to zero, and over 1,000 classes can lose half of
    # the total. Give the loss back evenly to the classes that were rounded away.
    zeros_inside, zeros_outside = (len(p) - int(np.count_nonzero(p)) for p in (inside, outside))
    lost = max(1 - total - float(outside.sum()), 0) / max(zeros_inside + zeros_outside, 1)
    total += lost * zeros_inside
    if classes * MAX_DOUBT_A_CLASS < 1:
        return total
    faint = float(np.minimum(outside, MAX_DOUBT_A_CLASS).sum())
    faint += min(lost, MAX_DOUBT_A_CLASS) * zeros_outside
    doubt = faint / len(outside) * classes
    blankness = min(max((doubt - ORDINARY_DOUBT) / (BLANK_DOUBT - ORDINARY_DOUBT), 0), 1)
    from_doubt = min(DOUBT_MARGIN * min(len(inside), len(outside)) / classes, total)
    return max(total - blankness * from_doubt, float(inside.max()))
