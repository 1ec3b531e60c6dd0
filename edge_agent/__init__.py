"""Classify on the device, and learn when asking a bigger model is worth the price.

`Agent` does the whole job. `make_policy` and `Costs` give a policy alone, for use with another
model and transport; they do not import the model runtime. For a policy of your own, subclass
`SimplePolicy`, and `play` it over what `read_trace` gives.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edge_agent.agent import Agent
    from edge_agent.errors import ConfigError
    from edge_agent.formats.own_policy import SimplePolicy
    from edge_agent.lab.play import play
    from edge_agent.lab.trace import read_trace
    from edge_agent.policy import (
        LEVELS,
        Action,
        Costs,
        Decision,
        Policy,
        Report,
        make_policy,
        to_level,
    )
    from edge_agent.records import Entry, Result

__all__ = ["Agent", "ConfigError", "Entry", "Result"]
__all__ += ["Costs", "Decision", "Policy", "make_policy", "to_level"]
__all__ += ["LEVELS", "Action", "Report", "SimplePolicy", "play", "read_trace"]

_MODULES = {"Agent": "agent", "ConfigError": "errors", "Entry": "records", "Result": "records"}
_MODULES |= {"SimplePolicy": "formats.own_policy", "play": "lab.play", "read_trace": "lab.trace"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'policy')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
