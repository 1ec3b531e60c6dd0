"""An agent as a process: standard output, signals, systemd, the summary and the exit status."""

import contextlib
import copy
import logging
import signal
import sys
from collections.abc import Iterator
from typing import Any

from edge_agent import systemd
from edge_agent.agent import Agent
from edge_agent.config import Settings
from edge_agent.errors import EXIT_UNREADABLE_SAMPLES, ConfigError
from edge_agent.outputs import paced_for
from edge_agent.outputs.lines import JsonLines
from edge_agent.sources import Source

log = logging.getLogger(__name__)

_COUNTS = {
    "local": "answered locally",
    "offloads": "by the server",
    "repeats": "repeated for an unchanged scene",
    "fallbacks": "fell back",
    "errors": "unreadable",
}


def classify_source(settings: Settings) -> int:
    if settings.source is None:
        raise ConfigError(
            "no source is given: add --source with a file, a folder or a camera, "
            "or leave out --model to run the demo"
        )
    agent = Agent(settings)
    log.info("%s", agent.observer.classifier.describe())
    if settings.offloads:
        log.info("%s", agent.observer.pricing.describe())
    before = copy.copy(agent.ledger)
    serve(agent, show_results=True)
    after = agent.status()
    spent = {
        key: after[key] - getattr(before, key) for key in ("samples", "channel_cost", *_COUNTS)
    }
    log.info("%s", _summary(spent, after))
    incomplete = spent["errors"] or after["dropped_results"].get(JsonLines.name)
    return EXIT_UNREADABLE_SAMPLES if incomplete and not (agent.live or settings.watch) else 0


def serve(agent: Agent, source: Source | None = None, *, show_results: bool) -> None:
    """Run the agent to the end of its source, or to a signal, and close it."""
    # A reader that has gone, as `head` does, ends the run as cleanly as a signal.
    with contextlib.suppress(BrokenPipeError), _stopping_on_signals(agent), agent:
        wants_stdout = agent.settings.output is None
        if wants_stdout and not sys.stdout.isatty():
            agent.add_output(paced_for(JsonLines(None), agent.live))
        show_results &= wants_stdout and sys.stdout.isatty()
        if show_results or sys.stderr.isatty():
            from edge_agent.outputs.terminal import Progress

            progress = Progress(agent.expected_samples, show_results=show_results)
            agent.add_output(paced_for(progress, agent.live))
        systemd.notify("READY=1")
        agent.run(source)
        systemd.notify("STOPPING=1")


@contextlib.contextmanager
def _stopping_on_signals(agent: Agent) -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        agent.stop()
        if number == signal.SIGINT:  # A second Ctrl-C ends it at once.
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    previous = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _summary(spent: dict[str, Any], status: dict[str, Any]) -> str:
    counts = [f"{spent[key]:,} {words}" for key, words in _COUNTS.items() if spent[key]]
    parts = [
        f"{spent['samples']:,} sample"
        + "s" * (spent["samples"] != 1)
        + ": " * bool(counts)
        + ", ".join(counts)
    ]
    if status["link"]:
        parts.append(f"channel cost {spent['channel_cost']:,.6g} by {status['cost_source']}")
    if status["dropped_frames"]:
        parts.append(f"{status['dropped_frames']:,} frames dropped")
    parts += (
        f"{n:,} lost by the {name} output" for name, n in status["dropped_results"].items() if n
    )
    return "; ".join(parts)
