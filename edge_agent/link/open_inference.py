import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge_agent.config import Settings
from edge_agent.errors import ConfigError, refusals_about
from edge_agent.formats import wire
from edge_agent.formats.text import read_text
from edge_agent.link import tensors
from edge_agent.link.dialect import Fetch
from edge_agent.link.failure import LinkError
from edge_agent.link.transport import Request
from edge_agent.model.classifier import Classifier
from edge_agent.model.fit import ImageFit
from edge_agent.model.inputs import ImageEncoder, RowEncoder, image_layout
from edge_agent.model.labels import align_labels, parse_labels
from edge_agent.model.normalisation import settle_remote_normalisation
from edge_agent.model.outputs import probabilities_from_scores
from edge_agent.model.runtime import Normalisation, TensorSpec
from edge_agent.model.upload import encode_upload
from edge_agent.records import Sample

Encoder = Callable[[Any], NDArray[Any] | bytes]

_FLOATS = ("FP", "BF")
_STATED_INPUT = re.compile(r"(\S+)\s+(\w+)\s+\[?(-?\d+(?:[x,\s]+-?\d+)*)\]?")
_INPUT_REMEDY = "give --server-input its name, type and shape, such as 'input FP32 1x3x224x224'"


class OpenInferenceDialect:
    """Offloading straight to Triton, KServe, MLServer or OpenVINO Model Server.

    They run a bare model, so the agent does their preprocessing and names their classes.
    """

    max_reply_bytes = 2_000_000
    usual_info_bytes = 2000

    def __init__(self, url: str, classifier: Classifier, settings: Settings) -> None:
        self._model_url = url.rstrip("/").removesuffix("/infer")
        self._classifier = classifier
        self._settings = settings
        self._stated_input = _parse_input(settings.server_input) if settings.server_input else None
        self._labels = None
        if settings.server_labels:
            self._labels = parse_labels(read_text(settings.server_labels, "server's label file"))
        self._plan: tuple[tensors.TensorMetadata, Encoder, bool] | None = None

    def fetch_info(self, fetch: Fetch) -> wire.Info | None:
        model = fetch(self._model_url, tensors.ModelMetadata)
        if model is None:
            raise LinkError("error", "the server shows no such model: check its name and the token")
        server = fetch(self._model_url.rpartition("/models/")[0], tensors.ServerMetadata)
        binary = server is not None and server.takes_binary
        inputs = [self._stated_input] if self._stated_input else model.inputs or []
        if len(inputs) != 1:
            raise ConfigError(f"the server's model lists {len(inputs)} inputs: {_INPUT_REMEDY}")
        name, datatype, shape = msgspec.structs.astuple(inputs[0])
        # The first dimension is the batch's.
        spec = tensors.TensorMetadata(
            name, datatype, [1, *shape[1:]] if shape[:1] == [-1] else shape
        )
        with refusals_about("cannot use the server's model"):
            self._plan = spec, self._encoder(spec), binary
        return wire.Info(labels=self._labels)

    def request(self, sample: Sample, info: wire.Info | None) -> Request:
        if self._plan is None:
            raise LinkError("budget", "the budget did not cover the server's description")
        spec, encode, binary = self._plan
        url = self._model_url + "/infer"
        return tensors.infer_request(url, spec, encode(sample.payload), binary=binary)

    def read_reply(self, body: bytes) -> wire.Reply:
        outputs = tensors.read_outputs(body)
        if not outputs or not outputs[0].data:
            raise msgspec.DecodeError("it holds no output")
        # Scores say more than a label, so they win where a model gives both.
        output = next((out for out in outputs if out.datatype.startswith(_FLOATS)), outputs[0])
        if output.datatype == "BYTES":
            return msgspec.convert({"label": output.data[0]}, wire.Reply)
        try:
            values = np.array(output.data, np.float32).ravel()
        except (ValueError, TypeError) as error:
            raise msgspec.DecodeError("its output is not numbers") from error
        if not values.size or not np.isfinite(values).all():
            raise msgspec.DecodeError("its output is not finite")
        if not output.datatype.startswith(_FLOATS):
            return self._from_index(values)
        probabilities = probabilities_from_scores(values)
        scores: dict[str, float] = defaultdict(float)
        names = self._names(len(probabilities))
        for name, chance in zip(names, probabilities.tolist(), strict=True):
            scores[name] += chance
        label = max(scores, key=scores.__getitem__)
        return wire.Reply(label, scores[label], scores=scores)

    def _from_index(self, values: NDArray[np.float32]) -> wire.Reply:
        if values.size > 1:
            raise ConfigError(
                "the server's model outputs integers with no scale: serve its scores as FP32"
            )
        index, names = int(values[0]), self._names(None)
        if not 0 <= index < len(names):
            raise msgspec.DecodeError(f"class {index} is not among the {len(names)} labels")
        return wire.Reply(names[index])

    def _names(self, count: int | None) -> tuple[str, ...]:
        if self._labels is None:
            raise ConfigError(
                "the server's model answers with numbers: name its classes with --server-labels"
            )
        try:
            return align_labels(self._labels, count or len(self._labels))
        except ConfigError as error:
            problem = str(error).replace("--labels", "--server-labels")
            raise ConfigError(f"cannot use the server's model: {problem}") from error

    def _encoder(self, spec: tensors.TensorMetadata) -> Encoder:
        fit, features = self._classifier.fit, self._classifier.features or ()
        if fit and spec.datatype == "BYTES":
            return lambda picture: encode_upload(picture, fit.region, None)[0]
        if spec.datatype not in tensors.NUMBER_TYPES:
            raise ConfigError(f"it takes {spec.datatype}: serve {', '.join(tensors.NUMBER_TYPES)}")
        if min(spec.shape, default=0) < 1:
            raise ConfigError(f"its input has no fixed size: {_INPUT_REMEDY}")
        # A model that is served without batching lists the shape of one picture.
        shape = (1, *spec.shape) if fit and len(spec.shape) in (2, 3) else tuple(spec.shape)
        tensor = TensorSpec(shape, np.dtype(tensors.NUMBER_TYPES[spec.datatype]))
        layout = image_layout(tensor.shape)
        if fit and layout:
            stated = Normalisation(self._settings.server_mean, self._settings.server_std)
            normalisation = settle_remote_normalisation(tensor, stated, layout.channels)
            size, is_grey = (layout.width, layout.height), layout.channels == 1
            their_fit = ImageFit(size, self._settings.server_resize, fit.region, is_grey)
            images = ImageEncoder(tensor, layout, normalisation)
            return lambda picture: images.encode(their_fit.apply(picture))
        if fit or layout or math.prod(spec.shape) != len(features):
            ours = "images" if fit else f"rows of {len(features)} numbers"
            raise ConfigError(f"its input has shape {spec.shape}: serve a model for {ours}")
        rows = RowEncoder(tensor)
        return lambda row: rows.encode(row.values)


def _parse_input(text: str) -> tensors.TensorMetadata:
    match = _STATED_INPUT.fullmatch(text.strip())
    if not match:
        raise ConfigError(f"server_input cannot be {text:.80}: {_INPUT_REMEDY}")
    shape = [int(size) for size in re.findall(r"-?\d+", match[3])]
    return tensors.TensorMetadata(match[1], match[2].upper(), shape)
