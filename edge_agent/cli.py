"""The edge-agent command."""

import argparse
import dataclasses
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from edge_agent.errors import run_command

_COMMANDS = {
    "replay": ("edge_agent.lab.command", "run policies over a recorded trace"),
    "check": ("edge_agent.check", "test a set-up and say what to fix"),
    "status": ("edge_agent.status", "show what the agent has learned and spent"),
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # The matrices here are tiny: BLAS threads would only spin, and take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if arguments and arguments[0] in _COMMANDS:
        status: int = import_module(_COMMANDS[arguments[0]][0]).main(arguments[1:])
        return status
    return run_command("edge-agent", lambda: _classify(arguments))


def _classify(arguments: list[str]) -> int:
    from edge_agent.config import Settings
    from edge_agent.options import Parser, add_options, settings_from

    commands = (f"  edge-agent {name:8}{purpose}" for name, (_, purpose) in _COMMANDS.items())
    parser = Parser(
        prog="edge-agent",
        usage="edge-agent [replay | check | status] [options]",
        description="Classify a source, and ask a bigger model when that is worth the price.\n"
        "With no model and no source, run the demo.\n\n" + "\n".join(commands),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    add_options(parser, Settings)
    settings = settings_from(parser.parse_args(arguments), Settings)
    if str(settings.output) == "-":
        settings = dataclasses.replace(settings, output=None)
    if settings.model is None and settings.source is None:
        from edge_agent.demo import run_demo

        return run_demo(settings)
    from edge_agent.service import classify_source

    return classify_source(settings)


class _Version(argparse.Action):
    """Unlike argparse's own, it spends no start-up time until it is asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object) -> None:
        from importlib.metadata import version

        print("edge-agent", version("edge-agent"))
        parser.exit()
