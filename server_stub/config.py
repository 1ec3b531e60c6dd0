from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from edge_agent.config import ModelSettings, Price
from edge_agent.formats.options import option
from edge_agent.link.tariff import Tariff

USUAL_COST_PER_SECOND = 0.25
USUAL_WAIT_S, SLOW_MODEL_WAIT_S = 2.0, 10.0

Seconds = Annotated[float, Meta(ge=0, le=3600)]
Timeout = Annotated[float, Meta(gt=0, le=3600)]
Share = Annotated[float, Meta(ge=0, le=1)]


@dataclass(frozen=True, kw_only=True)
class ServerSettings(ModelSettings):
    """The server's settings."""

    huggingface: str | None = option(
        None,
        "NAME",
        "a model on Hugging Face, or its folder",
        maybe_path=True,
        common=True,
        topic="other back ends",
    )
    chat: str | None = option(None, "URL", "an OpenAI-compatible API; the URL ends in /v1")
    chat_model: str | None = option(None, "NAME", "the vision model to ask there")
    chat_key_file: Path | None = option(None, "FILE", "holds its key, unless in EDGE_CHAT_KEY")
    classes: tuple[str, ...] = option(
        (),
        "NAME...",
        "for --chat, or a CLIP or SigLIP model: the classes to choose from",
        common=True,
    )
    describe: dict[str, str] = option(
        {},
        "NAME=TEXT",
        "what one of --classes looks like, for the model's prompt (repeatable)",
        expected="pairs of a class's name and its description, as NAME=TEXT",
    )
    function: str | None = option(None, "FILE.py:NAME", "a Python function; also MODULE:NAME")
    answers: Path | None = option(None, "FILE", "a table of true labels by sample id")
    label_column: str | None = option(None, "NAME", "the column of --answers that holds the class")

    host: str = option(
        "127.0.0.1",
        "ADDRESS",
        "where to listen; off loopback it needs a token",
        common=True,
        topic="the network",
    )
    port: Annotated[int, Meta(ge=0, le=65_535)] = option(
        8000, "N", "0 picks a free one", common=True
    )
    token_file: Path | None = option(
        None, "FILE", "holds the shared secret, unless in EDGE_TOKEN", common=True
    )
    tls_cert: Path | None = option(None, "FILE", "serve HTTPS with this PEM certificate chain")
    tls_key: Path | None = option(None, "FILE", "its private key, unless in the same file")

    cost_per_request: Price = option(0.3, "PRICE", "tariff: for each answer", topic="the tariff")
    cost_per_mb: Price = option(0.1, "PRICE", "tariff: for each megabyte uploaded")
    cost_per_second: Price | None = option(
        None,
        "PRICE",
        "tariff: for upload, queueing and inference (default: 0.25; 0 with --classes)",
    )
    cost_per_million_in: Price = option(0, "PRICE", "tariff: for a million tokens sent to --chat")
    cost_per_million_out: Price = option(0, "PRICE", "tariff: for a million that it writes")
    score_tail: Share = option(0.01, "P", "the most probability that `scores` may leave out")

    workers: Annotated[int, Meta(ge=1, le=1024)] | None = option(
        None,
        "N",
        "inferences at once (default: one a core; 1 for --function; 4 for --chat)",
        topic="capacity",
    )
    batch: Annotated[int, Meta(ge=1, le=1024)] | None = option(
        None, "N", "for --huggingface: the most images a pass (default: 16 on a GPU, else 1)"
    )
    max_wait: Timeout | None = option(
        None,
        "SECONDS",
        "refuse requests that would queue for longer (default: 2; 10 with --classes)",
    )
    max_connections: Annotated[int, Meta(ge=1, le=1_000_000)] = option(2048, "N", "open at once")
    client_timeout: Timeout = option(15.0, "SECONDS", "drop a client that stalls for this long")
    inference_timeout: Timeout = option(60.0, "SECONDS", "a longer inference counts as a hang")

    link_delay: Seconds = option(
        0, "SECONDS", "emulate a link with this round trip", topic="an emulated link"
    )
    link_jitter: Seconds = option(0, "SECONDS", "and this standard deviation")
    link_bandwidth: Annotated[float, Meta(ge=0.001)] | None = option(
        None, "MBIT/S", "and this upload speed"
    )
    link_loss: Share = option(0, "P", "and this chance of losing each packet")
    seed: Annotated[int, Meta(ge=0)] | None = option(None, "N", "makes the emulation repeatable")

    @property
    def max_wait_s(self) -> float:
        # One agent's first few requests would fill the usual queue of so slow a model.
        return self.max_wait or (SLOW_MODEL_WAIT_S if self.classes else USUAL_WAIT_S)

    @property
    def tariff(self) -> Tariff:
        # These models take seconds. At the usual price of those, asking would soon never pay.
        usual = 0 if self.classes else USUAL_COST_PER_SECOND
        per_second = usual if self.cost_per_second is None else self.cost_per_second
        return Tariff(self.cost_per_request, self.cost_per_mb, per_second)
