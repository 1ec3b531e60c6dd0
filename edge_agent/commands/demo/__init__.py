"""The demos: bundled models and pictures, and the real server on loopback."""

from typing import Any, Self

from edge_agent.config import Settings
from edge_agent.errors import ConfigError

_NOT_FOR_A_DEMO = ("labels", "mean", "std", "region", "classes", "positive", "watch", "fps")


class DemoSettings(Settings):
    """Settings under which a real agent's state folder is refused."""

    is_demo = True

    @classmethod
    def of(cls, given: Settings, **changes: Any) -> Self:
        return cls(**vars(given) | changes)


def refuse_task_options(settings: Settings) -> None:
    for name in _NOT_FOR_A_DEMO:
        if getattr(settings, name):
            raise ConfigError(f"--{name} does not apply to the demo: add --model and --source")
