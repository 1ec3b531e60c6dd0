"""What the commands that look into an agent's state folder share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.formats.options import Parser, load_settings
from edge_agent.storage.database import DatabaseError
from edge_agent.storage.history import HISTORY_FILE, History


def state_parser(command: str, description: str) -> Parser:
    parser = Parser(prog=f"edge-agent {command}", description=description)
    parser.add_argument("--state-dir", metavar="DIR", help="the agent's state folder")
    parser.add_argument("--config", type=Path, metavar="FILE", help="YAML that names that folder")
    return parser


def state_folder(arguments: argparse.Namespace) -> Path:
    """The folder that the arguments name, once it is known to be readable."""
    folder = load_settings(Settings, {"state_dir": arguments.state_dir}, arguments.config).state_dir
    if folder is None:
        raise ConfigError(
            "no state folder is given: give --state-dir, or --config with a file that sets it"
        )
    try:
        next(folder.iterdir(), None)
    except PermissionError as error:
        raise ConfigError(f"cannot read the state folder {folder}: try with sudo") from error
    except OSError as error:
        raise ConfigError(
            f"cannot read the state folder {folder} ({error.strerror}): "
            "give the one that the agent runs with"
        ) from error
    return folder


@contextmanager
def history_in(folder: Path) -> Iterator[History]:
    path = folder / HISTORY_FILE
    if not path.exists():
        raise ConfigError(f"{folder} holds no history: run the agent with this --state-dir")
    history = History(path)
    try:
        with closing(history.database):
            yield history
    except DatabaseError as error:
        remedy = "" if os.access(path, os.W_OK) else ": try with sudo"
        raise ConfigError(f"{error}{remedy}") from error
