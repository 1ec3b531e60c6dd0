"""One declaration per setting gives its flag, its YAML key, its help and its validation."""

import argparse
import dataclasses
import difflib
import itertools
import math
import os
import re
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn, TypeVar, get_args, get_origin

import msgspec
import msgspec.inspect

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import mask_secrets
from edge_agent.formats.own_policy import beside, is_own
from edge_agent.formats.text import read_text

Schema = TypeVar("Schema")

_SWITCH_WORDS = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_YAML_NULLS = ("", "~", "null", "Null", "NULL")


class Parser(argparse.ArgumentParser):
    """An argument parser that never repeats a secret in its errors."""

    def __init__(self, **keywords: Any) -> None:
        super().__init__(allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        """What follows a mistyped option may be a secret, so only its name is repeated."""
        if unknown := re.match(r"unrecognized arguments: (--?[\w-]+)", message):
            message = unknown[0]
        super().error(mask_secrets(message))


def option(
    default: Any,
    metavar: str,
    help: str,
    *,
    expected: str = "",
    maybe_path: bool = False,
    written: bool = False,
    for_policy: str = "",
    topic: str = "",
    common: bool = False,
) -> Any:
    """Declare a field of a settings dataclass.

    A `metavar` that ends in "..." takes several values at once. `expected` words the valid values
    for error messages. With `maybe_path`, a text value in a
    configuration file that names something beside that file is taken relative to it. A `written`
    file may be named by no other setting. An option `for_policy` is refused under any other.
    In the help, a `topic` heads this option and those that follow, but `common` ones come first.
    """
    metadata = {"metavar": metavar, "help": help, "expected": expected, "maybe_path": maybe_path}
    metadata |= {"written": written, "for_policy": for_policy, "topic": topic, "common": common}
    return dataclasses.field(
        default_factory=lambda: default, metadata=metadata | {"default": default}
    )


def add_options(parser: argparse.ArgumentParser, schema: type[Any]) -> None:
    common = topic = parser.add_argument_group("common options")
    common.add_argument(
        "--config", type=Path, metavar="FILE", help="YAML with any of these options as keys"
    )
    for field in dataclasses.fields(schema):
        if field.metadata["topic"]:
            topic = parser.add_argument_group(field.metadata["topic"])
        default = field.metadata["default"]
        shown = "" if default in (None, (), {}) or default is False else f" (default: {default})"
        shown = re.sub(r"\.0\)$", ")", shown).replace("True", "on")
        how: dict[str, Any] = {"metavar": field.metadata["metavar"]}
        if _is_switch(field):
            how = {"action": argparse.BooleanOptionalAction}
        elif _is_numbers(field) or how["metavar"].endswith("..."):
            how["metavar"] = how["metavar"].removesuffix("...")
            how |= {"nargs": "+", "action": "extend"}
        elif get_origin(field.type) in (tuple, dict):
            how |= {"action": "append"}
        (common if field.metadata["common"] else topic).add_argument(
            "--" + field.name.replace("_", "-"),
            help=(field.metadata["help"] + shown).replace("%", "%%"),
            default=argparse.SUPPRESS,
            **how,
        )


def settings_from(arguments: argparse.Namespace, schema: type[Schema]) -> Schema:
    """Join the configuration file and the command line, which wins."""
    flags = {name: value for name, value in vars(arguments).items() if name in _fields(schema)}
    return load_settings(schema, flags, arguments.config)


def load_settings(
    schema: type[Schema], raw_values: Mapping[str, Any], config: Path | None = None
) -> Schema:
    values = _check(schema, _read_yaml(config), config) if config else {}
    flags = _check(schema, raw_values, None)
    settings = schema(**values | flags)
    for name in values | flags:
        # The command line may try another policy in place of the one that the file is written for.
        policies = [getattr(settings, "policy", None), name not in flags and values.get("policy")]
        wanted = _fields(schema)[name].metadata["for_policy"]
        if wanted and {wanted, "all"}.isdisjoint(re.findall(r"[\w-]+", str(policies).lower())):
            raise ConfigError(f"--{name} is for --policy {wanted}: choose that, or remove it")
    refuse_overwriting(settings, {"--config": config})
    return settings


def refuse_overwriting(settings: Any, other_inputs: Mapping[str, Path | None]) -> None:
    """Refuse to write to a file that another setting names, through any link."""
    named, written = dict(other_inputs), []
    for name, field in _fields(type(settings)).items():
        value, flag = getattr(settings, name), "--" + name.replace("_", "-")
        if (
            value
            and str(value) != "-"
            and (isinstance(value, Path) or field.metadata["maybe_path"])
        ):
            named[flag] = Path(os.path.expanduser(value))  # noqa: PTH111 (Path's own can raise)
            written += [flag] * field.metadata["written"]
    files = {flag: file for flag, path in named.items() if path and (file := _file_identity(path))}
    for flag, other in itertools.product(written, files):
        if other != flag and files[other] == files.get(flag):
            raise ConfigError(f"{other} and {flag} must be different files: give {flag} another")


def _file_identity(path: Path) -> object:
    """A device or a pipe has none, since writing to it damages nothing."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def _fields(schema: type[Any]) -> dict[str, dataclasses.Field[Any]]:
    return {field.name: field for field in dataclasses.fields(schema)}


def _is_switch(field: dataclasses.Field[Any]) -> bool:
    return field.type in (bool, bool | None)


def _is_numbers(field: dataclasses.Field[Any]) -> bool:
    return get_origin(field.type) is tuple and get_args(field.type)[0] is not str


def _read_yaml(path: Path) -> dict[str, Any]:
    import yaml

    text = read_text(path, "configuration file")
    try:
        # Every value stays text until its setting gives it a type: a class may be called `no`.
        root = yaml.compose(text, yaml.BaseLoader)
        values = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        raise ConfigError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: not valid YAML "
            f"({getattr(error, 'problem', 'unreadable characters')}): write `key: value` lines, "
            'indented with spaces, and quote a value such as "-"'
        ) from None
    if root is None or not values:
        raise ConfigError(f"{path} holds no settings: restore it, or leave out --config")
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: expected `key: value` lines, with a space after each colon")
    names = [_setting_name(key.value) for key, _ in root.value]
    for name in names:
        if names.count(name) > 1:
            raise ConfigError(f"{path}: {name} is set twice: remove one")
    # A quoted "null" is a name.
    unset = [
        key.value
        for key, node in root.value
        if node.value in _YAML_NULLS and not (node.value and node.style)
    ]
    return {key: value for key, value in values.items() if key not in unset}


def _setting_name(key: str) -> str:
    return re.sub(r"[-\s]", "_", key.strip().lstrip("-").lower())


def _check(schema: type[Any], raw_values: Mapping[str, Any], config: Path | None) -> dict[str, Any]:
    fields, checked = _fields(schema), {}
    where = f"{config}: " if config else ""
    for key, raw in raw_values.items():
        field = fields.get(_setting_name(key))
        if field is None:
            close = difflib.get_close_matches(_setting_name(key), fields, n=1)
            remedy = (
                f"did you mean {close[0]}?" if close else "remove it; --help lists the settings"
            )
            raise ConfigError(f"{where}unknown setting {mask_secrets(key)}: {remedy}")
        if raw is None:
            continue
        try:
            value = _convert(raw, field)
        except (ValueError, TypeError, OverflowError, RuntimeError, msgspec.ValidationError):
            expected = field.metadata["expected"] or _describe(field)
            name = field.name if config else f"{field.name} (--{field.name.replace('_', '-')})"
            shown = mask_secrets(str(raw)) if isinstance(raw, str | int | float) else "that value"
            raise ConfigError(f"{where}{name} cannot be {shown:.80}: give {expected}") from None
        checked[field.name] = _beside(config, value, field) if config else value
    return checked


def _convert(raw: Any, field: dataclasses.Field[Any]) -> Any:
    origin = get_origin(field.type)
    if isinstance(raw, Path):
        raw = str(raw)
    elif hasattr(raw, "tolist"):  # NumPy's numbers and arrays
        raw = raw.tolist()
    if origin in (tuple, dict) and (isinstance(raw, str) or not isinstance(raw, Sequence | dict)):
        raw = [raw]
    if field.name == "policy" and is_own(raw):
        return raw
    if _is_numbers(field):
        raw = [float(part) for item in raw for part in re.split(r"[,\s]+", str(item).strip())]
    elif origin is dict and not isinstance(raw, dict):
        raw = dict(str(pair).split("=", 1) for pair in raw)
    elif isinstance(raw, str):
        if "\0" in raw:
            raise ValueError("no path or name holds one")
        raw = _typed(raw, field)
    value = msgspec.convert(raw, field.type, strict=False, dec_hook=_path)
    for number in value if isinstance(value, tuple) else (value,):
        if isinstance(number, float) and not math.isfinite(number):
            raise ValueError("not finite")
    return value


def _typed(text: str, field: dataclasses.Field[Any]) -> object:
    """Read text as the word or number that the setting takes, in any letter case."""
    members = _members(field)
    if _is_switch(field):
        return _SWITCH_WORDS.get(text.lower(), text)
    if text.lower() in _choices(members):
        return text.lower()
    if any(isinstance(m, msgspec.inspect.FloatType | msgspec.inspect.IntType) for m in members):
        return int(text) if text.isdigit() else float(text)
    return text


def _members(field: dataclasses.Field[Any]) -> tuple[msgspec.inspect.Type, ...]:
    info = msgspec.inspect.type_info(field.type)
    return info.types if isinstance(info, msgspec.inspect.UnionType) else (info,)


def _choices(members: Sequence[msgspec.inspect.Type]) -> list[str]:
    literals = [m for m in members if isinstance(m, msgspec.inspect.LiteralType)]
    return [str(value) for literal in literals for value in literal.values]


def _describe(field: dataclasses.Field[Any]) -> str:
    members = _members(field)
    kind = members[0]
    if choices := _choices(members):
        return "one of " + ", ".join(choices)
    if isinstance(kind, msgspec.inspect.FloatType | msgspec.inspect.IntType):
        words = {"above": kind.gt, "at least": kind.ge, "at most": kind.le}
        limits = [f"{word} {bound:g}" for word, bound in words.items() if bound is not None]
        noun = "a whole number" if isinstance(kind, msgspec.inspect.IntType) else "a number"
        return ", ".join([noun, *limits])
    return "true or false" if _is_switch(field) else f"a {field.metadata['metavar']}"


def _path(kind: type, value: object) -> Path:
    if not isinstance(value, str):
        raise TypeError("not a path")
    return Path(value).expanduser()


def _beside(config: Path, value: Any, field: dataclasses.Field[Any]) -> Any:
    """Paths in a configuration file mean the same whichever folder the program starts in."""
    if field.name == "policy":
        return beside(config.parent, value)
    if isinstance(value, Path) and value != Path("-"):
        return config.parent / value
    if field.metadata["maybe_path"] and value and not value.startswith("~"):
        return str(config.parent / value) if os.access(config.parent / value, os.F_OK) else value
    return value
