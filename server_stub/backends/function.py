"""A user's Python function, for any other model or a paid API."""

import asyncio
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from numbers import Integral
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats.wire import MAX_LABEL_CHARACTERS, ClassName, Info, Reply, Side
from edge_agent.model.images import open_picture
from server_stub.backends.base import (
    Backend,
    Query,
    describe_failure,
    each,
    in_order,
    listed_labels,
)
from server_stub.backends.scores import Scorer
from server_stub.config import ServerSettings


class _Wants(msgspec.Struct, forbid_unknown_fields=True):
    """What a function may state in its attribute `wants`."""

    columns: list[str] | None = None
    labels: list[ClassName] = []
    picture_size: tuple[Side, Side] | None = None


class FunctionBackend(Backend):
    """Calls `function(sample)` with an upright RGB image, or with a row's features by name."""

    def __init__(self, reference: str, settings: ServerSettings) -> None:
        self._function = _load_function(reference)
        wants = _read_wants(self._function, reference)
        self._labels = listed_labels(settings) or wants.labels
        self._tail = settings.score_tail
        # Few people's functions are safe to call from several threads.
        self.workers = settings.workers or 1
        self.info = Info(self._labels or None, wants.picture_size, features=wants.columns)
        self.description = f"answering with the function {reference}"

    def answer(self, queries: Sequence[Query]) -> Sequence[Reply | SampleError]:
        return each(self._call, queries)

    def _call(self, query: Query) -> Reply:
        payload, columns = query.payload, self.info.features
        if columns and isinstance(payload, dict):
            payload = dict(zip(columns, in_order(payload, columns), strict=True))
        outcome = self._function(open_picture(payload) if isinstance(payload, bytes) else payload)
        if inspect.iscoroutine(outcome):
            outcome = asyncio.run(outcome)
        if isinstance(outcome, str):
            return Reply(_name(outcome))
        if isinstance(outcome, Integral | np.bool_):
            return Reply(self._name_of_class(int(outcome)))
        if isinstance(outcome, Mapping) and outcome:
            return self._scored([_name(key) for key in outcome], list(outcome.values()), query)
        if self._labels and np.size(outcome) == len(self._labels):
            return self._scored(self._labels, outcome, query)
        raise TypeError(
            f"the function returned this {type(outcome).__name__}: it must return a class name or "
            "number, a dict of probabilities by name, or one probability for each of --labels"
        )

    def _name_of_class(self, number: int) -> str:
        if not self._labels:
            return str(number)
        if not 0 <= number < len(self._labels):
            raise ValueError(f"the function returned class {number}, which --labels lacks")
        return self._labels[number]

    def _scored(self, names: Sequence[str], values: Any, query: Query) -> Reply:
        probabilities = np.asarray(values, dtype=np.float64).ravel()
        if not np.all((probabilities >= 0) & (probabilities <= 1.001)):
            raise ValueError("the function must return probabilities from 0 to 1, not logits")
        return Scorer(names, self._tail).reply(probabilities, query.score_tail)


def _name(label: object) -> str:
    name = str(label).strip().encode(errors="replace").decode()
    if not 0 < len(name) <= MAX_LABEL_CHARACTERS:
        raise ValueError(f"a class name must have 1 to {MAX_LABEL_CHARACTERS} characters")
    return name


def _read_wants(function: object, reference: str) -> _Wants:
    try:
        stated = msgspec.to_builtins(getattr(function, "wants", {}), enc_hook=lambda v: v.tolist())
        wants = msgspec.convert(stated, _Wants)
    except (msgspec.ValidationError, AttributeError) as error:
        raise ConfigError(
            f"cannot use {reference}.wants ({error}): give a dict with any of `columns` and "
            "`labels`, as lists of names, and `picture_size`, as (width, height)"
        ) from None
    if wants.columns and wants.picture_size:
        raise ConfigError(f"{reference} wants both columns and a picture size: remove one")
    return wants


def _load_function(reference: str) -> Callable[[Any], Any]:
    source, _, name = reference.rpartition(":")
    if not (source and name):
        raise ConfigError(f"--function cannot be {reference}: give FILE.py:NAME or MODULE:NAME")
    path = Path(source).expanduser().absolute()
    if source.endswith(".py") and not path.is_file():
        raise ConfigError(f"there is no file {source}: give --function the path of a Python file")
    try:
        sys.path.append(str(path.parent if source.endswith(".py") else Path.cwd()))
        module = _import_file(path) if source.endswith(".py") else import_module(source)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"cannot import {source}: {describe_failure(error)}") from error
    function: Callable[[Any], Any] | None = getattr(module, name, None)
    if not callable(function):
        raise ConfigError(f"{source} has no function {name}: correct the name after the colon")
    return function


def _import_file(path: Path) -> object:
    # A name of its own, since the file may be called `json.py` or `token.py`.
    spec = spec_from_file_location(f"edge_function_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
