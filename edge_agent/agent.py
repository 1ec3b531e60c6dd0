"""The agent: builds the parts that the settings ask for, and joins them."""

from __future__ import annotations

import itertools
import logging
import os
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

from edge_agent import systemd
from edge_agent.config import Settings
from edge_agent.dispatcher import Dispatcher, Listener
from edge_agent.errors import ConfigError
from edge_agent.futures import Promise
from edge_agent.given import Given, to_sample
from edge_agent.ledger import Ledger
from edge_agent.link.budget import Budget, parse_cap
from edge_agent.observer import Observation, Observer
from edge_agent.options import load_settings
from edge_agent.outputs import open_outputs
from edge_agent.outputs.status.document import Reporter
from edge_agent.outputs.status.recent import Recent
from edge_agent.outputs.status.serving import serving_status
from edge_agent.pump import Pump, Stopped
from edge_agent.records import Result
from edge_agent.repeat import RepeatGate
from edge_agent.sources import Source, open_source
from edge_agent.state import StateFolder
from edge_agent.upkeep import Upkeep

if TYPE_CHECKING:
    from edge_agent.link.link import Link
    from edge_agent.outputs.base import Output

log = logging.getLogger(__name__)

MOST_DEFAULT_THREADS = 4
CALLBACK_THREADS = 8
STOP_GRACE_S = 3.0


class Agent:
    """Classifies samples, and asks the server when the policy finds that worth the price.

    Takes a YAML file, the command line's options as keywords, or both; keywords win. A set-up that
    cannot work raises ConfigError. Use it in a `with` block, or call `close`. Thread-safe.
    """

    def __init__(self, config: str | Path | Settings | None = None, /, **options: Any) -> None:
        if not isinstance(config, Settings):
            config = load_settings(Settings, options, Path(config) if config else None)
        elif options:
            raise TypeError("give either Settings or keywords")
        self.settings = config
        self._stopping = False
        self._fatal: Exception | None = None
        self._ids = itertools.count(1)
        self._watchdog = systemd.Watchdog()
        self._pump: Pump | None = None
        self._source: Source | None = None
        self._dispatcher: Dispatcher
        with ExitStack() as resources:
            self._callbacks = resources.enter_context(ThreadPoolExecutor(CALLBACK_THREADS))
            self._assemble(resources)
            self._resources = resources.pop_all()

    def classify(self, sample: Given, id: str | None = None, *, live: bool = False) -> Result:
        """Answer one sample, waiting for the server if need be. See `submit`."""
        answer: SimpleQueue[Result] = SimpleQueue()
        self._take(sample, id, live, answer.put)
        return answer.get()

    def submit(self, sample: Given, id: str | None = None, *, live: bool = False) -> Future[Result]:
        """Run the local model now, and leave any offload to finish in the background.

        For an image model the sample is a Pillow image, a uint8 array (grey or RGB), an encoded
        file's bytes or its path; for a row model, a mapping by column name or a sequence. One that
        cannot be read gives a result with `error`. `live` marks a camera's frame: it never waits
        for a free slot, and an unchanged scene is not paid for twice.
        """
        promise = Promise(self._callbacks)
        self._take(sample, id, live, promise.keep)
        return promise.hand_over()

    def run(self, source: Source | None = None) -> None:
        """Classify the `source` setting into the outputs, until it ends or `stop` is called."""
        source = self._source = source or self._source
        if source is None:
            raise ConfigError("no source is given: give --source a file, a folder or a camera")
        is_quick = source.live or self.observer.classifier.features is not None
        threads = self.settings.threads or min(len(os.sched_getaffinity(0)), MOST_DEFAULT_THREADS)
        self._pump = Pump(
            partial(self.observer.observe, live=source.live),
            self._deliver_frame if source.live else self._deliver,
            lambda: self._stopping,
            1 if is_quick else threads,
        )
        self._dispatcher.on_delivered = source.done
        self._pump.run(source, self.settings.limit)
        self._drain()
        self._dispatcher.flush()
        self._raise_if_failed()

    def stop(self) -> None:
        """Make `run` return soon. Safe in a signal handler."""
        self._stopping = True
        for output in self._dispatcher.outputs:
            output.hurry()

    def add_output(self, output: Output) -> None:
        with self._dispatcher.lock:
            self._dispatcher.outputs.append(output)

    def status(self) -> dict[str, Any]:
        """What it has learned and spent, as `edge-agent status --json` prints it."""
        return self._reporter.status()

    def close(self) -> None:
        """Finish or fall back the offloads in flight, then save."""
        if not self._stopping and self._link:
            self._link.drain(self.settings.deadline)
        self._stopping = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def live(self) -> bool:
        return self._source is not None and self._source.live

    @property
    def expected_samples(self) -> int | None:
        """How many samples this run should bring, if that is known."""
        lengths = (self._source.length if self._source else None, self.settings.limit)
        return min((length for length in lengths if length is not None), default=None)

    def _assemble(self, resources: ExitStack) -> None:
        """The parts close in the reverse of this order."""
        settings = self.settings
        settings.check_paths()
        caps = [parse_cap(text) for text in settings.budget]
        self.observer = Observer(settings)
        task, pricing = self.observer.task, self.observer.pricing
        settings.require_server()
        self._folder = None
        if settings.state_dir:
            identity = {"model": self.observer.classifier.fingerprint}
            folder = StateFolder(settings.state_dir, identity | {"task": task.fingerprint})
            self._folder = resources.enter_context(closing(folder))
        elif caps:
            log.warning("without --state-dir, the budget starts afresh with each run")
        if settings.source is not None:
            self._source = resources.enter_context(self._open_source(settings.source))

        build = partial(
            settings.build_policy, settings.policy, pricing.costs, self.expected_samples
        )
        self._policy = self._folder.restored(build) if self._folder else build()
        self.ledger = self._folder.ledger if self._folder else Ledger()
        self._samples_before = self._samples_paced = self._samples_saved = self.ledger.samples
        self._budget = Budget(caps, self._folder.budget_store if self._folder else None)
        resources.callback(self._budget.save, final=True)
        self._link = self._open_link() if settings.offloads else None
        self._dispatcher = Dispatcher(
            task,
            self._policy,
            pricing,
            self._link,
            RepeatGate(settings.repeat_seconds),
            self.ledger,
        )
        self._reporter = self._make_reporter()
        resources.enter_context(serving_status(settings, self._reporter))
        resources.callback(self._save)
        resources.callback(self._dispatcher.close_outputs)
        if self._link:
            resources.callback(self._link.close, STOP_GRACE_S)
            self._link.greet()
            self._raise_if_failed()
        for output in open_outputs(settings, self.observer, self.live):
            self.add_output(output)
        # A short run can end before the first tick, so it is paced by its samples too.
        self._pace_every = max((self.expected_samples or 100_000) // 100, 1) if caps else 0
        if caps or self._folder:
            self._pace()
            resources.enter_context(closing(Upkeep(self._pace, self._save, self._fail)))

    def _make_reporter(self) -> Reporter:
        settings = self.settings
        recent = Recent(self.observer.region, pictures=bool(settings.listen))
        if settings.listen or settings.state_dir:
            self.add_output(recent)

        def surroundings() -> dict[str, Any]:
            outputs = [output for output in self._dispatcher.outputs if output is not recent]
            return {
                "model": Path(settings.model or "").name,
                "cost_source": self.observer.pricing.source,
                "link": self._link.health() if self._link else None,
                "link_bytes": self._budget.bytes_sent,
                "budget": self._budget.status(),
                "dropped_frames": self._source.dropped if self._source else 0,
                "dropped_results": {output.name: output.dropped for output in outputs},
            }

        return Reporter(self.ledger, self._policy, self._dispatcher.lock, recent, surroundings)

    def _open_source(self, name: str) -> Source:
        return open_source(
            name,
            features=self.observer.classifier.features,
            watch=self.settings.watch,
            fps=self.settings.fps,
            state_dir=self.settings.state_dir,
            idle=self._idle,
        )

    def _open_link(self) -> Link:
        from edge_agent.link.connect import open_link

        return open_link(self.settings, self.observer, self._budget, self._fail)

    def _take(self, given: Given, id: str | None, live: bool, listener: Listener) -> None:
        self._raise_if_failed()
        if self._stopping:
            raise RuntimeError("the agent has stopped")
        sample_id = str(next(self._ids) if id is None else id)
        sample = to_sample(given, sample_id, self.observer.classifier.features)
        observation = self.observer.observe(sample, live)
        self._dispatcher.dispatch(observation, None if live else self._keep_waiting, listener)

    def _deliver(self, observation: Observation) -> None:
        self._watchdog.feed()
        self._dispatcher.dispatch(observation, self._keep_waiting)
        if self.settings.in_flight == 1:
            self._drain()
        if self._pace_every and self.ledger.samples >= self._samples_paced + self._pace_every:
            self._pace()

    def _deliver_frame(self, observation: Observation) -> None:
        self._watchdog.feed()
        self._dispatcher.dispatch(observation, None)

    def _idle(self) -> None:
        self._watchdog.feed()
        if self._pump:
            self._pump.catch_up()
            self._dispatcher.flush()
            if self._stopping:
                raise Stopped

    def _keep_waiting(self) -> bool:
        self._watchdog.feed()
        return not self._stopping

    def _drain(self) -> None:
        while self._link and self._keep_waiting() and not self._link.drain(0.25):
            pass

    def _pace(self) -> None:
        if not self._budget.has_caps:
            return
        with self._dispatcher.lock:
            samples, expected = self.ledger.samples, self.expected_samples
            left = None if expected is None else expected - (samples - self._samples_before)
            self._policy.pace(self._budget.pace(samples - self._samples_paced, left))
            self._samples_paced = samples

    def _save(self) -> None:
        if self._folder is None or self.ledger.samples == self._samples_saved:
            return
        with self._dispatcher.lock:
            samples = self.ledger.samples
            snapshot = self._folder.snapshot(self._policy, self.status())
        if self._folder.save(snapshot):
            self._samples_saved = samples
        self._budget.save(final=False)

    def _fail(self, error: Exception) -> None:
        """Carry an error from a background thread to the caller's."""
        self._fatal = self._fatal or error
        self.stop()

    def _raise_if_failed(self) -> None:
        if self._fatal:
            raise self._fatal
