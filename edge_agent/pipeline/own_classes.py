"""Settles the model and the classes where the user left them out."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from edge_agent.config import Settings
from edge_agent.errors import ConfigError, NotYetError
from edge_agent.formats.escaping import first_few, printable
from edge_agent.formats.identity import classes_in
from edge_agent.link.budget import Budget, parse_cap
from edge_agent.link.failure import LinkError
from edge_agent.model.bundled import DEFAULT_MODEL
from edge_agent.model.classes import MAX_CLASSES
from edge_agent.model.imagenet import GROUPS
from edge_agent.model.names import folded
from edge_agent.pipeline.example_folder import find_examples
from edge_agent.storage.state import STATE_FILE, read_saved
from edge_agent.storage.store import DamagedError, Store

log = logging.getLogger(__name__)


AnySettings = TypeVar("AnySettings", bound=Settings)


def completed(settings: AnySettings) -> AnySettings:
    """The classes are those of --classes, --examples, --model or the server, in that order."""
    classes, model = settings.classes, settings.model
    if settings.examples and not settings.learns:
        raise ConfigError("--examples are there to be learned: remove --no-learn")
    if settings.examples and not classes:
        classes = tuple(find_examples(settings.examples).by_class)
    if model is None and (classes or settings.source or settings.server):
        model = DEFAULT_MODEL
        if not classes and settings.learn is not False and not settings.speaks_open_inference:
            classes = _inherited_classes(settings)
            if classes:
                log.info("the classes are %s", printable(first_few(classes)))
    return replace(settings, classes=classes, model=model)


def _inherited_classes(settings: Settings) -> tuple[str, ...]:
    """The server's, or else the last run's, so that an outage at boot changes nothing."""
    saved = _saved_classes(settings)
    if not (settings.server and settings.offloads):
        return saved or ()
    # The budget is kept with the state, which cannot be opened before the classes are known.
    if saved is not None and Budget([*map(parse_cap, settings.budget)]).caps_bytes:
        return saved
    from edge_agent.link.connect import ask_for_classes

    try:
        listed = ask_for_classes(settings)
    except LinkError as error:
        if saved is not None:
            return saved
        raise NotYetError(
            f"cannot ask the server for its classes ({error}): start it first, name them with "
            f"--classes, or give --model {DEFAULT_MODEL} for that model's"
        ) from None
    if not listed:
        return saved or ()
    if len(listed) == 1:
        raise ConfigError(f"the server has only the class {listed[0]!r:.60}: give it two or more")
    # A group such as `dog` is made of the model's classes, whichever of them the server has.
    groups = (GROUPS.keys() & map(folded, settings.positive)) - set(map(folded, listed))
    return () if groups or len(listed) > MAX_CLASSES else tuple(listed)


def _saved_classes(settings: Settings) -> tuple[str, ...] | None:
    """None if there was no last run, and empty if it had the model's classes."""
    with suppress(DamagedError):
        if settings.state_dir and (saved := read_saved(Store(settings.state_dir / STATE_FILE))):
            return classes_in(saved.identity)
    return None
