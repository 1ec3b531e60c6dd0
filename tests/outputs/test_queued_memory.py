from PIL import Image

from edge_agent.outputs.base import Output, Queued
from edge_agent.records import Outcome, Result, Sample


def test_a_queue_holds_the_payload_but_not_the_models_input():
    class Collector(Output):
        name, needs_payload = "collector", True

        def write(self, outcome):
            written.append(outcome.sample)

    written, queued = [], Queued(Collector(), capacity=1)
    queued.write(Outcome(Sample("a", b"file", squashed=Image.new("RGB", (224, 224))), Result("a")))
    queued.close()
    assert [(sample.payload, sample.squashed) for sample in written] == [(b"file", None)]
