"""Offers the status for as long as the agent runs."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from edge_agent.access import read_token
from edge_agent.config import Settings
from edge_agent.outputs.status.document import Reporter
from edge_agent.outputs.status.live import answering


@contextmanager
def serving_status(settings: Settings, reporter: Reporter) -> Iterator[None]:
    with ExitStack() as servers:
        if settings.state_dir:
            servers.enter_context(answering(settings.state_dir, reporter.status))
        if settings.listen:
            from edge_agent.outputs.status.web import open_page

            token = read_token(settings.token_file)
            servers.enter_context(closing(open_page(settings.listen, token, reporter.status)))
        yield
