"""What a back end is given and what it gives back."""

import os
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from msgspec import Struct
from PIL.Image import Image

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.columns import find_columns
from edge_agent.formats.escaping import first_few, mask_secrets
from edge_agent.formats.text import read_text
from edge_agent.formats.wire import Info, Reply
from edge_agent.model.classes import class_name, class_names
from edge_agent.model.images import Size, open_picture
from edge_agent.model.labels import parse_labels
from server_stub.config import ServerSettings

Value = TypeVar("Value")

MAX_DESCRIPTION_CHARACTERS = 1000


class Query(Struct, frozen=True):
    """One sample that the server was asked about."""

    sample_id: str | None
    payload: bytes | dict[str, float]
    """An encoded image, or a row's features by name."""
    score_tail: float = 1.0
    """The agent's limit on left-out probability. It applies if it is below the server's own."""


class Backend(ABC):
    """Answers queries, on `workers` threads at once. An unreadable sample is a SampleError.

    An HTTPException that `answer` raises is logged, and is the reply to all of its queries.
    """

    description: str
    info: Info
    workers: int
    max_batch = 1

    @abstractmethod
    def answer(self, queries: Sequence[Query]) -> Sequence[Reply | SampleError]:
        """One outcome for each of up to `max_batch` queries."""


def each(step: Callable[[Query], Value], queries: Sequence[Query]) -> list[Value | SampleError]:
    """Take a step for every query, so that a bad sample spoils only its own answer."""
    outcomes: list[Value | SampleError] = []
    for query in queries:
        try:
            outcomes.append(step(query))
        except SampleError as error:
            # A fresh error has no traceback, which would keep the decoded image alive.
            outcomes.append(SampleError(str(error)))
    return outcomes


def picture_of(query: Query, needed: Callable[[Size], Size] | None = None) -> Image:
    if not isinstance(query.payload, bytes):
        raise SampleError("the model takes images, not rows of numbers")
    return open_picture(query.payload, needed=needed)


def in_order(features: Mapping[str, float], names: Sequence[str]) -> list[float]:
    try:
        return [features[name] for name in names]
    except KeyError:
        pass
    # The agent sends the names as its table spells them.
    try:
        places = find_columns(list(features), names)
    except ConfigError as error:
        raise SampleError(str(error)) from None
    values = list(features.values())
    return [values[place] for place in places]


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def threads_per_worker(settings: ServerSettings) -> int:
    """Fewer workers than cores share the spare ones, which shortens each answer."""
    return max(1, usable_cores() // settings.workers) if settings.workers else 1


def listed_labels(settings: ServerSettings) -> list[str]:
    return parse_labels(read_text(settings.labels, "label file")) if settings.labels else []


def described_classes(settings: ServerSettings) -> dict[str, str]:
    """Each of --classes, with its description or else an empty one."""
    classes = dict.fromkeys(class_names(settings.classes), "")
    for name, text in settings.describe.items():
        if class_name(name) not in classes:
            raise ConfigError(
                f"--describe names {name!r:.60}, which is no class: "
                f"use one of {first_few(list(classes))}"
            )
        if len(text) > MAX_DESCRIPTION_CHARACTERS:
            raise ConfigError(
                f"{name!r:.60} has a description of over {MAX_DESCRIPTION_CHARACTERS} characters: "
                "shorten it"
            )
        classes[class_name(name)] = class_name(text)
    return classes


def describe_failure(error: BaseException) -> str:
    """One line, with the place but not the source code, which may hold an API key."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = mask_secrets(" ".join(str(error)[:1000].split()))
    return f"{type(error).__name__}: {message} ({frame.filename}, line {frame.lineno})"
