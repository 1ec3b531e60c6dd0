"""A .tflite file's metadata: normalisation in a FlatBuffer, names in a ZIP appended to the file."""

import io
import re
import struct
import zipfile
import zlib
from contextlib import suppress
from typing import NamedTuple

from edge_agent.errors import ConfigError
from edge_agent.formats.text import decode_whole
from edge_agent.model.flatbuffer import FlatTable
from edge_agent.model.labels import exporter_settings
from edge_agent.model.runtime import Normalisation

MAX_EMBEDDED_BYTES = 4_000_000

# Field numbers and codes are those of TensorFlow Lite's schema.fbs and metadata_schema.fbs.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_ENTRY_NAME, _ENTRY_BUFFER, _BUFFER_DATA = 0, 1, 0
_SUBGRAPHS, _INPUTS, _OUTPUTS = 3, 2, 3
_TENSOR_CONTENT, _TENSOR_PROCESS_UNITS, _TENSOR_FILES = 3, 4, 6
_UNION_TYPE, _UNION_VALUE = 0, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_TYPE, _FILE_LOCALE = 0, 2, 3
_NORMALISATION_UNIT, _AXIS_LABELS_FILE, _AUDIO_CONTENT = 1, 2, 4

_ULTRALYTICS_FILES = ("metadata.json", "TFLITE_ULTRALYTICS_METADATA.json")
# Such as /m/03s4yj, n01440764 or 17.
_ID = re.compile(r"^(?:/\S+|[A-Za-z]?\d+)\r?$", re.MULTILINE)


class Metadata(NamedTuple):
    """The texts of the embedded label and column files, and the stated normalisation."""

    labels: str | None
    features: str | None
    normalisation: Normalisation | None


def read_metadata(content: bytes) -> Metadata:
    normalisation, described = None, _described_graph(FlatTable(content))
    for source in described.tables(_INPUTS) if described else ():
        kind = source.table(_TENSOR_CONTENT)
        if kind and kind.number(_UNION_TYPE, "B") == _AUDIO_CONTENT:
            raise ConfigError("it classifies sound: use an image or row classifier")
        normalisation = _normalisation(source)
    labels = _embedded_text(content, next(iter(_label_files(content)), "labels.txt"))
    # Ultralytics scales to 0 to 1 (`classify_transforms`). YOLOv5 does not, and names no task.
    if exporter_settings(labels or read_display_names(content) or "").get("task") == "classify":
        normalisation = normalisation or Normalisation((0,), (255,))
    return Metadata(labels, _embedded_text(content, "features.txt"), normalisation)


def read_display_names(content: bytes) -> str | None:
    """The text of a file of class names that read better than those of `Metadata.labels`."""
    # The model runs without them, so damage here is no reason to refuse it.
    with suppress(ConfigError, struct.error):
        locales = _label_files(content)
        first, *others = locales or ["labels.txt"]
        if (labels := _embedded_text(content, first)) is None:
            texts = filter(None, (_embedded_text(content, name) for name in _ULTRALYTICS_FILES))
            return next(filter(exporter_settings, texts), None)
        # As in TensorFlow Lite's Task Library, the first file identifies and the English one shows.
        english = [name for name in others if locales[name].lower().startswith("en")]
        are_ids = 2 * len(_ID.findall(labels)) > len(labels.splitlines())
        if (english and not locales[first]) or (others and are_ids):
            return _embedded_text(content, (english or others)[0])
    return None


def _label_files(content: bytes) -> dict[str, str]:
    """The locale of each label file, by its name."""
    described = _described_graph(FlatTable(content))
    return {
        file.text(_FILE_NAME): file.text(_FILE_LOCALE)
        for result in (described.tables(_OUTPUTS) if described else ())
        for file in result.tables(_TENSOR_FILES)
        if file.number(_FILE_TYPE, "b") == _AXIS_LABELS_FILE
    }


def _described_graph(model: FlatTable) -> FlatTable | None:
    for entry in model.tables(_MODEL_METADATA):
        if entry.text(_ENTRY_NAME) == "TFLITE_METADATA":
            buffer = model.tables(_MODEL_BUFFERS)[entry.number(_ENTRY_BUFFER, "I")]
            return next(iter(FlatTable(buffer.blob(_BUFFER_DATA)).tables(_SUBGRAPHS)), None)
    return None


def _normalisation(tensor: FlatTable) -> Normalisation | None:
    for unit in tensor.tables(_TENSOR_PROCESS_UNITS):
        options = unit.table(_UNION_VALUE)
        if options and unit.number(_UNION_TYPE, "B") == _NORMALISATION_UNIT:
            return Normalisation(options.numbers(_MEAN, "f"), options.numbers(_STD, "f"))
    return None


def _embedded_text(content: bytes, name: str) -> str | None:
    if not zipfile.is_zipfile(io.BytesIO(content)):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if name not in archive.namelist():
                return None
            if archive.getinfo(name).file_size > MAX_EMBEDDED_BYTES:
                raise ConfigError(f"its {name} is over {MAX_EMBEDDED_BYTES / 1e6:g} MB: remove it")
            return decode_whole(archive.read(name))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ConfigError("its embedded files are damaged: copy or download it again") from error
