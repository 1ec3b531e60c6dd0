import random

import pytest
from PIL import Image

from edge_agent.pipeline.decider import Decider, Offload
from edge_agent.pipeline.gate import cells_of
from edge_agent.pipeline.local_model import Observation
from edge_agent.policy import Costs, make_policy
from edge_agent.records import Reading, Result, Sample, Verdict
from edge_agent.status.ledger import Ledger

COAT = Verdict("coat", True, 1.0)


def decider_for(policy, repeat_s=10, **options):
    return Decider(make_policy(policy, Costs.for_binary(), seed=1, **options), Ledger(), repeat_s)


def seen(name, level=100, at_s=0.0):
    reading = Reading(level, 0, "other", "other", "coat")
    return Observation(Sample(name, b"picture", captured_at_s=at_s, is_frame=True), reading)


def film(decider, frame, shade):
    """Decide a camera's frame, which repeats others of its shade."""
    step = decider.recall(frame.sample, cells_of(Image.new("RGB", (8, 8), (shade,) * 3)))
    return step if isinstance(step, list) else decider.decide(frame, step)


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
    offload, waiting = film(decider, seen("a"), 50), seen("b", at_s=1)
    assert film(decider, waiting, 50) == []
    outcomes = decider.settle(offload, COAT, 0.25) + film(decider, seen("c", at_s=9), 50)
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
    decider.settle(film(decider, seen("a"), 50), COAT, 0.25)
    assert isinstance(film(decider, seen("b", at_s=at_s), 50), Offload)


def test_a_snapshot_does_not_change_afterwards():
    decider = decider_for("always-local")
    snapshot = decider.snapshot()
    decider.decide(seen("a"))
    assert snapshot.ledger.samples == sum(snapshot.ledger.traffic) == 0


@pytest.mark.parametrize("seed", range(5))
def test_every_sample_gets_one_outcome_in_whatever_order_offloads_end(seed):
    draw, decider, under_way, outcomes = random.Random(seed), decider_for("hi-bayes"), [], []
    frames = [seen(str(n), draw.randrange(256), n) for n in range(500)]
    for frame in frames:
        shade = draw.choice([None, 50, 50, 200])
        step = film(decider, frame, shade) if shade else decider.decide(frame)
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


def test_a_settled_visit_is_checked_ever_more_rarely_and_a_doubter_at_once():
    policy = make_policy("always-offload", Costs.for_binary())
    decider, asked_s = Decider(policy, Ledger(), 10), []
    for at_s, level in enumerate([200] * 15 + [20]):
        step = film(decider, seen(str(at_s), level, at_s), shade=(20, 60, 180)[at_s % 3])
        if isinstance(step, Offload):
            asked_s.append(at_s)
            decider.settle(step, COAT, 0.1)
        else:
            assert (step[0].result.label, step[0].result.reason) == ("coat", "visit")
    assert asked_s == [0, 3, 6, 12, 15]


@pytest.mark.parametrize("seed", range(10))
def test_answers_in_any_order_give_the_same_visits(seed):
    draw = random.Random(seed)
    sides = [side for _ in range(30) for side in [draw.random() < 0.4] * draw.randint(1, 15)]
    frames = [seen(str(n), at_s=n) for n in range(len(sides))]
    verdicts = [Verdict(draw.choice("abc"), side, 0.5 * side + draw.random() / 2) for side in sides]

    def events_for(order):
        events, policy = [], make_policy("always-offload", Costs.for_binary())
        decider = Decider(policy, Ledger(), 10, tell=events.extend, follows_all=True)
        offloads = [decider.decide(frame) for frame in frames]
        for n in order:
            decider.settle(offloads[n], verdicts[n], 0.1)
        return events

    in_order = events_for(range(len(frames)))
    assert len(in_order) > 2
    assert events_for(draw.sample(range(len(frames)), len(frames))) == in_order
