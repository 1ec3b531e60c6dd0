"""A researcher's own policy: the least that it must define, and how it is found and built."""

import functools
import importlib.util
import inspect
import sys
import traceback
from abc import abstractmethod
from pathlib import Path
from types import ModuleType
from typing import Any

from edge_agent.errors import ConfigError
from edge_agent.policy import LEVELS, Action, Costs, Decision, Policy, Report, make_policy
from edge_agent.policy.fixed import first_positive_level


class SimplePolicy(Policy):
    """A policy that needs only `action` and `learn`. It saves nothing unless it defines `state`."""

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)

    def __init__(self, costs: Costs) -> None:
        self.costs = costs

    @abstractmethod
    def action(self, level: int) -> Action:
        """What to do at this level now. The status asks too, so it must change nothing."""

    def decide(self, level: int, predicted: int = 0) -> Decision:
        action = Action(self.action(level))
        if action is Action.OFFLOAD:
            fallback = level >= first_positive_level(self.costs)
            return Decision(True, fallback, "uncertain", level, predicted)
        positive = action is Action.POSITIVE or not self.costs.binary
        return Decision(False, positive, "confident", level, predicted, probability=0.0)

    def report(self) -> Report:
        return Report([Action(self.action(level)) for level in range(LEVELS)], self.costs.offload)

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:
        pass


def is_own(policy: object) -> bool:
    """Whether this is `FILE.py:NAME`, a policy, or a class or function that makes one."""
    if isinstance(policy, str):
        return ".py:" in policy or policy.endswith(".py")
    return isinstance(policy, Policy) or callable(policy)


def beside(folder: Path, policy: str | tuple[str, ...]) -> object:
    """A configuration file's policy or policies, with any file taken relative to its folder."""

    def resolved(part: str) -> str:
        return str(folder / Path(part.strip()).expanduser()) if is_own(part) else part

    if isinstance(policy, str):
        return resolved(policy)
    return tuple(map(resolved, ",".join(policy).split(",")))


def build_policy(policy: object, costs: Costs, **options: Any) -> Policy:
    """Like `make_policy`, for one's own too. That gets the costs, and `seed` if it takes one."""
    if not is_own(policy):
        return make_policy(str(policy), costs, **options)
    built: Any = _find(policy) if isinstance(policy, str) else policy
    shown = Path(policy).name if isinstance(policy, str) else "the policy"
    if inspect.isabstract(built):
        raise ConfigError(f"{shown} must define {', '.join(sorted(built.__abstractmethods__))}")
    if callable(built) and not isinstance(built, Policy):
        signature = inspect.signature(built)
        seed = {"seed": options.get("seed")} if "seed" in signature.parameters else {}
        try:
            signature.bind(costs, **seed)
        except TypeError as error:
            raise ConfigError(f"{shown} must take the costs, and at most a seed: {error}") from None
        built = built(costs, **seed)
    if not isinstance(built, Policy):
        raise ConfigError(f"{shown} is not a policy: give a subclass of edge_agent.SimplePolicy")
    if getattr(built, "costs", None) != costs:
        raise ConfigError(f"{shown} must keep this run's prices in `costs`: build it with {costs}")
    if isinstance(policy, str):
        # Tables and saved states go by name, and it may have inherited a built-in one.
        vars(built)["name"] = shown
    return built


def _find(reference: str) -> object:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise ConfigError(f"name the policy in {reference}: give --policy FILE.py:NAME")
    module = _load(Path(file).expanduser().resolve())
    if not callable(found := getattr(module, name, None)):
        raise ConfigError(f"{file} has no class or function {name}: give --policy FILE.py:NAME")
    return found


@functools.cache
def _load(path: Path) -> ModuleType:
    if not path.is_file():
        raise ConfigError(f"there is no file {path}: give --policy FILE.py:NAME")
    # Its own name could hide a library. Dataclasses need to find it among the modules.
    spec = importlib.util.spec_from_file_location(f"own_policy_{len(sys.modules)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        where = f"{path}{lines[-1] if lines else ''}"
        raise ConfigError(f"cannot load {where}: {type(error).__name__}: {error}") from error
    return module
