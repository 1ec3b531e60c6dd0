"""The edge-server command."""

import argparse
from collections.abc import Sequence

from edge_agent.errors import run_command
from edge_agent.options import add_options, settings_from
from server_stub.config import ServerSettings


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="edge-server",
        description="Answer the samples that agents offload, and say what each one cost. "
        "Give one of --model, --huggingface, --function and --answers.",
        allow_abbrev=False,
    )
    add_options(parser, ServerSettings)
    arguments = parser.parse_args(argv)

    def run() -> int:
        from server_stub.serving import serve

        serve(settings_from(arguments, ServerSettings))
        return 0

    return run_command(parser.prog, run)
