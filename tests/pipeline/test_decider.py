import random

import numpy as np
import pytest
from PIL import Image

from edge_agent.pipeline.decider import Decider, Offload
from edge_agent.pipeline.gate import Scene
from edge_agent.pipeline.local_model import Observation
from edge_agent.policy import Costs, make_policy
from edge_agent.records import Reading, Result, Sample, Verdict
from edge_agent.status.ledger import Ledger

COAT = Verdict("coat", True, 1.0)


def decider_for(policy, repeat_s=10, **options):
    return Decider(make_policy(policy, Costs.for_binary(), seed=1, **options), Ledger(), repeat_s)


def seen(name, level=100, shade=None, at_s=0.0):
    """With a shade it is a camera's frame, which repeats others of that shade."""
    scene = None if shade is None else Scene(Image.new("L", (8, 8), shade), np.ones(1))
    reading = Reading(level, 0, "other", "other", "coat")
    return Observation(Sample(name, b"picture", captured_at_s=at_s), reading, scene)


def told(outcomes):
    return [(each.result.id, each.result.decided_by, each.result.label) for each in outcomes]


def test_an_accepted_sample_and_an_unreadable_one_are_answered_at_once():
    decider = decider_for("always-local")
    (accepted,) = decider.decide(seen("a", level=200))
    assert accepted.result == Result("a", "coat", True, "local", "always", "other", 200, 0.0)
    (unreadable,) = decider.decide(Observation(Sample("b", error="empty")))
    assert unreadable.result == Result("b", error="empty")
    assert decider.samples == 2


def test_an_answer_teaches_and_a_failure_does_not():
    decider = decider_for("hi-lcb-2d")
    before = decider.snapshot().report
    assert told(decider.fall_back(decider.decide(seen("a")), "timeout")) == [
        ("a", "fallback", "other")
    ]
    assert decider.snapshot().report == before
    (outcome,) = decider.settle(decider.decide(seen("b")), COAT, 0.25)
    assert (outcome.result.label, outcome.result.cost, outcome.target) == ("coat", 0.25, 1)
    after = decider.snapshot().report
    assert after.offload_cost == 0.25 and after.curve.mean[100] > before.curve.mean[100]


def test_repeats_wait_for_the_answer_without_their_pictures_and_are_not_rounds():
    decider = decider_for("hi-lcb-2d")
    offload, waiting = decider.decide(seen("a", shade=50)), seen("b", shade=50, at_s=1)
    assert decider.decide(waiting) == []
    outcomes = decider.settle(offload, COAT, 0.25) + decider.decide(seen("c", shade=50, at_s=9))
    assert told(outcomes) == [
        ("a", "server", "coat"),
        ("b", "repeat", "coat"),
        ("c", "repeat", "coat"),
    ]
    assert outcomes[1].sample == waiting.sample.without_payload()
    assert [outcome.result.cost for outcome in outcomes] == [0.25, 0, 0]
    assert decider.snapshot().policy_state["round"] == 1


@pytest.mark.parametrize("at_s", [10, -3600])
def test_a_repeat_ends_with_time_even_if_the_clock_steps_back(at_s):
    decider = decider_for("always-offload")
    decider.settle(decider.decide(seen("a", shade=50)), COAT, 0.25)
    assert isinstance(decider.decide(seen("b", shade=50, at_s=at_s)), Offload)


def test_a_snapshot_does_not_change_afterwards():
    decider = decider_for("always-local")
    snapshot = decider.snapshot()
    decider.decide(seen("a"))
    assert snapshot.ledger.samples == sum(snapshot.ledger.traffic) == 0


@pytest.mark.parametrize("seed", range(5))
def test_every_sample_gets_one_outcome_in_whatever_order_offloads_end(seed):
    draw, decider, under_way, outcomes = random.Random(seed), decider_for("hi-bayes"), [], []
    frames = [
        seen(str(n), draw.randrange(256), draw.choice([None, 50, 50, 200]), n) for n in range(500)
    ]
    for frame in frames:
        step = decider.decide(frame)
        under_way += [step] if isinstance(step, Offload) else []
        outcomes += [] if isinstance(step, Offload) else step
        while under_way and (frame is frames[-1] or draw.random() < 0.3):
            offload = under_way.pop(draw.randrange(len(under_way)))
            fails = draw.random() < 0.3
            outcomes += (
                decider.fall_back(offload, "error") if fails else decider.settle(offload, COAT, 0.1)
            )
    in_order = sorted(outcomes, key=lambda outcome: outcome.sample.sequence)
    assert [outcome.result.id for outcome in in_order] == [frame.sample.id for frame in frames]
    assert {each.result.decided_by for each in outcomes} == {
        "local",
        "server",
        "repeat",
        "fallback",
    }
    assert decider.samples == 500
