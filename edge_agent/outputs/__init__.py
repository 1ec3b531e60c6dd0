"""Where results and events go."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from edge_agent.config import Settings
from edge_agent.outputs.base import Claim, Output, Queued
from edge_agent.outputs.lines import EventLines, JsonLines, Recorder

if TYPE_CHECKING:  # Replay writes results too, and loads no model.
    from edge_agent.model.classifier import Classifier

QUEUED_RESULTS = 10_000
QUEUED_NOTIFICATIONS = 1000


def open_outputs(
    settings: Settings, classifier: "Classifier", claim: Claim | None, *, binary: bool, live: bool
) -> Iterator[Output]:
    """The outputs that the settings name. Those beyond the local network `claim` their bytes."""
    if settings.output:
        yield queued_if(live, JsonLines(settings.output))
    if settings.record:
        yield queued_if(live, Recorder(settings.record, binary))
    if settings.events:
        yield queued_if(live, EventLines(settings.events))
    if settings.webhook:
        from edge_agent.outputs.webhook import Webhook

        yield Queued(Webhook(settings.webhook, claim), QUEUED_NOTIFICATIONS)
    if folder := settings.keep_dir:
        from edge_agent.outputs.training_set import TrainingSet

        kept = TrainingSet(folder, settings.keep_mb * 1e6, classifier.features, classifier.region)
        # A program's own loop may be reading a camera.
        yield queued_if(live or settings.source is None, kept)
    if settings.mqtt:
        from edge_agent.outputs.mqtt import Mqtt

        mqtt = Mqtt(settings, binary, claim)
        # A claim can wait for the disk.
        yield Queued(mqtt, QUEUED_RESULTS) if claim else mqtt


def queued_if(live: bool, output: Output) -> Output:
    """Files can wait for a slow reader, and so lose nothing. A live camera cannot."""
    return Queued(output, QUEUED_RESULTS) if live else output
