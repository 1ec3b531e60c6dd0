"""What answers the requests. A back end loads its libraries only when it is chosen."""

from edge_agent.errors import ConfigError
from server_stub.backends.answers import AnswersBackend
from server_stub.backends.base import Backend
from server_stub.backends.classifier import load_tflite
from server_stub.backends.function import FunctionBackend
from server_stub.backends.huggingface import HuggingFaceBackend
from server_stub.backends.onnx import load_onnx
from server_stub.config import ServerSettings

# Each back end, with the settings that only some of them take.
_TAKES = {
    "model": {"labels", "mean", "std", "resize"},
    "huggingface": {"batch", "classes", "describe"},
    "chat": {
        *("chat_model", "chat_key_file", "classes", "describe"),
        *("cost_per_million_in", "cost_per_million_out"),
    },
    "function": {"labels"},
    "answers": {"labels", "label_column"},
}


def load_backend(settings: ServerSettings) -> Backend:
    _require_one_backend(settings)
    if settings.answers:
        return AnswersBackend(settings.answers, settings)
    if settings.function:
        return FunctionBackend(settings.function, settings)
    if settings.chat:
        from server_stub.backends.chat import ChatBackend

        return ChatBackend(settings.chat, settings)
    if settings.huggingface:
        return HuggingFaceBackend(settings.huggingface, settings)
    if str(settings.model).lower().endswith(".onnx"):
        return load_onnx(settings)
    return load_tflite(settings)


def _require_one_backend(settings: ServerSettings) -> None:
    chosen = [name for name in _TAKES if getattr(settings, name)]
    if len(chosen) != 1:
        problem = f"--{' and --'.join(chosen)} exclude each other" if chosen else "nothing to serve"
        raise ConfigError(f"{problem}: give one of --{', --'.join(_TAKES)}")
    defaults = ServerSettings()
    for name in sorted(set().union(*_TAKES.values()) - _TAKES[chosen[0]]):
        if getattr(settings, name) != getattr(defaults, name):
            raise ConfigError(
                f"--{name.replace('_', '-')} has no effect with --{chosen[0]}: remove it"
            )
