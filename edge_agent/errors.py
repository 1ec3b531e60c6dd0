"""The ways in which input is refused, and how a command reports them."""

import logging
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

EXIT_INCOMPLETE = 1
EXIT_TRY_AGAIN = 75
EXIT_BAD_CONFIGURATION = 78


class ConfigError(ValueError):
    """The set-up cannot work. The message is one line: what is wrong, then the remedy."""


class NotYetError(ConfigError):
    """A folder or an address is missing, as it may be for a while at boot."""


class SampleError(ValueError):
    """One sample cannot be read. The run goes on."""


@contextmanager
def refusals_about(subject: str) -> Iterator[None]:
    """Put `subject` before any ConfigError from inside, where the name is not known."""
    try:
        yield
    except ConfigError as error:
        raise type(error)(f"{subject}: {error}") from None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional library, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(f"{purpose} needs the '{extra}' extra: run {_adding(extra)}") from error


def _adding(extra: str) -> str:
    """The command that adds an extra to this very installation."""
    # The installer leaves its list there, and takes a new one in its place.
    if (installed := Path(sys.prefix, "extras")).exists():
        extras = ",".join(filter(None, [installed.read_text().strip(), extra]))
        return f"sudo deploy/install.sh --extras {extras} in the edge-agent checkout"
    checkout = Path(__file__).parents[1]
    is_checkout = (checkout / "scripts/setup").exists()
    wanted = ["-e", f"{checkout}[{extra}]"] if is_checkout else [f"edge-agent[{extra}]"]
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


def run_command(program: str, command: Callable[[], int]) -> int:
    """Run a command with logs on standard error, and return its exit status."""
    _replace_closed_streams()
    logging.basicConfig(format=f"{program}: %(message)s", level=logging.WARNING)
    for package in ("edge_agent", "server_stub"):
        logging.getLogger(package).setLevel(logging.INFO)
    try:
        return command()
    except ConfigError as error:
        print(f"{program}:", *str(error).split(), file=sys.stderr)
        should_retry = "NOTIFY_SOCKET" in os.environ and isinstance(error, NotYetError)
        return EXIT_TRY_AGAIN if should_retry else EXIT_BAD_CONFIGURATION
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # The reader has gone, as `head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE


def _replace_closed_streams() -> None:
    """The next file to be opened would otherwise take a closed stream's descriptor."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115
