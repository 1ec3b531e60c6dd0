"""The first demo: when to ask, shown on pictures of coats that come again and again."""

import dataclasses
import logging
import sys
from contextlib import nullcontext

from edge_agent.agent import Agent
from edge_agent.commands.demo import DemoSettings, refuse_task_options
from edge_agent.commands.demo.samples import DemoSamples, Scorecard
from edge_agent.commands.demo.server import loopback_server
from edge_agent.commands.demo.summary import summarize
from edge_agent.commands.run import has_lost_results, serve
from edge_agent.config import Settings
from edge_agent.errors import EXIT_INCOMPLETE
from edge_agent.formats.fitting import columns_of
from edge_agent.link.pricing import implication
from edge_agent.system.access import read_token

log = logging.getLogger(__name__)

SMALL_MODEL, LARGE_MODEL = "fashion-small", "fashion-large"
SAMPLES = 20_000
FALSE_ALARM_COST, OFFLOAD_COST = 0.7, 0.1


def run_demo(settings: Settings) -> int:
    refuse_task_options(settings)
    unpriced = settings.cost_fp is None and settings.cost_fn is None
    settings = dataclasses.replace(
        settings,
        model=SMALL_MODEL,
        limit=SAMPLES if settings.limit is None else settings.limit,
        cost_fp=FALSE_ALARM_COST if unpriced else settings.cost_fp,
        threads=1,
        # Learning pictures that repeat would only memorise them.
        learn=bool(settings.learn),
        # On loopback there is no latency to hide, and more threads only contend.
        in_flight=min(settings.in_flight, 4) if settings.server is None else settings.in_flight,
    )
    own_server = settings.server is None
    token = read_token(settings.token_file)
    options = ["--model", LARGE_MODEL, "--cost-per-request", str(OFFLOAD_COST)]
    with loopback_server(options, token) if own_server else nullcontext(settings.server) as url:
        agent = Agent(DemoSettings.of(settings, server=url))
        samples, scorecard = DemoSamples(settings.seed), Scorecard()
        agent.add_output(scorecard)
        _introduce(agent, own_server)
        serve(agent, samples, show_results=False)
    if not scorecard.images or len(scorecard.images) < (settings.limit or 0):
        return 0
    reference = LARGE_MODEL if own_server else None
    summary = summarize(agent, samples, scorecard, reference, OFFLOAD_COST, columns_of(sys.stderr))
    print(summary, file=sys.stderr)
    return EXIT_INCOMPLETE if has_lost_results(agent.reporter.status()) else 0


def _introduce(agent: Agent, own_server: bool) -> None:
    pricing = agent.local_model.pricing
    log.info(
        "this is the demo: a small model looks for coats in %s pictures of clothes, and may ask "
        "a bigger one over HTTP. For your own pictures, give --model and --source",
        f"{agent.expected_samples:,}",
    )
    if own_server and pricing.by_server:
        log.info(
            "at about %g an offload, %s", OFFLOAD_COST, implication(pricing.costs, OFFLOAD_COST)
        )
    else:
        log.info("%s", pricing.describe())
