"""`edge-agent status`: what the agent has learned and spent. It locks and writes nothing."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import msgspec

from edge_agent.commands.state_folder import state_folder, state_parser
from edge_agent.errors import ConfigError
from edge_agent.formats.fitting import columns_of
from edge_agent.status.document import Status
from edge_agent.status.local_socket import ask
from edge_agent.status.terminal import describe
from edge_agent.storage.state import STATE_FILE, read_saved
from edge_agent.storage.store import DamagedError, Store


def main(argv: Sequence[str]) -> int:
    parser = state_parser(
        "status",
        "Show what the agent has learned and spent: live if it is running, "
        "or else as it last saved it.",
    )
    parser.add_argument("--json", action="store_true", help="print the JSON that /status serves")
    arguments = parser.parse_args(argv)
    folder = state_folder(arguments)
    status = ask(folder) or _saved_status(folder)
    columns = columns_of(sys.stdout) if sys.stdout.isatty() else sys.maxsize
    text = msgspec.json.encode(status).decode() if arguments.json else describe(status, columns)
    with contextlib.suppress(BrokenPipeError):
        print(text, flush=True)
    return 0


def _saved_status(folder: Path) -> Status:
    try:
        saved = read_saved(Store(folder / STATE_FILE))
    except DamagedError as error:
        raise ConfigError(f"{error}: the agent's next run will start afresh") from error
    if saved is None or "as_of" not in saved.status:
        raise ConfigError(f"{folder} holds no status yet: run the agent with this --state-dir")
    return msgspec.convert(saved.status | {"live": False}, Status)
