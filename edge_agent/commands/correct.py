"""`edge-agent correct`: a person's answer. A running agent takes it up within a second."""

import logging
from collections.abc import Sequence

from edge_agent.commands.history import describe
from edge_agent.commands.state_folder import history_in, state_folder, state_parser
from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import name_as_id
from edge_agent.model.task import Task

log = logging.getLogger(__name__)


def main(argv: Sequence[str]) -> int:
    parser = state_parser(
        "correct", "Confirm or change a past answer, and have the agent learn it."
    )
    parser.add_argument(
        "id", metavar="ID", help="the result's id, as `edge-agent history` lists it"
    )
    parser.add_argument("label", metavar="LABEL", nargs="?", help="the right class, old or new")
    parser.add_argument("--undo", action="store_true", help="take a correction back")
    arguments = parser.parse_intermixed_args(argv)
    if arguments.undo == (arguments.label is not None):
        raise ConfigError("give the right class after the id, or else --undo")
    with history_in(state_folder(arguments)) as history:
        if not (entry := history.find(name_as_id(arguments.id))):
            raise ConfigError(
                f"the history has no {arguments.id!r:.80}: edge-agent history lists its ids"
            )
        task = Task.from_description(history.task())
        verdict = None if arguments.undo else task.verdict_for(name_as_id(arguments.label))
        if verdict and not task.classes_meant(verdict.label):
            log.info(
                "%r is not among the task's classes, so it is learned as a new one", verdict.label
            )
        print(describe(history.correct(entry, verdict)))
    return 0
