"""Where results go."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from edge_agent.outputs.base import Output, Queued
from edge_agent.outputs.lines import JsonLines

if TYPE_CHECKING:
    from edge_agent.config import Settings
    from edge_agent.observer import Observer

QUEUED_RESULTS = 10_000


def open_outputs(settings: Settings, observer: Observer, live: bool) -> Iterator[Output]:
    """The outputs that the settings name."""
    binary = observer.task.binary
    if settings.output:
        yield paced_for(JsonLines(settings.output), live)
    if settings.record:
        from edge_agent.outputs.recorder import Recorder

        yield paced_for(Recorder(settings.record, binary), live)
    if folder := settings.keep_dir:
        from edge_agent.outputs.keeper import Keeper

        features = observer.classifier.features
        keeper = Keeper(folder, settings.keep_mb * 1e6, features, observer.region)
        yield Queued(keeper, QUEUED_RESULTS)
    if settings.mqtt:
        from edge_agent.outputs.mqtt import Mqtt

        yield Mqtt(settings, binary)


def paced_for(output: Output, live: bool) -> Output:
    """Files can wait for a slow reader, and so lose nothing. A camera cannot."""
    return Queued(output, QUEUED_RESULTS) if live else output
