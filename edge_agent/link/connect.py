"""Builds the link that the settings describe."""

import os
import ssl
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

import msgspec

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.formats import wire
from edge_agent.link.budget import Budget
from edge_agent.link.client import MAX_INFO_BYTES, Client, status_error
from edge_agent.link.dialect import Dialect, NativeDialect, base_url
from edge_agent.link.failure import LinkError
from edge_agent.link.link import Link
from edge_agent.link.one_off import checked_url, exchange_once
from edge_agent.link.transport import Request, Transport
from edge_agent.model.classifier import Classifier
from edge_agent.model.task import Task
from edge_agent.system.access import TOKEN_VARIABLE, read_token

_NO_SUCH_PAGE = (404, 405, 501)


def open_link(
    settings: Settings,
    classifier: Classifier,
    task: Task,
    budget: Budget,
    on_fatal: Callable[[Exception], None],
    keep_waiting: Callable[[], bool] = lambda: True,
) -> Link:
    def on_info(info: wire.Info) -> None:
        _require_same_kind(classifier, info)
        task.check_server_classes(info.labels)

    client = Client(_dialect_for(settings, classifier, task), budget, settings.deadline, on_info)
    transports = transport_maker(settings)
    return Link(client, transports, settings.deadline, settings.in_flight, on_fatal, keep_waiting)


def ask_for_classes(settings: Settings) -> list[str]:
    """The classes that the server lists, if any, under the agent's names. Raises LinkError."""
    request = Request("GET", base_url(server_url(settings)) + wire.INFO_PATH)
    transport = transport_maker(settings)()
    response = exchange_once(transport, request, settings.deadline, MAX_INFO_BYTES)
    if response.status in _NO_SUCH_PAGE:
        return []
    if response.status != 200:
        raise status_error(response)
    try:
        labels = wire.decode(response.body, wire.Info).labels or []
    except msgspec.DecodeError:
        raise LinkError("malformed", "the reply is not edge-server's") from None
    return [*dict.fromkeys(settings.label_map.get(label, label) for label in labels)]


def _require_same_kind(classifier: Classifier, info: wire.Info) -> None:
    ours, theirs = ("images", "rows") if classifier.fit else ("rows", "images")
    if info.features if classifier.fit else info.input_size:
        raise ConfigError(
            f"the local model reads {ours} and the server's reads {theirs}: "
            f"give the server a model for {ours}"
        )


def _dialect_for(settings: Settings, classifier: Classifier, task: Task) -> Dialect:
    url = server_url(settings)
    if settings.speaks_open_inference:
        from edge_agent.link.open_inference import OpenInferenceDialect

        return OpenInferenceDialect(url, classifier, settings)
    for name in ("server_labels", "server_mean", "server_std", "server_input"):
        if getattr(settings, name):
            raise ConfigError(
                f"--{name.replace('_', '-')} is for a URL that ends in /v2/models/NAME: remove it, "
                "since edge-server knows its own model"
            )
    return NativeDialect(url, classifier, task.costs)


def server_url(settings: Settings) -> str:
    return checked_url(settings.server or "", "server", "http://myserver:8000", TOKEN_VARIABLE)


def transport_maker(settings: Settings) -> Callable[[], Transport]:
    authority = str(settings.ca_file or os.environ.get("REQUESTS_CA_BUNDLE", ""))
    if settings.ca_file:
        try:
            ssl.create_default_context(cafile=authority)
        except OSError as error:
            raise ConfigError(
                f"cannot read a certificate from {authority}: give --ca-file a PEM file"
            ) from error
    token = read_token(settings.token_file)
    if token and urlsplit(server_url(settings)).username is not None:
        raise ConfigError("a user in the server's URL would be sent in place of the token: use one")
    return partial(Transport, token, authority or None)
