"""How alike two samples are, learned from which samples share an answer.

Likeness is exp(-d), where d is a weighted squared distance. Each view of a sample has a share of d,
and the shares climb the marginal likelihood of the answers (Rasmussen and Williams, Gaussian
Processes for Machine Learning, section 5.4). Layout then counts for digits, and texture for steel.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float32]
Features: TypeAlias = NDArray[Any]
"""One row for each sample. Pictures come as bytes, and rows of a table as floats."""

TYPICAL_DISTANCE = 0.5
"""The mean d between two samples. So wide a kernel is nearly linear, which suits deep features."""
FIRST_NOISE, MIN_NOISE, MAX_NOISE = 0.02, 0.005, 0.4
EVEN_SHARE = 0.05
"""This is spread evenly, so that a change shows in any view, and each can win back its share."""
MIN_ANSWERS_TO_TUNE = 12
TUNING_STEPS = 2
CHUNK_VALUES = 100_000
"""Bytes become floats this many at a time, which stay in the processor's cache."""


@dataclass(frozen=True)
class Metric:
    """The weight of each feature in the distance, and how far answers stray from a smooth rule."""

    view_sizes: Sequence[int]
    shares: Floats
    centre: Floats
    spreads: Floats
    """Per view, the mean squared distance between two samples."""
    noise: float = FIRST_NOISE

    @classmethod
    def even(cls, view_sizes: Sequence[int]) -> Self:
        ones = np.ones(len(view_sizes), np.float32)
        return cls(
            view_sizes, ones / np.float32(len(ones)), np.zeros(sum(view_sizes), np.float32), ones
        )

    @cached_property
    def weights(self) -> Floats:
        per_view = TYPICAL_DISTANCE * self.shares / self.spreads
        return np.repeat(per_view.astype(np.float32), self.view_sizes)

    def lengths(self, samples: Features) -> Floats:
        """Each sample's distance from the centre."""
        return np.concatenate([np.square(part) @ self.weights for part in self._centred(samples)])

    def distances(self, samples: Features, others: Features, their_lengths: Floats) -> Floats:
        """A row for each sample, with its distance from each of the others."""
        centred = samples.astype(np.float32) - self.centre
        pull = centred * (-2 * self.weights)
        # The many others are centred by algebra, which saves a pass over them.
        own = -0.5 * np.einsum("ij,ij->i", pull, centred) - pull @ self.centre
        parts = [pull @ part.T for part in _as_floats(others)]
        found: Floats = np.hstack(parts) if parts[1:] else parts[0]
        found += their_lengths
        found += own[:, None]
        np.maximum(found, 0, out=found)
        return found

    def scaled_to(self, samples: Features) -> Self:
        """The metric under which each view of these samples adds its share of the distance."""
        centred = replace(self, centre=samples.mean(axis=0, dtype=np.float64).astype(np.float32))
        variances = sum(np.square(part).sum(axis=0) for part in centred._centred(samples))
        variances = variances / max(len(samples) - 1, 1)
        if samples.dtype.kind == "f":
            # A column that seldom moves must not swamp the rest when it does, nor rounding count.
            ranges = np.ptp(samples, axis=0)
            variances += (ranges / 8) ** 2 + (centred.centre / 300) ** 2 + (ranges < 1e-12)
        else:
            variances += 1 / 12  # Rounding to bytes adds this much.
        return replace(centred, spreads=2 * self._per_view(variances))

    def tuned_to(self, samples: Features, targets: Floats) -> Self:
        """The metric after a few steps towards explaining `targets`, a row for each sample."""
        metric = self.scaled_to(samples)
        if len(samples) >= MIN_ANSWERS_TO_TUNE and targets.std(axis=0).max() > 0.01:
            for _ in range(TUNING_STEPS):
                metric = metric._step(samples, targets)
        return metric

    def _step(self, samples: Features, targets: Floats) -> Self:
        """Scale each share, and the noise, by the ratio of the two terms of its gradient."""
        lengths = self.lengths(samples)
        rows = [self.distances(part, samples, lengths) for part in _as_floats(samples)]
        likeness = np.exp(-np.vstack(rows))
        inverse = np.linalg.inv(likeness + self.noise * np.eye(len(samples), dtype=np.float32))
        fit = inverse @ targets
        seen = fit @ fit.T / (np.vdot(fit, targets) / len(samples))
        found, expected = (self._by_distance(samples, each * likeness) for each in (seen, inverse))
        ratios = np.divide(found, expected, out=np.ones_like(found), where=expected < 0)
        shares = self.shares * ratios.clip(0.5, 2)
        shares = (1 - EVEN_SHARE) * shares / shares.sum() + EVEN_SHARE / len(shares)
        noise = self.noise * np.clip(np.trace(seen) / np.trace(inverse), 0.5, 2)
        return replace(self, shares=shares, noise=float(np.clip(noise, MIN_NOISE, MAX_NOISE)))

    def _by_distance(self, samples: Features, pairs: Floats) -> Floats:
        """Per view, half the sum over all pairs of their weight times their squared distance."""
        laplacian = (np.diag(pairs.sum(axis=1)) - pairs).astype(np.float32)
        columns = (part - part.mean(axis=1, keepdims=True) for part in _as_floats(samples.T))
        return self._per_view(np.concatenate([(x @ laplacian * x).sum(axis=1) for x in columns]))

    def _per_view(self, per_feature: Any) -> Floats:
        starts = np.cumsum(self.view_sizes) - self.view_sizes
        return np.asarray(np.add.reduceat(per_feature, starts), np.float32)

    def _centred(self, samples: Features) -> Iterator[Floats]:
        return (part - self.centre for part in _as_floats(samples))


def _as_floats(samples: Features) -> Iterator[Floats]:
    step = max(CHUNK_VALUES // samples.shape[1], 1)
    for start in range(0, len(samples), step):
        yield samples[start : start + step].astype(np.float32, copy=False)
