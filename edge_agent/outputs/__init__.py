"""Where results go."""

from collections.abc import Iterator

from edge_agent.config import Settings
from edge_agent.model.task import Task
from edge_agent.outputs.base import Output, Queued
from edge_agent.outputs.lines import JsonLines

QUEUED_RESULTS = 10_000


def open_outputs(settings: Settings, task: Task, live: bool) -> Iterator[Output]:
    """The outputs that the settings name."""
    if settings.output:
        yield paced_for(JsonLines(settings.output), live)
    if settings.record:
        from edge_agent.outputs.recorder import Recorder

        yield paced_for(Recorder(settings.record, task.binary), live)


def paced_for(output: Output, live: bool) -> Output:
    """Files can wait for a slow reader, and so lose nothing. A camera cannot."""
    return Queued(output, QUEUED_RESULTS) if live else output
