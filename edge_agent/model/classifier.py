"""Loading a classifier, which takes a sample and gives one probability per class."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from edge_agent.config import ModelSettings
from edge_agent.errors import ConfigError, SampleError, refusals_about
from edge_agent.formats.text import read_bytes, read_text
from edge_agent.model.bundled import bundled_models
from edge_agent.model.fit import ImageFit
from edge_agent.model.images import Region
from edge_agent.model.inputs import ImageEncoder, RowEncoder, image_layout
from edge_agent.model.labels import align_labels, parse_labels, parse_names, readable_labels
from edge_agent.model.normalisation import as_flags, settle_normalisation
from edge_agent.model.outputs import OutputReader, Probabilities, count_outputs
from edge_agent.model.runtime import Model, Normalisation
from edge_agent.model.tflite import TFLiteRuntime, load_tflite
from edge_agent.model.tflite_metadata import read_display_names
from edge_agent.records import Picture

log = logging.getLogger(__name__)

MAX_MODEL_BYTES = 2_000_000_000


def load_classifier(
    settings: ModelSettings,
    *,
    region: tuple[float, ...] = (),
    threads: int = 1,
    features: bool = False,
) -> "Classifier":
    """Load a TensorFlow Lite classifier, or raise ConfigError with the reason.

    `features` makes its inner layers available to `examine_prepared`.
    """
    path, content = read_model_file(settings.model)
    name = str(settings.model)
    with refusals_about(f"cannot use the model {name}"):
        model = with_columns_beside(path, load_tflite(name, content, threads, features=features))
        names = None if settings.labels else read_display_names(content)
        return Classifier(model, settings, cast(Region, region) or None, names)


def with_columns_beside(path: Path, model: Model) -> Model:
    """A list of columns beside the model's file wins over one inside it."""
    if (columns := path.with_suffix(".features.txt")).exists():
        return replace(model, features=read_text(columns, "list of columns"))
    return model


def read_model_file(name: str | None) -> tuple[Path, bytes]:
    """Find a model by its path or its bundled name."""
    path = Path(name or "").expanduser()
    if not path.is_file():
        bundled = bundled_models()
        if name is None or name.lower() not in bundled:
            problem = f"there is no model file {name}" if name else "no model is given"
            raise ConfigError(
                f"{problem}: give --model a .tflite file, or one of {', '.join(bundled)}"
            )
        path = bundled[name.lower()]
    # Reading reserves as much memory as the limit allows.
    return path, read_bytes(path, "model", min(path.stat().st_size, MAX_MODEL_BYTES))


class Classifier:
    """A model with its labels and preprocessing. Thread-safe. A bad sample raises SampleError."""

    def __init__(
        self,
        model: Model,
        settings: ModelSettings,
        region: Region | None = None,
        names: str | None = None,
    ) -> None:
        self._model, self._run = model, model.runtime.run
        self.region = region
        source, result = model.runtime.input, model.runtime.output
        layout = image_layout(source.shape)
        classes = max(2, count_outputs(result))
        text = read_text(settings.labels, "label file") if settings.labels else model.labels
        is_labelled = text is not None or names is not None
        self._outputs = OutputReader(result, model.last_operation, is_labelled, self._trial_outputs)
        numbers = [str(index) for index in range(classes)]
        self.class_ids = align_labels(numbers if text is None else parse_labels(text), classes)
        """The same as `labels`, unless the model also has `names` that read better."""
        self.labels = readable_labels(self.class_ids, names) if names else self.class_ids

        self.fit: ImageFit | None = None
        self.features: tuple[str, ...] | None = None
        self._images: ImageEncoder | None = None
        self._rows: RowEncoder | None = None
        chosen = Normalisation(settings.mean, settings.std)
        if layout:
            normalisation = settle_normalisation(model, chosen, layout.channels)
            size = layout.width, layout.height
            self.fit = ImageFit(size, settings.resize, region, grey=layout.channels == 1)
            self._images = ImageEncoder(source, layout, normalisation)
            mean, std = (np.resize(part, layout.channels) * 1.0 for part in normalisation)
            preprocessing = [settings.resize, *mean.tolist(), *std.tolist(), *(region or ())]
            self._input_text = (
                f"{layout.width} x {layout.height} {'grey' if self.fit.grey else 'RGB'} "
                f"({settings.resize}, {as_flags(normalisation)})"
            )
        else:
            self._rows = RowEncoder(source)
            self.features = _column_names(model, self._rows.length)
            if chosen.mean or chosen.std or region:
                raise ConfigError("it takes rows, not images: remove --mean, --std and the region")
            self._input_text = f"rows of {self._rows.length} numbers"
            preprocessing = [*self.features]
        # Saved state is matched by this, so it must not change from release to release.
        described = json.dumps([model.digest, self.class_ids, preprocessing])
        self.fingerprint = hashlib.sha256(described.encode()).hexdigest()[:16]
        if not is_labelled:
            log.warning("%s has no labels, so its classes are numbered: see --labels", model.name)

    def describe(self) -> str:
        return (
            f"{Path(self._model.name).name}: {self._model.runtime.input.dtype} {self._input_text} "
            f"to {len(self.labels)} classes ({self._outputs.kind})"
        )

    def classify_picture(self, picture: Picture) -> Probabilities:
        return self.classify_prepared(self.prepare(picture))

    def prepare(self, picture: Picture) -> Image:
        """What the model sees: upright, fitted, and in mode RGB or L."""
        if self.fit is None:
            raise SampleError("the model takes rows of numbers, not images")
        return self.fit.apply(picture)

    def classify_prepared(self, image: Image) -> Probabilities:
        assert self._images is not None
        return self._outputs.read(self._run(self._images.encode(image)))

    def examine_prepared(
        self, image: Image
    ) -> tuple[Probabilities, Probabilities, NDArray[np.int8]]:
        """The probabilities, the same unrounded, and features that tell pictures apart."""
        runtime = cast(TFLiteRuntime, self._model.runtime)
        assert self._images is not None
        output, *layers = runtime.run_with_layers(self._images.encode(image))
        probabilities = self._outputs.read(output)
        return probabilities, *runtime.inside.read(layers, probabilities)

    def view_sizes(self) -> list[int]:
        """The lengths of the parts of a sample's features. Each column of a row is a part."""
        if self.features:
            return [1] * len(self.features)
        return cast(TFLiteRuntime, self._model.runtime).inside.view_sizes(len(self.labels))

    def classify_row(self, values: Sequence[float]) -> Probabilities:
        if self._rows is None:
            raise SampleError("the model takes images, not rows of numbers")
        return self._outputs.read(self._run(self._rows.encode(values)))

    def _trial_outputs(self) -> list[NDArray[Any]]:
        spec = self._model.runtime.input
        noise = np.random.default_rng(0).random((3, *spec.shape))
        scale = 1 if spec.dtype.kind == "f" else np.iinfo(spec.dtype).max
        return [self._run((scale * sample).astype(spec.dtype)) for sample in noise]


def _column_names(model: Model, count: int) -> tuple[str, ...]:
    names = parse_names(model.features or "")
    if len(names) != count or len(set(names)) != count:
        raise ConfigError(
            f"it takes rows of {count} numbers, and has {len(set(names))} column names: list them "
            f"in order, one a line, in {Path(model.name).with_suffix('.features.txt')}"
        )
    return tuple(names)
