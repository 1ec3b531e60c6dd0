"""An agent as a process: standard output, signals, systemd, the summary and the exit status."""

import contextlib
import logging
import signal
import sys
from collections.abc import Iterator

from edge_agent.agent import Agent
from edge_agent.config import Settings
from edge_agent.errors import EXIT_INCOMPLETE, ConfigError
from edge_agent.outputs import queued_if
from edge_agent.outputs.lines import JsonLines
from edge_agent.sources import Source
from edge_agent.status.document import Status
from edge_agent.status.terminal import answer_counts, losses, unmatched
from edge_agent.system import systemd

log = logging.getLogger(__name__)


def classify_source(settings: Settings) -> int:
    if settings.source is None:
        raise ConfigError(
            "no source is given: add --source with a file, a folder or a camera, "
            "or leave out --model to run the demo"
        )
    agent = Agent(settings)
    log.info("%s", agent.local_model.classifier.describe())
    if settings.offloads:
        log.info("%s", agent.local_model.pricing.describe())
    before = agent.reporter.status()
    serve(agent, show_results=True)
    after = agent.reporter.status()
    log.info("%s", _summary(before, after, agent.skipped_clips))
    incomplete = after.errors > before.errors or has_lost_results(after)
    return EXIT_INCOMPLETE if incomplete and not (agent.live or settings.watch) else 0


def has_lost_results(status: Status) -> bool:
    """Kept samples are no results, and stop at the user's own cap."""
    return any(count for name, count in status.dropped_results.items() if name != "keep")


def serve(agent: Agent, source: Source | None = None, *, show_results: bool) -> None:
    """Run the agent to the end of its source, or to a signal, and close it."""
    # A reader that has gone, as `head` does, ends the run as cleanly as a signal.
    with contextlib.suppress(BrokenPipeError), _stopping_on_signals(agent), agent:
        wants_stdout = agent.settings.output is None
        if wants_stdout and not sys.stdout.isatty():
            agent.add_output(queued_if(agent.live, JsonLines(None)))
        show_results &= wants_stdout and sys.stdout.isatty()
        if show_results or sys.stderr.isatty():
            from edge_agent.outputs.terminal import Progress

            progress = Progress(agent.expected_samples, show_results=show_results)
            agent.add_output(queued_if(agent.live, progress))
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


def _summary(before: Status, after: Status, skipped_clips: int) -> str:
    samples, counts = after.samples - before.samples, answer_counts(after, since=before)
    parts = [f"{samples:,} sample" + "s" * (samples != 1) + (f": {counts}" if counts else "")]
    if after.link:
        paid = after.channel_cost - before.channel_cost
        parts.append(f"channel cost {paid:,.6g} by {after.cost_source}")
    if after.history and before.history:
        late = after.history.answered_late - before.history.answered_late
        parts += [f"{late:,} answered late"] * bool(late)
        parts += [f"{after.waiting:,} waiting for the server"] * bool(after.waiting)
    if skipped_clips:
        parts.append(
            f"{skipped_clips:,} video clip{'s' * (skipped_clips > 1)} skipped: see --clips"
        )
    return "; ".join(parts + losses(after) + unmatched(after))
