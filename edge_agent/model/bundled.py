"""The models that ship with the package."""

from pathlib import Path

DEFAULT_MODEL = "mobilenet-v2"

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the folder inside the package; a checkout has it alongside.
MODELS = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parent / "models"


def bundled_models() -> dict[str, Path]:
    return {path.parent.name: path for path in sorted(MODELS.glob("*/model.tflite"))}
