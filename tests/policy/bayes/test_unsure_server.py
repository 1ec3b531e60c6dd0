"""With many classes, from a server's scores to what hi-bayes will pay for its answers."""

import random

import numpy as np
import pytest

from edge_agent.formats.wire import Reply
from edge_agent.model.task import Task
from edge_agent.pipeline.decider import Decider, Offload
from edge_agent.pipeline.local_model import Observation
from edge_agent.policy.base import Advice, Costs
from edge_agent.policy.bayes import HiBayes
from edge_agent.records import Reading, Sample
from edge_agent.status.ledger import Ledger

COSTS = Costs.for_many_classes(offload=0.2)
TASK = Task(["cat", "dog", "fox"], label_map={"tabby": "cat", "kitten": "cat"}, costs=COSTS)


@pytest.mark.parametrize(
    ("reply", "target", "confidence", "lead"),
    [
        (Reply("dog"), 0, 1, 1),
        (Reply("dog", scores={"fox": 0.1}), 0, 1, 1),
        (Reply("dog", scores={"dog": 0.5, "cat": 0.4}), 0, 0.5, 0.1),
        (Reply("dog", scores={"dog": 0.4, "tabby": 0.3, "kitten": 0.3}), 0, 0.4, 0),
        (Reply("tabby", scores={"tabby": 0.4, "kitten": 0.2, "dog": 0.3}), 1, 0.6, 0),
    ],
)
def test_scores_give_the_certainty_and_leave_the_target_whole(reply, target, confidence, lead):
    verdict = TASK.judge(TASK.read(np.float32([0.6, 0.3, 0.1])), reply)
    assert verdict.target == target
    assert verdict.certainty == pytest.approx((confidence, lead))


def late_share_offloaded(confidence, disagreement, advice):
    decider, draw = Decider(HiBayes(COSTS, 1), Ledger(), 0), random.Random(0)
    reading, asked = Reading(128, 0, "cat", "cat", "cat", advice=advice), []
    for index in range(1500):
        step = decider.decide(Observation(Sample(str(index), b"picture"), reading))
        asked.append(isinstance(step, Offload))
        if asked[-1]:
            said, other = ("dog", "cat") if draw.random() < disagreement else ("cat", "dog")
            reply = Reply(said, scores={said: confidence, other: 1 - confidence})
            (outcome,) = decider.settle(step, TASK.judge(reading, reply), None)
            assert outcome.target == (said == "cat")
    return np.mean(asked[500:])


@pytest.mark.parametrize("advice", [None, Advice(0.5, 0, 0, 0, 128)])
def test_a_server_is_paid_only_if_it_is_surer_than_the_device(advice):
    assert late_share_offloaded(0.95, 0.5, advice) > 0.95
    assert late_share_offloaded(0.55, 0.5, advice) < 0.05
    assert late_share_offloaded(0.55, 0, advice) < 0.05
