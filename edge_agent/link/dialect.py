from collections.abc import Sequence
from typing import Protocol
from urllib.parse import quote

import msgspec

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats import wire
from edge_agent.formats.columns import column_places
from edge_agent.formats.tables import finite_number
from edge_agent.link.transport import Request
from edge_agent.model.classifier import Classifier
from edge_agent.model.upload import encode_upload
from edge_agent.policy import Costs
from edge_agent.records import Row, Sample


class Fetch(Protocol):
    """GETs a message, or gives None if the server answers with anything else."""

    def __call__(self, url: str, kind: type[wire.Message]) -> wire.Message | None: ...


class Dialect(Protocol):
    """How samples become requests and replies become answers, for one kind of server."""

    max_reply_bytes: int
    usual_info_bytes: int

    def fetch_info(self, fetch: Fetch) -> wire.Info | None:
        """Find out what the server takes."""

    def request(self, sample: Sample, info: wire.Info | None) -> Request: ...

    def read_reply(self, body: bytes) -> wire.Reply:
        """Raises msgspec.DecodeError for a body that is no answer."""


class NativeDialect:
    """The protocol of edge-server."""

    max_reply_bytes = 256_000
    usual_info_bytes = 40_000

    def __init__(self, url: str, classifier: Classifier, costs: Costs) -> None:
        # Where a miss is dear, a very small score already decides the answer.
        self._headers = (
            {wire.SCORE_TAIL_HEADER: f"{costs.break_even / 10:.2g}"} if costs.binary else {}
        )
        self._info_url = base_url(url) + wire.INFO_PATH
        self._classify_url = base_url(url) + wire.CLASSIFY_PATH
        self._features = classifier.features or ()
        self._region = classifier.region

    def fetch_info(self, fetch: Fetch) -> wire.Info | None:
        return fetch(self._info_url, wire.Info)

    def request(self, sample: Sample, info: wire.Info | None) -> Request:
        assert sample.payload is not None
        if isinstance(sample.payload, Row):
            features = features_for_server(sample.payload, self._features, info)
            body, content_type = msgspec.json.encode(wire.Features(features)), "application/json"
        else:
            body, content_type = encode_upload(sample.payload, self._region, info, sample.squashed)
        headers = self._headers | {
            "Content-Type": content_type,
            wire.SAMPLE_ID_HEADER: quote(sample.id, safe="/", errors="replace"),
        }
        return Request("POST", self._classify_url, body, headers)

    def read_reply(self, body: bytes) -> wire.Reply:
        return wire.decode(body, wire.Reply)


def base_url(url: str) -> str:
    return url.rstrip("/").removesuffix(wire.CLASSIFY_PATH)


def features_for_server(row: Row, local: Sequence[str], info: wire.Info | None) -> dict[str, float]:
    """The columns that the server asks for, or else the local model's. No others leave."""
    if info is None or not info.features or tuple(info.features) == local:
        return dict(zip(local, row.values, strict=True))
    try:
        places = column_places(tuple(row.columns), tuple(info.features))
    except ConfigError as error:
        raise SampleError(f"for the server's model, {error}") from None
    named = zip(info.features, places, strict=True)
    return {name: finite_number(name, row.cells[place]) for name, place in named}
