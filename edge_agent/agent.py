"""The agent: builds the parts that the settings ask for, and joins them."""

import itertools
import logging
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.events.visits import MAX_GAP_S
from edge_agent.formats.escaping import name_as_id
from edge_agent.formats.options import load_settings
from edge_agent.link.budget import Budget, parse_cap
from edge_agent.outputs import open_outputs
from edge_agent.outputs.base import Output
from edge_agent.pipeline.answer_saver import AnswerSaver
from edge_agent.pipeline.archive import Archive
from edge_agent.pipeline.callers import FutureResult, OpenCalls
from edge_agent.pipeline.decider import Decider
from edge_agent.pipeline.delivery import Delivery
from edge_agent.pipeline.examples import learn_examples
from edge_agent.pipeline.local_model import LocalModel, Observation
from edge_agent.pipeline.lookout import Lookout
from edge_agent.pipeline.own_classes import completed
from edge_agent.pipeline.pump import Pump, Stopped
from edge_agent.pipeline.reporter import Reporter
from edge_agent.pipeline.router import Router
from edge_agent.pipeline.study import Study
from edge_agent.pipeline.upkeep import Upkeep
from edge_agent.records import Entry, Result, Sample
from edge_agent.sources import Source, open_source
from edge_agent.sources.caller import SampleInput, to_sample
from edge_agent.status.ledger import Ledger
from edge_agent.status.local_socket import answering
from edge_agent.storage.state import StateFolder
from edge_agent.system import systemd

log = logging.getLogger(__name__)

MAX_DEFAULT_THREADS = 4
MAX_CALLBACK_THREADS = 64
STOP_GRACE_S = 3.0
MAX_VIDEO_LEAD_S = 0.45
"""A video runs no further ahead of its answers, or a visit would be over before it was settled."""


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
        self.settings = completed(config)
        self._stopping = False
        self._fatal: Exception | None = None
        self._ids = itertools.count(1)
        self._watchdog = systemd.Watchdog()
        self._calls, self._closing = OpenCalls(), threading.RLock()
        self._callbacks = ThreadPoolExecutor(MAX_CALLBACK_THREADS, "callback")
        self._drained_at_s = -math.inf
        self._pump: Pump | None = None
        self._source: Source | None = None
        with ExitStack() as resources:
            self._assemble(resources)
            self._resources = resources.pop_all()

    def classify(self, sample: SampleInput, id: str | None = None, *, live: bool = False) -> Result:
        """Answer one sample, waiting for the server if need be. See `submit`."""
        answer: SimpleQueue[Result] = SimpleQueue()
        with self._calls:
            self._take(sample, id, live, answer.put)
            result = answer.get()
            self._delivery.write()
        return result

    def submit(
        self, sample: SampleInput, id: str | None = None, *, live: bool = False
    ) -> Future[Result]:
        """Run the local model now, and leave any offload to finish in the background.

        For an image model the sample is a Pillow image, a uint8 array (grey or RGB), an encoded
        file's bytes or its path; for a row model, a mapping by column name or a sequence. One that
        cannot be read gives a result with `error`. `live` marks a camera's frame: it never waits
        for a free slot, and an unchanged scene is not paid for twice.
        """
        future = FutureResult()
        with self._calls:
            self._take(sample, id, live, future.set_result)
            self._delivery.write()
            return future.with_callbacks_in(self._callbacks)

    def run(self, source: Source | None = None) -> None:
        """Classify the `source` setting into the outputs, until it ends or `stop` is called."""
        source = self._source = self._delivery.source = source or self._source
        if source is None:
            raise ConfigError("no source is given: give --source a file, a folder or a camera")
        is_quick = source.live or self.local_model.classifier.features is not None
        threads = self.settings.threads or min(len(os.sched_getaffinity(0)), MAX_DEFAULT_THREADS)
        self._pump = Pump(
            self.local_model.observe,
            partial(self._route, source.live),
            lambda: self._stopping or self._calls.closed,
            1 if is_quick else threads,
            partial(self._route_frame, source.live) if self.settings.repeat_seconds else None,
        )
        with self._calls:
            self._pump.run(source, self.settings.limit)
            self._wait_for_offloads()
            self._router.decider.end_visit()
            self._delivery.write()
            self._archive.ask_while(lambda: self._keep_waiting() and not self._calls.closed)
        self._raise_if_failed()

    def correct(self, id: str, label: str | None) -> Entry:
        """Confirm or change an answer, and learn that at once. None undoes a correction.

        The id is that of a recent result or of one in the history, or else it raises LookupError.
        """
        with self._calls:
            return self._archive.corrections.correct(name_as_id(id), label)

    def history(self, limit: int = 100) -> list[Entry]:
        """The past answers that matter, as they now stand, the newest first."""
        with self._calls:
            self._delivery.write()
            return self._archive.corrections.entries("newest", limit)

    def stop(self) -> None:
        """Make `run` return soon. Safe in a signal handler."""
        self._stopping = True
        for output in self._delivery.outputs:
            output.stop_waiting()

    def add_output(self, output: Output) -> None:
        self._delivery.outputs.append(output)

    def status(self) -> dict[str, Any]:
        """What it has learned and spent, as `edge-agent status --json` prints it."""
        return dict(msgspec.to_builtins(self.reporter.status()))

    def close(self) -> None:
        """Wait for the calls under way, finish or fall back the offloads in flight, then save."""
        self._calls.close()
        try:
            with self._closing, self._resources:
                self._wait_for_offloads()
        finally:
            # A callback may close the agent, and cannot wait for itself.
            self._callbacks.shutdown(not threading.current_thread().name.startswith("callback"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def live(self) -> bool:
        return self._source is not None and self._source.live

    @property
    def skipped_clips(self) -> int:
        return self._source.skipped_clips if self._source else 0

    @property
    def expected_samples(self) -> int | None:
        """How many samples this run should bring, if that is known."""
        lengths = (self._source.length if self._source else None, self.settings.limit)
        return min((length for length in lengths if length is not None), default=None)

    def _assemble(self, resources: ExitStack) -> None:
        """Build the parts. They close in the reverse order."""
        settings = self.settings
        settings.check_paths()
        caps = [parse_cap(text) for text in settings.budget]
        model = self.local_model = LocalModel(settings)
        classifier, costs = model.classifier, model.pricing.costs
        settings.require_server()
        folder = None
        if settings.state_dir:
            identity = model.task.identity(classifier.fingerprint)
            folder = StateFolder(settings.state_dir, identity, is_demo=settings.is_demo)
            resources.callback(folder.close)
        elif caps:
            log.warning("without --state-dir, the budget starts afresh with each run")
        if settings.source is not None:
            self._source = resources.enter_context(
                open_source(
                    settings.source,
                    features=classifier.features,
                    watch=settings.watch,
                    fps=settings.fps,
                    state_dir=settings.state_dir,
                    idle=self._idle,
                    options=settings,
                )
            )

        build = partial(settings.build_policy, settings.policy, costs, self.expected_samples)
        policy, ledger = (folder.restored(build), folder.ledger) if folder else (build(), Ledger())
        study, answers = resources.enter_context(closing(Study(self._fail))), None
        if folder and model.student:
            answers = AnswerSaver(model.student.learner, folder, study)
        budget = Budget(caps, folder.budget_store if folder else None)
        # Saving must follow the last result, though the parts that give results are built first.
        saving = resources.enter_context(ExitStack())
        self._delivery = resources.enter_context(closing(Delivery(self._fail, classifier.region)))
        # A slow camera's frames are still one spell.
        max_gap_s = max(MAX_GAP_S, 3 / (settings.fps or 1))
        follows_all = settings.has_events or (settings.has_history and classifier.fit is not None)
        decider = Decider(
            policy,
            ledger,
            settings.repeat_seconds,
            max_gap_s,
            self._delivery.tell,
            follows_all=follows_all,
        )
        resources.callback(decider.end_visit)
        after_link = resources.enter_context(ExitStack())
        self._link = None
        if settings.offloads:
            from edge_agent.link.connect import open_link

            self._link = open_link(
                settings, classifier, model.task, budget, self._fail, self._keep_waiting
            )
            resources.callback(self._link.close, STOP_GRACE_S)
        self._router = Router(model, decider, self._link, self._delivery, study)

        archive = self._archive = Archive(
            settings, self._router, budget, folder.waiting if folder else 0
        )
        after_link.callback(archive.stop)
        saving.callback(archive.close)
        if settings.listen or settings.state_dir or settings.source is None:
            self.add_output(archive.chronicle)
        # A source with an end is quiet only while it waits for the agent.
        quiet_s = math.inf if self._source and self._source.length else max_gap_s
        lookout = Lookout(self._router, archive.chronicle.history, quiet_s)
        self.reporter = Reporter(
            str(settings.model), self._router, budget, archive.chronicle, lookout
        )
        if settings.state_dir:
            saving.enter_context(answering(settings.state_dir, self.reporter.status))
        if settings.listen:
            from edge_agent.status.web import open_page

            saving.callback(open_page(settings, self.reporter.status, archive.corrections).close)
        self._upkeep = Upkeep(
            decider,
            answers,
            budget,
            folder,
            self.reporter,
            lookout,
            self.expected_samples,
            self._fail,
        )
        saving.callback(self._upkeep.close)
        if self._link:
            self._link.fetch_info()
            self._raise_if_failed()
        if settings.examples:
            log.info("%s", study.compute(partial(learn_examples, model, settings.examples)))
        claim = budget.claim_for_output if budget.caps_bytes else None
        for output in open_outputs(
            settings, classifier, claim, binary=costs.binary, live=self.live
        ):
            self.add_output(output)
        lookout.resume(archive.start(self._fail))

    def _take(
        self, content: SampleInput, id: str | None, live: bool, waiter: Callable[[Result], None]
    ) -> None:
        self._raise_if_failed()
        if self._stopping:
            raise RuntimeError("the agent has stopped")
        sample_id = str(next(self._ids) if id is None else id)
        sample = to_sample(content, sample_id, self.local_model.classifier.features)
        if live and sample.payload is not None and self.local_model.classifier.fit:
            sample = replace(sample, is_frame=True)
        self._delivery.expect(sample, waiter)
        if sample.is_frame and self.settings.repeat_seconds:
            self._router.route_frame(sample, live=live)
        else:
            self._router.route(self.local_model.read(sample), live=live)

    def _route(self, live: bool, observations: list[Observation]) -> None:
        self._watchdog.feed()
        for observation in self.local_model.revise(observations):
            self._router.route(observation, live=live)
            self._keep_step(live)
        self._delivery.write()

    def _route_frame(self, live: bool, sample: Sample) -> None:
        self._watchdog.feed()
        if not live and abs(sample.captured_at_s - self._drained_at_s) > MAX_VIDEO_LEAD_S:
            self._drained_at_s = sample.captured_at_s
            self._wait_for_offloads()
        self._router.route_frame(sample, live=live)
        self._keep_step(live)
        self._delivery.write()

    def _keep_step(self, live: bool) -> None:
        if not live and (self.settings.in_flight == 1 or self._router.decider.is_backed_up):
            self._wait_for_offloads()
        self._upkeep.pace_if_due()

    def _idle(self) -> None:
        """The source calls this while it waits for input."""
        self._watchdog.feed()
        if self._pump:
            self._pump.catch_up()
            # If an output has hung on the last result, this stops feeding the watchdog.
            self._delivery.write()
            if self._stopping or self._calls.closed:
                raise Stopped

    def _keep_waiting(self) -> bool:
        self._watchdog.feed()
        return not self._stopping

    def _wait_for_offloads(self) -> None:
        while self._link and self._keep_waiting() and not self._link.drain(0.25):
            pass

    def _fail(self, error: Exception) -> None:
        """Carry an error from a background thread to the caller's."""
        self._fatal = self._fatal or error
        self.stop()

    def _raise_if_failed(self) -> None:
        if self._fatal:
            raise self._fatal
