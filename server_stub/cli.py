"""The edge-server command."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edge_agent.errors import run_command
from edge_agent.formats.options import Parser, add_options, settings_from
from server_stub.config import ServerSettings


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(
        prog="edge-server",
        description="Answer the samples that agents offload, and say what each one cost. "
        "Give one of --model, --huggingface, --chat, --function and --answers.",
    )
    add_options(parser, ServerSettings)
    return run_command(parser.prog, lambda: _serve(parser.parse_args(argv)))


def _serve(arguments: argparse.Namespace) -> int:
    from server_stub.serving import serve

    settings = settings_from(arguments, ServerSettings)
    # Like any path in a configuration file, a function's is relative to that file.
    if settings.function and ".py:" in settings.function and "function" not in arguments:
        beside = arguments.config.parent / Path(settings.function).expanduser()
        settings = replace(settings, function=str(beside))
    serve(settings)
    return 0
