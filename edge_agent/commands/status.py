"""`edge-agent status`: what the agent has learned and spent. It locks and writes nothing."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.formats.options import Parser, load_settings
from edge_agent.status.document import Status
from edge_agent.status.local_socket import ask
from edge_agent.status.terminal import describe
from edge_agent.storage.state import STATE_FILE, read_saved
from edge_agent.storage.store import DamagedError, Store


def main(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="edge-agent status",
        description="Show what the agent has learned and spent: live if it is running, "
        "or else as it last saved it.",
    )
    parser.add_argument("--state-dir", metavar="DIR", help="the agent's state folder")
    parser.add_argument("--config", type=Path, metavar="FILE", help="YAML that names that folder")
    parser.add_argument("--json", action="store_true", help="print the JSON that /status serves")
    arguments = parser.parse_args(argv)
    folder = load_settings(Settings, {"state_dir": arguments.state_dir}, arguments.config).state_dir
    if folder is None:
        raise ConfigError(
            "no state folder is given: give --state-dir, or --config with a file that sets it"
        )
    status = ask(folder) or _saved_status(folder)
    text = msgspec.json.encode(status).decode() if arguments.json else describe(status)
    with contextlib.suppress(BrokenPipeError):
        print(text, flush=True)
    return 0


def _saved_status(folder: Path) -> Status:
    try:
        next(folder.iterdir(), None)
        saved = read_saved(Store(folder / STATE_FILE))
    except PermissionError as error:
        raise ConfigError(f"cannot read the state folder {folder}: try with sudo") from error
    except OSError as error:
        raise ConfigError(
            f"cannot read the state folder {folder} ({error.strerror}): "
            "give the one that the agent runs with"
        ) from error
    except DamagedError as error:
        raise ConfigError(f"{error}: the agent's next run will start afresh") from error
    if saved is None or "as_of" not in saved.status:
        raise ConfigError(f"{folder} holds no status yet: run the agent with this --state-dir")
    return msgspec.convert(saved.status | {"live": False}, Status)
