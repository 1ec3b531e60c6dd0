"""A .tflite file's metadata: normalisation in a FlatBuffer, names in a ZIP appended to the file."""

import io
import zipfile
import zlib
from typing import NamedTuple

from edge_agent.errors import ConfigError
from edge_agent.formats.text import decode_whole
from edge_agent.model.flatbuffer import FlatTable
from edge_agent.model.runtime import Normalisation

MAX_EMBEDDED_BYTES = 4_000_000

# Field numbers and codes are those of TensorFlow Lite's schema.fbs and metadata_schema.fbs.
_MODEL_BUFFERS, _MODEL_METADATA = 4, 6
_ENTRY_NAME, _ENTRY_BUFFER, _BUFFER_DATA = 0, 1, 0
_SUBGRAPHS, _INPUTS, _OUTPUTS = 3, 2, 3
_TENSOR_CONTENT, _TENSOR_PROCESS_UNITS, _TENSOR_FILES = 3, 4, 6
_UNION_TYPE, _UNION_VALUE = 0, 1
_MEAN, _STD = 0, 1
_FILE_NAME, _FILE_TYPE = 0, 2
_NORMALISATION_UNIT, _AXIS_LABELS_FILE, _AUDIO_CONTENT = 1, 2, 4


class Metadata(NamedTuple):
    """The texts of the embedded label and column files, and the stated normalisation."""

    labels: str | None
    features: str | None
    normalisation: Normalisation | None


def read_metadata(content: bytes) -> Metadata:
    normalisation, label_files = None, []
    if described := _described_graph(FlatTable(content)):
        for source in described.tables(_INPUTS):
            kind = source.table(_TENSOR_CONTENT)
            if kind and kind.number(_UNION_TYPE, "B") == _AUDIO_CONTENT:
                raise ConfigError("it classifies sound: use an image or row classifier")
            normalisation = _normalisation(source)
        label_files = [
            file.text(_FILE_NAME)
            for result in described.tables(_OUTPUTS)
            for file in result.tables(_TENSOR_FILES)
            if file.number(_FILE_TYPE, "b") == _AXIS_LABELS_FILE
        ]
    return Metadata(
        # Any further label files are translations of the first.
        _embedded_text(content, label_files[0] if label_files else "labels.txt"),
        _embedded_text(content, "features.txt"),
        normalisation,
    )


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
