"""Results to feed an output with, the demo's pictures to feed an agent with, and what comes out."""

import itertools
import json

from edge_agent.commands.demo.samples import DemoSamples
from edge_agent.records import Outcome, Result, Sample, VisitStarted
from support.sampling import picture


def lines_of(path, kind=None):
    """The results or events in a file, or only the events of one type."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    return [line for line in lines if kind in (None, line.get("type"))]


def outcome(sample_id="a", label="coat", payload=None, decided_by="server"):
    result = Result(str(sample_id), label, label == "coat", decided_by, "uncertain", label, 99, 0.1)
    return Outcome(Sample(str(sample_id), payload), result, server_label=label)


def visit_started(label="coat"):
    return VisitStarted(
        time=1.5, visit=7, label=label, decided_by="server", id="b", first="a", picture=picture()
    )


def classify_clothes(agent, count):
    samples = itertools.islice(DemoSamples(0), count)
    return [agent.classify(sample.payload, sample.id) for sample in samples]
