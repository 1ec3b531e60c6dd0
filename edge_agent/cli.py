"""The edge-agent command."""

import argparse
import dataclasses
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from edge_agent.errors import ConfigError, run_command

_COMMANDS = {
    "replay": "run policies over a recorded trace",
    "check": "test a set-up and say what to fix",
    "status": "show what the agent has learned and spent",
    "history": "list the past answers that matter",
    "correct": "confirm or change one of them",
    "classes": "list a model's classes and groups",
    "train": "make a model from a labelled table",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    # The matrices here are tiny: BLAS threads would only spin, and take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if arguments and arguments[0] in _COMMANDS:
        # They print class names, which an ASCII locale could not write.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        command = import_module(f"edge_agent.commands.{arguments[0]}").main
        return run_command("edge-agent", lambda: command(arguments[1:]))
    return run_command("edge-agent", lambda: _classify(arguments))


def _classify(arguments: list[str]) -> int:
    from edge_agent.config import Settings
    from edge_agent.formats.options import Parser, add_options, settings_from

    commands = (f"  edge-agent {name:9}{purpose}" for name, purpose in _COMMANDS.items())
    parser = Parser(
        prog="edge-agent",
        usage="edge-agent [COMMAND] [options]",
        description="Classify a source, and ask a bigger model when that is worth the price.\n"
        "With no model and no source, run the demo.\n\n" + "\n".join(commands),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    parser.add_argument(
        "--demo",
        choices=("coats", "meters"),
        type=str.lower,
        help="coats (the default) shows when it asks; meters shows it learning the answers",
    )
    add_options(parser, Settings)
    if (parsed := parser.parse_args(arguments)).version:
        print("edge-agent", import_module("importlib.metadata").version("edge-agent"))
        return 0
    settings = settings_from(parsed, Settings)
    if str(settings.output) == "-":
        settings = dataclasses.replace(settings, output=None)
    if settings.model is None and settings.source is None and settings.examples is None:
        demo = import_module(f"edge_agent.commands.demo.{parsed.demo or 'coats'}")
        return int(demo.run_demo(settings))
    if parsed.demo:
        raise ConfigError("a demo has its own model and source: remove --demo, or those")
    from edge_agent.commands.run import classify_source

    return classify_source(settings)
