"""What the agent and the server say to each other."""

from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

Message = TypeVar("Message")

CLASSIFY_PATH = "/v1/classify"
INFO_PATH = "/v1/info"
HEALTH_PATH = "/healthz"
SAMPLE_ID_HEADER = "X-Sample-Id"
"""The id is percent-encoded."""
SCORE_TAIL_HEADER = "X-Score-Tail"
"""The most probability that `scores` may leave out without changing the agent's answer."""

MAX_BODY_BYTES = 64_000_000
MAX_LABEL_CHARACTERS = 1000

ClassName = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_CHARACTERS)]
# A float32 softmax can round to a little over 1.
Probability = Annotated[float, Meta(ge=0, le=1.001)]
Side = Annotated[int, Meta(ge=1, le=16_384)]


class Features(Struct, frozen=True):
    """The request body for a row."""

    features: dict[str, float]


class Reply(Struct, frozen=True, omit_defaults=True):
    """The server's answer to one sample."""

    label: ClassName
    confidence: float | None = None
    channel_cost: float | None = None
    scores: dict[str, Probability] | None = None
    """The probabilities of the likeliest classes, by name."""


class Info(Struct, frozen=True, omit_defaults=True):
    """What the server tells about its model, as far as it knows."""

    labels: list[str] | None = None
    input_size: tuple[Side, Side] | None = None
    """Width and height: an image at least this large in both loses the server nothing."""
    squash: bool = False
    """The server stretches images to `input_size`, so their proportions need not be kept."""
    features: list[str] | None = None


class Refusal(Struct, frozen=True):
    """The body of every error response."""

    error: str


def media_type(picture: bytes) -> str:
    """That of a file which the agent has encoded, and so is a PNG or a JPEG."""
    return "image/png" if picture.startswith(b"\x89PNG") else "image/jpeg"


def decode(body: bytes, kind: type[Message]) -> Message:
    """Raises msgspec.DecodeError, whatever is wrong with the body."""
    try:
        return msgspec.json.decode(body, type=kind)
    except (UnicodeDecodeError, RecursionError) as error:
        raise msgspec.DecodeError("not valid JSON") from error
