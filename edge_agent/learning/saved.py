"""What a learner knows, as the bytes of a NumPy archive, which has a checksum for each part."""

import io
import zipfile
from collections import Counter
from dataclasses import fields
from functools import partial
from typing import Any

import msgspec
import numpy as np

from edge_agent.formats.identity import keeps_answers, sides_in
from edge_agent.learning.calibration import Calibration
from edge_agent.learning.curiosity import Traffic
from edge_agent.learning.head import Head, Key
from edge_agent.learning.learner import Knowledge, Learner
from edge_agent.learning.metric import Metric

_METRIC_ARRAYS = ("shares", "centre", "spreads")
_CALIBRATION_ARRAYS = [each.name for each in fields(Calibration) if each.name != "slip_rate"]


class _Figures(msgspec.Struct):
    """All that is not an array. JSON has no keys but text, so a mapping is a list of pairs."""

    identity: dict[str, str]
    view_sizes: list[int]
    noise: float
    slip_rate: float
    traffic: Traffic
    answers: int
    refit_at: int
    counts: list[tuple[Key, int]]
    kept: list[list[tuple[Key, float]]]
    examples: dict[int, str] = {}


def pack(learner: Learner, identity: dict[str, str]) -> bytes:
    """`identity` holds the fingerprints of the model and the task."""
    known = learner.knowledge
    head, calibration = known.head, known.calibration
    figures = _Figures(
        identity=identity,
        view_sizes=list(head.metric.view_sizes),
        noise=head.metric.noise,
        slip_rate=calibration.slip_rate,
        traffic=learner.traffic,
        answers=known.answers,
        refit_at=known.refit_at,
        counts=[*known.counts.items()],
        kept=[[*answer.items()] for answer in head.answers],
        examples=known.examples,
    )
    arrays = {name: getattr(head.metric, name) for name in _METRIC_ARRAYS}
    arrays |= {name: getattr(calibration, name) for name in _CALIBRATION_ARRAYS}
    text, archive = np.frombuffer(msgspec.json.encode(figures), np.uint8), io.BytesIO()
    np.savez(archive, figures=text, samples=head.samples, **arrays)
    return archive.getvalue()


def unpack(content: bytes, learner: Learner, identity: dict[str, str]) -> None:
    """Give a new learner what `pack` saved. Raises ValueError, and then changes nothing."""
    blank = learner.knowledge.head
    try:
        with np.load(io.BytesIO(content)) as archive:
            figures = msgspec.json.decode(archive["figures"].tobytes(), type=_Figures)
            is_same_shape = figures.view_sizes == [*blank.metric.view_sizes]
            if not (is_same_shape and keeps_answers(figures.identity, identity)):
                raise ValueError("they belong to another model or task")
            metric_arrays = {name: archive[name] for name in _METRIC_ARRAYS}
            arrays = {name: archive[name] for name in _CALIBRATION_ARRAYS}
            head = Head(
                Metric(figures.view_sizes, noise=figures.noise, **metric_arrays), blank.room
            )
            rekeyed = partial(_rekeyed, sides_in(figures.identity), sides_in(identity))
            head = head.extended(archive["samples"], [*map(rekeyed, figures.kept)])
    except (zipfile.BadZipFile, EOFError, KeyError, OSError, RuntimeError, TypeError) as error:
        raise ValueError("the file is damaged") from error
    calibration = Calibration(slip_rate=figures.slip_rate, **arrays)
    counts = Counter(rekeyed(figures.counts))
    learner.knowledge = Knowledge(
        head, calibration, figures.answers, counts, figures.refit_at, figures.examples
    )
    learner.traffic = figures.traffic


def _rekeyed(
    old_sides: dict[str, bool], new_sides: dict[str, bool], pairs: list[tuple[Key, Any]]
) -> dict[Key, Any]:
    """Two classes are learned as sides. Those may have been swapped, or joined by a third."""
    names: dict[Key, str] = {side: name for name, side in old_sides.items()}
    return {new_sides.get(names[k], names[k]) if k in names else k: value for k, value in pairs}
