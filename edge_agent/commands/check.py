"""`edge-agent check`: try each part of a set-up in turn, and say what to fix."""

import argparse
import os
import platform
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from queue import SimpleQueue
from urllib.parse import urlsplit

from PIL import Image

from edge_agent.config import Settings
from edge_agent.errors import EXIT_BAD_CONFIGURATION, ConfigError
from edge_agent.formats.escaping import first_few, mask_secrets, printable
from edge_agent.formats.options import Parser, add_options, option, settings_from
from edge_agent.link.budget import Budget, parse_cap
from edge_agent.link.client import Answer
from edge_agent.link.connect import open_link, server_url, transport_maker
from edge_agent.link.failure import LinkError
from edge_agent.link.pricing import implication
from edge_agent.model.tflite import runtime_name
from edge_agent.outputs.lines import refuse_unless_text
from edge_agent.outputs.mqtt import make_client
from edge_agent.outputs.training_set import FILE_MODE
from edge_agent.outputs.webhook import Webhook
from edge_agent.pipeline.examples import learn_examples
from edge_agent.pipeline.local_model import LocalModel, Observation
from edge_agent.pipeline.own_classes import completed
from edge_agent.pipeline.pump import Stopped
from edge_agent.policy import LEVELS
from edge_agent.records import Row, Sample
from edge_agent.sources import open_source
from edge_agent.status.admission import page_access
from edge_agent.system.access import is_loopback, read_token

SAMPLE_WAIT_S = 10
ROUND_TRIPS = 3
SAMPLES_SEARCHED = 50

_CAMERA_REMEDIES = (
    "check that it is connected, that nothing else uses it, and that you are in the video group",
    "check the URL, its user and password, and the camera's complaint above",
)
_REMEDIES = {
    "unreachable": "start edge-server there, with --host 0.0.0.0 if it is another machine",
    "timeout": "check the link, or raise --deadline",
    "malformed": "check that --server is the URL of edge-server",
    "rejected": "check the URL, and that the server takes this kind of sample",
    "overloaded": "try again, or give the server more cores",
    "error": "read the server's log",
}
_LATER_STEPS = ("unauthorized", "mismatch")


@dataclass(frozen=True, kw_only=True)
class _CheckSettings(Settings):
    save_input: Path | None = option(
        None, "FILE", "save what the model sees, such as seen.png", written=True, common=True
    )


class Caution(str):
    """A finding about something that works, but probably not as the user meant."""


Findings = Iterator[str]


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="edge-agent check",
        description="Test a set-up and say what to fix. It learns and stores nothing, and sends "
        f"the server {ROUND_TRIPS} requests.",
    )
    add_options(parser, _CheckSettings)
    return Checkup(parser.parse_args(argv)).run()


class Checkup:
    """Runs the steps of a check. Each builds on those before it, so the first failure ends it."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._answers: list[Answer] = []
        self._refusal: Exception | None = None

    def run(self) -> int:
        for name, step in self._steps():
            try:
                for finding in step():
                    _show("warn" if isinstance(finding, Caution) else "ok", name, finding)
            except ConfigError as error:
                _show("FAIL", name, str(error))
                return EXIT_BAD_CONFIGURATION
        return 0

    def _steps(self) -> Iterator[tuple[str, Callable[[], Findings]]]:
        yield "configuration", self._configuration
        yield "runtime", self._runtime
        yield "model", self._model
        yield "sample", self._sample
        if self._settings.offloads or self._settings.server:
            yield "server", self._server
            yield "token", self._token
            yield "labels", self._labels
            yield "round trip", self._round_trip
            yield "cost", self._cost

    def _configuration(self) -> Findings:
        settings = self._settings = settings_from(self._arguments, _CheckSettings)
        for text in settings.budget:
            parse_cap(text)
        if settings.server:
            server_url(settings)
            transport_maker(settings)
        settings.check_paths()
        if settings.output:
            refuse_unless_text(settings.output)
        if settings.listen:
            page_access(settings)
        if settings.events:
            refuse_unless_text(settings.events, "--events")
        if settings.webhook:
            Webhook(settings.webhook)
        if settings.mqtt:
            make_client(settings)
        yield f"policy {settings.policy}"
        for name in ("state_dir", "output", "record", "events"):
            if (path := getattr(settings, name)) and not _can_write(path, name == "state_dir"):
                yield Caution(f"this user cannot write {path}: the agent must run as one who can")
        if settings.budget and not settings.state_dir:
            yield Caution("the budget starts afresh with each run: add --state-dir")

    def _runtime(self) -> Findings:
        yield (
            f"{runtime_name()}, NumPy {version('numpy')}, "
            f"Python {platform.python_version()} on {platform.machine()}"
        )

    def _model(self) -> Findings:
        self._settings = completed(self._settings)
        local_model = self._local_model = LocalModel(self._settings)
        self._settings.build_policy(self._settings.policy, local_model.pricing.costs, None)
        positive = ", ".join(local_model.task.positive_labels)
        yield local_model.classifier.describe() + f"; positive: {positive:.80}" * bool(positive)
        if self._settings.examples:
            yield learn_examples(local_model, self._settings.examples)

    def _sample(self) -> Findings:
        samples = self._first_samples()
        if (sample := next(samples, None)) is None:
            sample = self._blank_sample()
            yield Caution("the source gave no sample, so a blank one stands in: see --source")
        observation: Observation = self._local_model.observe(sample)
        if observation.reading is None:
            raise ConfigError(f"{sample.id}: {observation.sample.error}: fix or remove it")
        self._sent, self._reading = sample, observation.reading
        self._likeliest, top_level = sample, self._reading.level
        for other in map(self._local_model.observe, samples):
            if other.reading and other.reading.level > top_level:
                self._likeliest, top_level = other.sample, other.reading.level
        yield f"{sample.id}: {self._reading.local_label}, level {self._reading.level} of 255"
        if path := self._settings.save_input:
            if sample.payload is None or isinstance(sample.payload, Row):
                raise ConfigError("--save-input saves a picture, and this model reads rows")
            try:
                seen = self._local_model.classifier.prepare(sample.payload).copy()
                seen.info = {}
                seen.save(path)
                if path.is_file():
                    path.chmod(FILE_MODE)
            except (OSError, ValueError) as error:
                raise ConfigError(f"cannot save {path} ({error}): give a .png file") from error
            yield f"what the model sees is saved as {path}"

    def _server(self) -> Findings:
        self._settings.require_server()
        endings: SimpleQueue[Answer | LinkError] = SimpleQueue()
        classifier, task = self._local_model.classifier, self._local_model.task
        link = open_link(self._settings, classifier, task, Budget([]), self._note_refusal)
        try:
            while len(self._answers) < ROUND_TRIPS and not self._refusal:
                is_last = len(self._answers) == ROUND_TRIPS - 1
                link.submit(self._likeliest if is_last else self._sent, endings.put)
                if isinstance(ending := endings.get(), LinkError):
                    self._refusal = self._refusal or ending
                else:
                    self._answers.append(ending)
        finally:
            link.close(0)
        url = mask_secrets(server_url(self._settings))
        if isinstance(error := self._refusal, LinkError) and error.reason not in _LATER_STEPS:
            remedy = _REMEDIES.get(error.reason)
            raise ConfigError(f"{url}: {error}" + (f": {remedy}" if remedy else ""))
        yield f"{url} answers"

    def _token(self) -> Findings:
        if isinstance(self._refusal, LinkError) and self._refusal.reason == "unauthorized":
            raise ConfigError(str(self._refusal))
        if read_token(self._settings.token_file) is None:
            yield "none is set, and the server asks for none"
            return
        yield "accepted"
        url = urlsplit(server_url(self._settings))
        if url.scheme == "http" and not is_loopback(url.hostname or ""):
            yield Caution("it crosses the network unencrypted: use https beyond a trusted one")

    def _labels(self) -> Findings:
        if self._refusal:
            raise ConfigError(str(self._refusal))
        task, reply = self._local_model.task, self._answers[0].reply
        verdict = task.judge(self._reading, reply)
        if verdict.target is None:
            raise ConfigError(
                f"the server says {verdict.label!r:.60}, and has shown no class that the model "
                "has: use the same names on both sides, or give --label-map"
            )
        # A server that lists no classes shows its name for the positive one only by answering.
        likeliest = self._answers[-1].reply
        names = [likeliest.label, *(likeliest.scores or ())]
        is_shown = any(task.spelled(name) in task.positive_labels for name in names)
        is_unproven = task.binary and not (task.knows_server_classes or is_shown)
        if is_unproven and not task.classes_meant(likeliest.label):
            raise ConfigError(
                f"the server says {likeliest.label!r:.60} for {self._likeliest.id}, which counts "
                "as negative since the model has no such class: give --label-map, or have the "
                "server list its classes with --labels"
            )
        yield f"they match; the server says {verdict.label}"
        if is_unproven:
            yield Caution("it has shown no positive class: have it list its classes with --labels")
        if task.unanswerable:
            yield Caution(f"the server lacks {first_few(task.unanswerable)}: see --label-map")

    def _round_trip(self) -> Findings:
        round_trip_s = statistics.median(answer.round_trip_s for answer in self._answers)
        yield f"{round_trip_s * 1000:.1f} ms, {self._answers[0].size_bytes / 1000:.1f} kB"
        if round_trip_s > self._settings.deadline / 2:
            yield Caution("that is over half of the deadline: raise --deadline")

    def _cost(self) -> Findings:
        pricing = self._local_model.pricing
        prices = [price for answer in self._answers if (price := pricing.price(answer)) is not None]
        if not prices:
            raise ConfigError("the server reports no cost: set --cost-offload to a price")
        price, costs = statistics.median(prices), pricing.costs
        yield f"{price:.3g} an offload, by {pricing.source}: {implication(costs, price)}"
        if price >= costs.dearest_useful_offload:
            yield Caution("nothing would be offloaded: raise the error costs or lower the price")
        elif price <= min(costs.false_positive, costs.false_negative) / (2 * LEVELS):
            yield Caution("everything would be offloaded: raise the price or set a --budget")

    def _note_refusal(self, error: Exception) -> None:
        self._refusal = error

    def _first_samples(self) -> Iterator[Sample]:
        """One sample or, for a binary task on files, enough to find a likely positive among."""
        settings = self._settings
        if settings.source is None:
            return
        give_up_at_s = time.monotonic() + SAMPLE_WAIT_S

        def idle() -> None:
            if time.monotonic() > give_up_at_s:
                raise Stopped

        features = self._local_model.classifier.features
        try:
            with open_source(
                settings.source,
                features=features,
                watch=settings.watch,
                idle=idle,
                options=settings,
            ) as source:
                is_searched = self._local_model.task.binary and source.length and settings.server
                yield from islice(source, SAMPLES_SEARCHED if is_searched else 1)
        except Stopped:
            if settings.watch:
                return
            raise ConfigError(
                f"nothing came from {mask_secrets(settings.source)} in {SAMPLE_WAIT_S} s: "
                + _CAMERA_REMEDIES["://" in settings.source]
            ) from None

    def _blank_sample(self) -> Sample:
        classifier = self._local_model.classifier
        if classifier.fit:
            return Sample("blank", Image.new("RGB", classifier.fit.size, "grey"))
        columns = classifier.features or ()
        return Sample("blank", Row([0.0] * len(columns), columns, [0.0] * len(columns)))


def _can_write(path: Path, with_parents: bool) -> bool:
    places = [path, *(path.absolute().parents if with_parents else [path.parent])]
    nearest = next((place for place in places if os.access(place, os.F_OK)), None)
    return nearest is not None and os.access(nearest, os.W_OK)


def _show(verdict: str, step: str, text: str) -> None:
    print(f"{verdict:<5} {step:<14} {printable(text)}", flush=True)
