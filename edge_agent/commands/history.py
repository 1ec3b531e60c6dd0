"""`edge-agent history`: the past answers that matter, as they now stand."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec

from edge_agent.commands.state_folder import history_in, state_folder, state_parser
from edge_agent.formats.escaping import printable
from edge_agent.records import Entry
from edge_agent.storage.history import History

PAGE_ENTRIES = 500
"""The file is read in pages, so that a slow reader never holds up the agent."""


def main(argv: Sequence[str]) -> int:
    parser = state_parser("history", "List the past answers that matter, the oldest first.")
    parser.add_argument("--json", action="store_true", help="print a result line for each")
    parser.add_argument("--last", type=int, metavar="N", help="only the newest N")
    arguments = parser.parse_args(argv)
    with history_in(state_folder(arguments)) as history:
        if arguments.last is None:
            entries = _oldest_first(history)
        else:
            entries = reversed(history.entries("newest", max(arguments.last, 0)))
        for entry in entries:
            print(msgspec.json.encode(entry).decode() if arguments.json else describe(entry))
    sys.stdout.flush()
    return 0


def describe(entry: Entry) -> str:
    notes = [
        {True: "positive", False: "negative", None: ""}[entry.positive],
        f"by {entry.decided_by}",
        f"was {entry.was}" if entry.was else "",
        "a visit" if entry.visit else "",
        "waiting for the server" if entry.waiting else "",
    ]
    when = datetime.fromtimestamp(entry.time).isoformat(" ", "seconds")
    return printable(f"{when}  {entry.id}  {entry.label} ({', '.join(filter(None, notes))})")


def _oldest_first(history: History) -> Iterator[Entry]:
    number = 0
    while page := history.after(number, PAGE_ENTRIES):
        yield from page
        number = page[-1].entry
