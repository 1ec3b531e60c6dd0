"""`edge-agent status`: what the agent has learned and spent."""

import argparse
import json
from collections.abc import Sequence

from edge_agent.config import Settings
from edge_agent.errors import ConfigError, run_command
from edge_agent.options import load_settings
from edge_agent.state import STATE_FILE, read_saved
from edge_agent.store import DamagedError, Store


def main(argv: Sequence[str]) -> int:
    from pathlib import Path

    parser = argparse.ArgumentParser(prog="edge-agent status", allow_abbrev=False)
    parser.add_argument("--state-dir", type=Path, metavar="DIR")
    parser.add_argument("--config", type=Path, metavar="FILE")
    parser.add_argument("--json", action="store_true")
    return run_command("edge-agent", lambda: _show(parser.parse_args(argv)))


def _show(arguments: argparse.Namespace) -> int:
    folder = arguments.state_dir or load_settings(Settings, {}, arguments.config).state_dir
    if folder is None:
        raise ConfigError("no state folder is given: give --state-dir or --config")
    try:
        saved = read_saved(Store(folder / STATE_FILE))
    except DamagedError as error:
        raise ConfigError(f"{error}: the agent will start afresh") from error
    if saved is None:
        raise ConfigError(f"{folder} holds no state yet: run the agent with this --state-dir")
    print(json.dumps(saved.status, indent=None if arguments.json else 2))
    return 0
