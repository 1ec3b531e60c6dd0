"""The settings of the agent, and the parts that replay and the server share."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from msgspec import Meta

from edge_agent.errors import ConfigError
from edge_agent.formats.options import option, refuse_overwriting
from edge_agent.formats.own_policy import build_policy
from edge_agent.policy import DEFAULT_POLICY, POLICY_NAMES, Costs, Policy

MIN_HISTORY_MB = 0.2

Price = Annotated[float, Meta(ge=0, le=1e12)]
Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]
ResizeMode = Literal["squash", "crop", "letterbox"]
if TYPE_CHECKING:
    PolicyName = str
else:
    PolicyName = Literal[POLICY_NAMES]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """A model and its preprocessing, for the agent or the server."""

    model: str | None = option(
        None,
        "FILE",
        "a model file, or the name of a bundled one",
        maybe_path=True,
        common=True,
        topic="the model",
    )
    labels: Path | None = option(None, "FILE", "class names, one a line, unless the model has them")
    mean: tuple[float, ...] = option(
        (), "N", "subtracted from pixels of 0-255", expected="one number, or one per channel"
    )
    std: tuple[Positive, ...] = option(
        (), "N", "then divides them", expected="one number above 0, or one per channel"
    )
    resize: ResizeMode = option("squash", "MODE", "how images fit: squash, crop or letterbox")


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    """The prices and the policies' options, for the agent or a replay."""

    cost_fp: Price | None = option(
        None,
        "PRICE",
        "the cost of a false alarm (default: 1)",
        common=True,
        topic="prices and policies",
    )
    cost_fn: Price | None = option(None, "PRICE", "the cost of a miss (default: 1)", common=True)
    cost_error: Price | None = option(None, "PRICE", "with many classes, of any error (default: 1)")
    cost_offload: Price | Literal["server"] | None = option(
        None,
        "PRICE",
        "of one offload, in the same unit, or `server` for the cost that it reports",
        expected="a number of 0 or more, or `server`",
        common=True,
    )
    seed: Annotated[int, Meta(ge=0)] | None = option(None, "N", "makes random choices repeatable")
    thresholds: tuple[Annotated[float, Meta(ge=0, le=1)], ...] = option(
        (),
        "P",
        "for `fixed`: offload below this confidence, or between these two probabilities",
        expected="one or two probabilities from 0 to 1",
        for_policy="fixed",
    )
    alpha: Positive = option(
        0.52, "A", "for hi-lcb-2d: the width of its confidence bounds", for_policy="hi-lcb-2d"
    )
    tau: Count | None = option(
        None,
        "N",
        "for hedge-hi-restart: the round at which it restarts (default: the last that is proven)",
        for_policy="hedge-hi-restart",
    )
    horizon: Count | None = option(
        None, "N", "for the Hedge family: the expected number of samples (default: the source's)"
    )

    def costs(self, binary: bool) -> Costs:
        """The prices for this task. One that does not fit it is refused."""
        offload = None if isinstance(self.cost_offload, str) else self.cost_offload
        if binary:
            if self.cost_error is not None:
                raise ConfigError(
                    "--cost-error is for many classes, and this task is binary: "
                    "give --cost-fp and --cost-fn"
                )
            return Costs.for_binary(_or_one(self.cost_fp), _or_one(self.cost_fn), offload)
        if self.cost_fp is not None or self.cost_fn is not None:
            raise ConfigError(
                "--cost-fp and --cost-fn are for a binary task, and this one has many classes: "
                "give --cost-error, or name the positive classes with --positive"
            )
        return Costs.for_many_classes(_or_one(self.cost_error), offload)

    def build_policy(self, name: str, costs: Costs, source_length: int | None) -> Policy:
        options = {key: getattr(self, key) for key in ("seed", "horizon", "alpha", "tau")}
        try:
            return build_policy(
                name, costs, source_length=source_length, thresholds=self.thresholds, **options
            )
        except ValueError as error:
            raise ConfigError(str(error)) from error


@dataclass(frozen=True, kw_only=True)
class _TaskSettings:
    positive: tuple[str, ...] = option(
        (),
        "NAME",
        "makes the task binary: a class, group or pattern against the rest (repeatable)",
        common=True,
        topic="classes and learning",
    )
    classes: tuple[str, ...] = option(
        (),
        "NAME...",
        "the task's classes: some of the model's, or your own for it to learn",
        common=True,
    )
    examples: Path | None = option(None, "DIR", "labelled pictures to learn, a subfolder a class")
    learn: bool | None = option(
        None, "", "learn answers from the server's (default: under hi-bayes, or with --classes)"
    )
    policy: PolicyName = option(
        DEFAULT_POLICY, "NAME", ", ".join(POLICY_NAMES) + " or FILE.py:NAME", common=True
    )
    state_dir: Path | None = option(
        None, "DIR", "keeps learning, history and what an outage left waiting", common=True
    )
    history_mb: Annotated[float, Meta(ge=0)] = option(
        200.0, "MB", "disk in that folder for past answers and their pictures; 0 stores none"
    )


@dataclass(frozen=True, kw_only=True)
class _RunSettings:
    source: str | None = option(
        None,
        "X",
        "a file, a folder, - for standard input, picamera, a video device or a URL",
        maybe_path=True,
        common=True,
        topic="the source",
    )
    watch: bool = option(False, "", "keep following the folder")
    fps: Positive | None = option(None, "RATE", "take at most this many frames a second")
    region: tuple[Annotated[float, Meta(ge=0, le=1)], ...] = option(
        (),
        "F",
        "classify only this part: left top right bottom, as fractions of the picture",
        expected="four fractions from 0 to 1: left, top, right, bottom",
    )
    limit: Annotated[int, Meta(ge=0)] | None = option(None, "N", "stop after this many samples")
    threads: Annotated[int, Meta(ge=1, le=64)] | None = option(
        None, "N", "image files to classify at once (default: one a core, up to 4)"
    )
    repeat_seconds: Annotated[float, Meta(ge=0)] = option(
        10.0, "SECONDS", "an unchanged frame repeats the answer at least this long; 0: never"
    )


@dataclass(frozen=True, kw_only=True)
class SourceSettings:
    """What only some kinds of source take."""

    clips: bool = option(False, "", "classify a folder's video clips too")
    camera_password_file: Path | None = option(None, "FILE", "holds the camera's password")
    camera_ca_file: Path | None = option(None, "FILE", "its own certificate, or its authority's")
    camera_verify: bool = option(True, "", "check its certificate")


@dataclass(frozen=True, kw_only=True)
class _LinkSettings:
    server: str | None = option(None, "URL", "where to offload", common=True, topic="the link")
    token_file: Path | None = option(None, "FILE", "holds the shared secret (or set EDGE_TOKEN)")
    ca_file: Path | None = option(None, "FILE", "the certificate of a private authority to trust")
    deadline: Annotated[float, Meta(gt=0, le=3600)] = option(
        5.0, "SECONDS", "the longest wait for an answer, all told"
    )
    in_flight: Annotated[int, Meta(ge=1, le=256)] = option(
        16, "N", "the most offloads under way at once; 1 keeps results in order"
    )
    label_map: dict[str, str] = option(
        {},
        "THEIRS=OURS",
        "the local name of one of the server's classes (repeatable)",
        expected="pairs of the server's class name and the local one",
    )
    budget: tuple[str, ...] = option(
        (), "CAP", "such as 500/day or 200MB/month; never exceeded (repeatable)", common=True
    )
    cost_per_mb: Price | None = option(None, "PRICE", "of each megabyte that an offload moves")
    cost_per_second: Price | None = option(None, "PRICE", "of each second of its round trip")


@dataclass(frozen=True, kw_only=True)
class _OpenInferenceSettings:
    server_labels: Path | None = option(
        None,
        "FILE",
        "for a /v2/models/ server: its class names",
        topic="Triton, KServe and other engines",
    )
    server_mean: tuple[float, ...] = option((), "N", "its --mean", expected="one or three numbers")
    server_std: tuple[Positive, ...] = option((), "N", "its --std", expected="numbers above 0")
    server_resize: ResizeMode = option("squash", "MODE", "its --resize")
    server_input: str | None = option(
        None, "SPEC", "its input, unless it lists it, such as 'input FP32 1x3x224x224'"
    )


@dataclass(frozen=True, kw_only=True)
class _OutputSettings:
    output: Path | None = option(
        None, "FILE", "append results here, as JSON Lines", written=True, topic="results and events"
    )
    record: Path | None = option(
        None, "FILE", "append a trace here, for `edge-agent replay`", written=True
    )
    events: Path | None = option(
        None, "FILE", "append visits and alerts here, as JSON Lines", written=True
    )
    webhook: str | None = option(
        None, "URL", "post each visit, with its picture, and each alert", common=True
    )
    listen: str | None = option(
        None,
        "HOST:PORT",
        "serve the status page, /status and /metrics (host: 127.0.0.1)",
        common=True,
    )
    page_token_file: Path | None = option(
        None, "FILE", "holds the page's own token (or set EDGE_PAGE_TOKEN)"
    )
    mqtt: str | None = option(
        None,
        "URL",
        "publish to this broker: mqtt[s]://[USER@]HOST[:PORT]",
        topic="MQTT and Home Assistant",
    )
    mqtt_password_file: Path | None = option(None, "FILE", "holds that user's password")
    mqtt_ca_file: Path | None = option(None, "FILE", "a private authority's certificate, for mqtts")
    mqtt_topic: str | None = option(None, "TOPIC", "its base topic (default: edge-agent/HOSTNAME)")
    mqtt_send: Literal["results", "changes", "events"] = option(
        "results", "WHAT", "results, only changes of answer, or only events"
    )
    mqtt_discovery: bool = option(True, "", "announce the agent to Home Assistant")
    keep_dir: Path | None = option(
        None,
        "DIR",
        "keep offloaded samples with the server's labels",
        topic="keeping samples for training",
    )
    keep_mb: Positive = option(500.0, "MB", "stop keeping samples when that folder holds this much")


@dataclass(frozen=True, kw_only=True)
class Settings(
    _OutputSettings,
    _OpenInferenceSettings,
    _LinkSettings,
    PolicySettings,
    SourceSettings,
    _RunSettings,
    _TaskSettings,
    ModelSettings,
):
    """Everything that `edge-agent` can be told."""

    is_demo: ClassVar[bool] = False

    @property
    def speaks_open_inference(self) -> bool:
        return "/v2/models/" in (self.server or "")

    @property
    def learns(self) -> bool:
        by_default = self.policy == DEFAULT_POLICY or bool(self.classes or self.examples)
        return by_default if self.learn is None else self.learn

    @property
    def offloads(self) -> bool:
        return self.policy != "always-local"

    @property
    def has_history(self) -> bool:
        return bool(self.state_dir and self.history_mb)

    @property
    def has_events(self) -> bool:
        return bool(self.events or self.webhook or self.mqtt)

    def check_paths(self) -> None:
        """Refuse destinations that cannot work, or that would feed or overwrite an input."""
        if 0 < self.history_mb < MIN_HISTORY_MB:
            raise ConfigError(f"--history-mb must be 0, or else at least {MIN_HISTORY_MB}")
        unnamed_inputs = {
            "standard input": Path("/dev/stdin") if self.source == "-" else None,
            "the model's columns": Path(
                f"{(self.model or '').removesuffix('.tflite')}.features.txt"
            ),
            "the state": self.state_dir and self.state_dir / "state.json",
            "the budget": self.state_dir and self.state_dir / "budget.json",
            "the history": self.state_dir and self.state_dir / "history.sqlite",
        }
        refuse_overwriting(self, unnamed_inputs)
        source = self.source and os.path.realpath(self.source)
        if source and self.keep_dir and self.keep_dir.resolve().is_relative_to(source):
            raise ConfigError(
                f"samples kept in {self.keep_dir} would be classified again: "
                "give --keep-dir a folder outside the source"
            )
        for name in ("output", "record", "events", "state_dir", "keep_dir"):
            path, wants_folder = getattr(self, name), name.endswith("_dir")
            if path and os.access(path, os.F_OK) and path.is_dir() != wants_folder:
                kind = "a folder" if wants_folder else "a file"
                raise ConfigError(f"{name} cannot be {path}: give {kind}")

    def require_server(self) -> None:
        if self.offloads and not self.server:
            raise ConfigError(
                f"the policy {self.policy} needs a server to ask: give --server URL "
                "(edge-server starts one), or use --policy always-local"
            )


def _or_one(price: float | None) -> float:
    return 1.0 if price is None else price
