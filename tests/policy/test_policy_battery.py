"""What every policy must do."""

import json
import math
import pickle
import random
from dataclasses import replace

import pytest

from edge_agent.policy import LEVELS, POLICY_NAMES, Action, Costs, make_policy

BINARY = Costs.for_binary(0.7, 1)
MANY = Costs.for_many_classes()
UNLEARNING = ("fixed", "always-local", "always-offload")
CASES = [
    pytest.param(name, costs, id=f"{name}-{'binary' if costs.binary else 'many'}")
    for name in POLICY_NAMES
    for costs in (BINARY, MANY)
    if costs.binary or name != "h2t2"
]
every_policy = pytest.mark.parametrize(("name", "costs"), CASES)
every_learner = pytest.mark.parametrize(
    ("name", "costs"), [case for case in CASES if case.values[0] not in UNLEARNING]
)


def build(name, costs, seed=1, horizon=10_000):
    return make_policy(name, costs, seed=seed, horizon=horizon, thresholds=[0.8])


def stream(rounds, seed=0, price=0.2):
    """A model that is right at the ends of its scale and guesses in the middle."""
    draw = random.Random(seed)
    for _ in range(rounds):
        level, chance = draw.choice([(5, 0.01), (120, 0.5), (135, 0.5), (250, 0.99), (250, 0.99)])
        yield (
            level,
            draw.randrange(3),
            float(draw.random() < chance),
            price * draw.uniform(0.5, 1.5),
        )


def drive(policy, rows):
    decisions = []
    for level, predicted, label, cost in rows:
        decision = policy.decide(level, predicted)
        if decision.offload:
            policy.learn(decision, label, cost)
        decisions.append(decision)
    return decisions


def choices(decisions):
    return [(decision.offload, decision.positive) for decision in decisions]


def saved(policy):
    return json.loads(json.dumps(policy.state(), allow_nan=False))


def assert_has_learned(policy):
    actions = policy.report().actions
    assert (actions[120], actions[135], actions[250]) == (2, 2, 1)


@every_policy
def test_the_same_seed_gives_the_same_decisions_however_often_it_is_looked_at(name, costs):
    watched, decisions = build(name, costs), []
    for part in range(4):
        decisions += drive(watched, stream(300, part))
        watched.report()
        watched.state()
    rows = [row for part in range(4) for row in stream(300, part)]
    assert choices(decisions) == choices(drive(build(name, costs), rows))


@every_policy
@pytest.mark.parametrize("saved_at", [0, 130, 500, 900])
def test_a_restored_policy_continues_exactly(name, costs, saved_at):
    original, successor = build(name, costs), build(name, costs, seed=99)
    drive(original, stream(saved_at))
    successor.restore(saved(original))
    assert saved(successor) == saved(original)
    assert choices(drive(successor, stream(700, 1))) == choices(drive(original, stream(700, 1)))


def damaged_copies(value):
    """Copies with one key missing, or one value replaced, at any depth."""
    yield from ("damaged", math.nan)
    if isinstance(value, dict):
        for key in value:
            yield {other: item for other, item in value.items() if other != key}
            yield from (value | {key: broken} for broken in damaged_copies(value[key]))
    elif isinstance(value, list) and value:
        yield from ([broken, *value[1:]] for broken in damaged_copies(value[0]))
        if len(value) >= LEVELS:
            yield value[:-1]


@every_policy
def test_damaged_state_is_refused(name, costs):
    policy = build(name, costs)
    drive(policy, stream(700))
    for state in [None, [], *damaged_copies(saved(policy))]:
        with pytest.raises((ValueError, KeyError, TypeError)):
            policy.restore(state)


@every_policy
def test_state_of_another_policy_or_task_is_refused(name, costs):
    strangers = [build("hedge-hi" if name == "hil-f" else "hil-f", costs)]
    if name != "h2t2":
        strangers.append(build(name, MANY if costs.binary else BINARY))
    for stranger in strangers:
        with pytest.raises((ValueError, KeyError, TypeError)):
            build(name, costs).restore(saved(stranger))


@every_learner
def test_late_reordered_and_missing_feedback_still_teaches(name, costs):
    policy, draw, waiting = build(name, costs), random.Random(2), []
    for level, predicted, label, cost in stream(8000):
        if (decision := policy.decide(level, predicted)).offload:
            outcomes = [(label, cost)] * 6 + [(None, cost), (label, None), (None, None), None]
            if outcome := draw.choice(outcomes):
                waiting.append((decision, *outcome))
        if waiting and (len(waiting) > 20 or draw.random() < 0.1):
            policy.learn(*waiting.pop(draw.randrange(len(waiting))))
    assert_has_learned(policy)


@every_learner
def test_an_outage_unlearns_nothing(name, costs):
    policy = build(name, costs)
    drive(policy, stream(6000))
    for level, predicted, _, _ in stream(12_000, 1):
        policy.decide(level, predicted)
    assert_has_learned(policy)


@every_learner
def test_labels_may_be_probabilities(name, costs):
    policy = build(name, costs)
    drive(policy, [(level, k, 0.02 + 0.96 * label, cost) for level, k, label, cost in stream(6000)])
    assert_has_learned(policy)


@every_policy
@pytest.mark.parametrize("price", [None, 0.2])
def test_the_unit_of_cost_changes_no_decision(name, costs, price):
    def decisions(scale):
        errors = costs.false_positive * scale, costs.false_negative * scale
        policy = build(name, Costs(costs.binary, *errors, price and price * scale))
        return choices(drive(policy, stream(1500, price=0.2 * scale)))

    assert decisions(1000) == decisions(1) == decisions(0.001)


@every_learner
def test_what_was_learned_serves_new_prices(name, costs):
    cheap, dear = (build(name, replace(costs, offload=price)) for price in (0.2, 0.9))
    drive(cheap, stream(8000))
    dear.restore(saved(cheap))
    assert_has_learned(cheap)
    assert dear.report().offload_cost == pytest.approx(0.9)
    assert Action.OFFLOAD not in (dear.report().actions[level] for level in (135, 250))


@every_policy
def test_any_price_may_be_zero_or_huge(name, costs):
    for prices in [(0, 1, 0.2), (1, 0, 0.2), (1, 1, 0), (0, 0, 0), (0, 0, 1), (1, 1e6, 1e12)]:
        false_positive, false_negative, offload = prices
        if not costs.binary:
            false_negative = false_positive
        for known in (offload, None):
            policy = build(name, Costs(costs.binary, false_positive, false_negative, known))
            for decision in drive(policy, stream(200, price=offload)):
                assert 0 <= decision.probability <= 1
                assert decision.risk is None or 0 <= decision.risk <= 1
            policy.restore(saved(policy))
            assert len(policy.report().actions) == LEVELS


@every_learner
def test_free_offloads_are_taken_and_free_errors_are_accepted(name, costs):
    free_offloads = build(name, replace(costs, offload=0))
    late = drive(free_offloads, stream(4000, price=0))[3000:]
    doubtful = [decision.offload for decision in late if decision.level in (120, 135)]
    assert sum(doubtful) > 0.9 * len(doubtful)
    free_errors = build(name, replace(costs, false_positive=0, offload=0.5))
    drive(free_errors, stream(4000, price=0.5))
    assert free_errors.report().actions[120] == Action.POSITIVE


@every_policy
def test_with_nothing_learned_the_fallback_follows_the_prices(name, costs):
    if costs.binary:
        costs = Costs.for_binary(1, 19)
    for level, positive in [(0, not costs.binary), (100, True), (255, True)]:
        decision = build(name, costs).decide(level)
        assert (decision.level, decision.positive) == (level, positive)


@every_learner
def test_a_fallback_uses_what_was_learned(name, costs):
    policy = build(name, replace(costs, offload=0.01))
    decisions = drive(policy, [(200, 0, float(turn % 10 == 0), 0.01) for turn in range(1500)])
    fallbacks = {decision.positive for decision in decisions[1000:] if decision.offload}
    assert fallbacks == {not costs.binary}


@every_policy
def test_nothing_grows_over_a_long_run(name, costs):
    policy, sizes = build(name, costs, horizon=2000), []
    for part in range(4):
        drive(policy, stream(5000, part))
        sizes.append(len(pickle.dumps(policy)))
    assert max(sizes) < 1.1 * sizes[0]
    assert len(json.dumps(policy.state())) < 64_000


@every_learner
def test_the_report_gives_the_price_and_a_curve_with_bounds(name, costs):
    policy = build(name, costs)
    drive(policy, stream(3000))
    report = policy.report()
    curve = report.curve
    assert report.offload_cost == pytest.approx(0.2, abs=0.02)
    assert curve.mean[120] == pytest.approx(0.5, abs=0.1)
    bounds = zip(curve.low, curve.mean, curve.high, strict=True)
    assert all(0 <= low <= mean <= high <= 1 for low, mean, high in bounds)
