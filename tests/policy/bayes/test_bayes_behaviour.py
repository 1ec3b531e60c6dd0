"""hi-bayes as a whole, on made-up streams whose best thresholds are known."""

import json
from collections import Counter, deque
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from edge_agent.lab.trace import read_trace
from edge_agent.policy.base import Action, Advice, Costs
from edge_agent.policy.bayes import HiBayes


def calibrated(rounds, seed=0, shape=0.4):
    """Levels, and labels that are positive as often as the level says."""
    random = np.random.default_rng(seed)
    chance = random.beta(shape, shape, rounds)
    return (256 * chance).astype(int).clip(0, 255), (random.random(rounds) < chance).astype(float)


def play(policy, levels, labels, cost=0.2, predicted=0, delay=0):
    """Labels of None stand for an outage."""
    decisions, waiting = [], deque()
    rows = zip(
        *(c.tolist() for c in np.broadcast_arrays(levels, predicted, labels, cost)), strict=True
    )
    for now, (level, guess, label, paid) in enumerate(rows):
        decisions.append(policy.decide(level, guess))
        if decisions[-1].offload and label is not None:
            waiting.append((now + delay, decisions[-1], label, paid))
        while waiting and waiting[0][0] <= now:
            policy.learn(*waiting.popleft()[1:])
    return decisions


def offloaded(decisions):
    return np.array([decision.offload for decision in decisions])


def mean_cost(decisions, labels, costs, price):
    positive = np.array([decision.positive for decision in decisions])
    local = np.where(positive, costs.false_positive * (1 - labels), costs.false_negative * labels)
    return np.where(offloaded(decisions), price, local).mean()


def least_cost(levels, labels, costs, price):
    chance = (levels + 0.5) / 256
    yes, no = costs.false_positive, costs.false_negative
    choice = np.argmin([no * chance, yes * (1 - chance), np.full(len(levels), price)], axis=0)
    return np.choose(choice, [no * labels, yes * (1 - labels), price]).mean()


@pytest.mark.parametrize("delay", [0, 200])
@pytest.mark.parametrize(
    ("costs", "price"),
    [(Costs.for_binary(), 0.2), (Costs.for_binary(), 0.7), (Costs.for_binary(1, 1000), 0.5)],
)
def test_it_costs_little_more_than_knowing_the_curve(costs, price, delay):
    levels, labels = calibrated(20_000)
    decisions = play(HiBayes(costs, 1), levels, labels, price, delay=delay)
    most = least_cost(levels, labels, costs, price) * 1.06
    assert mean_cost(decisions, labels, costs, price) < most


def test_it_finds_a_misplaced_boundary_when_offloading_never_pays():
    levels, _ = calibrated(20_000, shape=1)
    policy = HiBayes(Costs.for_binary(offload=0.8), 1)
    assert offloaded(play(policy, levels, (levels > 200) * 1.0)).mean() < 0.02
    assert abs(policy.report().actions.index(Action.POSITIVE) - 200) < 12


def test_reasons_and_probabilities_are_truthful():
    policy = HiBayes(Costs.for_binary(offload=0.35), 1)
    levels, labels = calibrated(40_000)
    decisions = play(policy, levels[:30_000], labels[:30_000])
    policy.pace(0.05)
    decisions += play(policy, levels[30_000:], labels[30_000:])
    assert {(d.reason, d.offload) for d in decisions} == {
        *((reason, True) for reason in ("uncertain", "exploring", "audit")),
        *((reason, False) for reason in ("confident", "unprofitable", "budget")),
    }
    for reasons in ("audit", "confident", "unprofitable"), ("uncertain", "exploring", "budget"):
        group = [d for d in decisions if d.reason in reasons]
        chances = np.array([d.probability for d in group])
        assert abs(offloaded(group).sum() - chances.sum()) < 4 * (chances @ (1 - chances)) ** 0.5


def test_the_risk_is_truthful_on_average():
    """One run's estimate rests on few audits, and is often a tenth out."""
    risks, wrong = [], []
    for seed in range(8):
        levels, labels = calibrated(20_000, seed)
        decisions = play(HiBayes(Costs.for_binary(offload=0.35), seed), levels, labels)
        risks += [d.risk for d in decisions]
        wrong += [d.positive != label for d, label in zip(decisions, labels, strict=True)]
    assert np.mean(risks) == pytest.approx(np.mean(wrong), rel=0.15)


@pytest.mark.parametrize("costs", [Costs.for_binary(), Costs.for_many_classes()])
@pytest.mark.parametrize("right_at_first", [0, 10_000])
def test_a_confident_mistake_that_repeats_for_ever_is_corrected(costs, right_at_first):
    policy = HiBayes(costs, 1)
    play(policy, np.full(right_at_first, 255), 1.0)
    decisions = play(policy, np.full(6000, 255), 0.0)
    assert not any(d.positive and not d.offload for d in decisions[-1000:])


def test_changes_are_reported_by_kind():
    policy = HiBayes(Costs.for_binary(), 1)
    play(policy, *calibrated(5000))
    play(policy, *calibrated(5000, 1, shape=3))
    levels, labels = calibrated(10_000, 2, shape=3)
    play(policy, levels[:5000], 1 - labels[:5000])
    play(policy, levels[5000:], 1 - labels[5000:], cost=0.02)
    report = policy.report()
    assert [(c.kind, c.round // 500) for c in report.changes] == [
        ("scene", 10),
        ("labels", 20),
        ("cost", 30),
    ]
    assert report.offload_cost == pytest.approx(0.02)
    assert report.curve.low[60] > report.curve.high[200]


@pytest.mark.parametrize("before", [0, 3000])
@pytest.mark.parametrize("spell", [1, 300, 20_000])
def test_it_backs_off_from_a_dear_link_and_returns(before, spell):
    policy = HiBayes(Costs.for_binary(), 1)
    play(policy, *calibrated(before))
    dear = offloaded(play(policy, *calibrated(spell, 1, shape=0.4 if spell > 1 else 99), cost=20))
    assert dear.sum() <= 30
    assert offloaded(play(policy, *calibrated(12_000, 2)))[-2000:].mean() > 0.25


@pytest.mark.parametrize("before", [0, 3000])
def test_an_outage_is_followed_by_no_flood(before):
    policy = HiBayes(Costs.for_binary(offload=0.3), 1)
    play(policy, *calibrated(before))
    curve = policy.report().curve
    during = play(policy, calibrated(50_000, 1)[0], None)
    assert Counter(d.reason for d in during)["exploring"] <= 16
    assert policy.report().curve.mean == pytest.approx(curve.mean, abs=0.03)
    after = Counter(d.reason for d in play(policy, *calibrated(2000, 2)))
    assert after["exploring"] + after["audit"] < 200 < after["uncertain"]


@pytest.mark.parametrize("missing", ["label", "cost"])
def test_replies_that_always_lack_a_value_do_not_make_it_offload_everything(missing):
    policy, sent = HiBayes(Costs.for_binary(), 1), 0
    for level, label in zip(*(column.tolist() for column in calibrated(5000)), strict=True):
        if (decision := policy.decide(level)).offload:
            sent += 1
            policy.learn(decision, **{"label": label, "cost": 0.25, missing: None})
    assert 500 < sent < 2500


def test_it_pays_an_unsure_server_only_where_that_helps():
    costs = Costs.for_binary(1, 20, offload=0.3)
    levels, labels = calibrated(10_000)
    echo = play(HiBayes(costs, 1), levels, (levels + 0.5) / 256)
    nearly_sure = play(HiBayes(costs, 1), levels, labels.clip(0.001, 0.999))
    assert offloaded(echo)[5000:].mean() < 0.05
    assert offloaded(nearly_sure)[5000:].mean() > 0.4


def test_a_budget_goes_to_the_riskiest_samples():
    policy = HiBayes(Costs.for_binary(offload=0.05), 1)
    policy.pace(0.1)
    decisions = play(policy, *calibrated(20_000))[2000:]
    assert offloaded(decisions).mean() == pytest.approx(0.1, abs=0.01)
    assert np.mean([min(d.level, 255 - d.level) for d in decisions if d.offload]) > 90
    policy.pace(0)
    assert not offloaded(play(policy, *calibrated(2000))).any()
    policy.pace(None)
    assert offloaded(play(policy, *calibrated(2000))).mean() > 0.5


@pytest.mark.parametrize("price", [None, 0.3])
@pytest.mark.parametrize("advised", [False, True])
@pytest.mark.parametrize(
    "costs", [Costs.for_many_classes(0), Costs.for_binary(0, 1), Costs.for_binary(1, 0)]
)
def test_nothing_is_bought_where_an_answer_is_free_of_risk(costs, advised, price):
    policy = HiBayes(replace(costs, offload=price), 1)
    for turn, level in enumerate(calibrated(2000)[0].tolist()):
        advice = Advice((level + 0.5) / 256, 0.3, 0.1, 0.01, level)
        decide = partial(policy.decide_on_advice, advice=advice) if advised else policy.decide
        assert not decide(level, turn % 3).offload


def test_classes_are_not_explored_where_asking_costs_more_than_an_error():
    policy = HiBayes(Costs.for_many_classes(offload=1.5), 1)
    decisions = play(policy, *calibrated(3000), predicted=np.arange(3000) % 3)
    assert {d.reason for d in decisions if d.offload} <= {"audit"}


def events(rates, seed, centre=-5.0):
    """Positives at the given rates, from a model that is good but takes no account of them."""
    random = np.random.default_rng(seed)
    labels = random.random(len(rates)) < rates
    log_odds = random.normal(np.where(labels, 6, centre), np.where(labels, 2, 3))
    return (256 / (1 + np.exp(-log_odds))).astype(int).clip(0, 255), labels.astype(float)


def test_the_surest_positives_are_found_after_a_long_quiet_spell():
    found = []
    for seed in range(4):
        levels, labels = events(np.repeat([0, 0.005], [20_000, 30_000]), seed)
        decisions = play(HiBayes(Costs.for_binary(offload=0.3), seed), levels, labels)
        assert offloaded(decisions[:20_000]).mean() < 0.005
        sure = np.flatnonzero((labels == 1) & (levels >= 250))
        found += [decisions[row].offload or decisions[row].positive for row in sure]
    assert np.mean(found) > 0.9


def test_few_labels_are_spent_on_proving_a_small_rate_small():
    policy = HiBayes(Costs.for_binary(0.01, 1, offload=0.002), 1)
    decisions = play(policy, *events(np.full(50_000, 0.005), 0))
    assert sum(d.offload and d.level < 30 for d in decisions) < 1000
    assert all(d.offload or d.positive for d in decisions[5000:] if d.level > 245)


def scene(kind, rounds, seed):
    """Three scenes whose levels differ, and whose boundaries lie far apart."""
    centre = (-3.0, 0.0, 3.0)[kind]
    log_odds = np.random.default_rng(seed).normal(centre, 1, rounds)
    return (256 / (1 + np.exp(-log_odds))).astype(int), (log_odds > centre) * 1.0


@pytest.mark.parametrize("kinds", [2, 3])
def test_a_scene_that_returns_is_recalled_at_once_even_after_a_restart(kinds):
    costs = Costs.for_binary(offload=0.3)
    policy, twin = HiBayes(costs, 1), HiBayes(costs, 2)
    for turn in range(3 * kinds):
        play(policy, *scene(turn % kinds, 1500, turn))
    twin.restore(json.loads(json.dumps(policy.state())))
    for kind in range(kinds):
        levels, labels = scene(kind, 200, 99)
        decisions = play(policy, levels, labels)
        assert decisions == play(twin, levels, labels)
        assert mean_cost(decisions, labels, costs, 0.3) < 0.08
        assert policy.report().changes[-1].round < policy.state()["round"] - 180


def test_a_mixture_of_two_known_scenes_becomes_a_third():
    policy = HiBayes(Costs.for_binary(offload=0.3), 1)
    for kind in 0, 2:
        play(policy, *scene(kind, 1500, kind))
    both = np.hstack([scene(0, 2000, 3), scene(2, 2000, 4)])
    levels, labels = np.random.default_rng(0).permutation(both, axis=1)
    play(policy, levels.astype(int), labels)
    assert policy.report().changes[-1].round < 3500


def test_a_late_label_does_not_teach_the_next_scene():
    policy = HiBayes(Costs.for_binary(offload=0.3), 1)
    late = policy.decide(128)
    for kind in 0, 2:
        play(policy, *scene(kind, 500, kind))
    before = policy.state()["curve"]
    policy.learn(late, 1.0, 0.3)
    assert late.offload and policy.state()["curve"] == before


def test_state_stays_small_with_many_classes_and_scenes():
    random, policy = np.random.default_rng(0), HiBayes(Costs.for_many_classes(), 1)
    for shape in 0.3, 3, 1, 0.3, 3, 1:
        levels, labels = calibrated(8000, shape=shape)
        levels = np.minimum(levels, calibrated(8000, 1)[0]) if shape == 1 else levels
        cost, predicted = 0.02 * random.random(8000), random.integers(1024, size=8000)
        play(policy, levels, labels.clip(0.0123456789, 0.9), cost, predicted)
    assert len(policy.state()["past_scenes"]) == 2
    assert len(json.dumps(policy.state())) < 64_000


def test_bursts_raise_no_alarms():
    levels, labels = (np.repeat(column, 20) for column in calibrated(3000))
    policy = HiBayes(Costs.for_binary(), 1)
    decisions = play(policy, levels, labels)
    assert not policy.report().changes
    most = least_cost(levels, labels, policy.costs, 0.2) * 1.05
    assert mean_cost(decisions, labels, policy.costs, 0.2) < most


@pytest.mark.parametrize("classes", [1000, 20_000])
def test_state_is_small_and_exact_with_many_classes(classes):
    random, costs = np.random.default_rng(0), Costs.for_many_classes()
    levels, labels = calibrated(40_000, shape=1)
    predicted = random.integers(classes, size=40_000)
    policy, twin = HiBayes(costs, 1), HiBayes(costs, 2)
    play(policy, levels, labels.clip(0.0123456789, 0.9), 0.1 * random.random(40_000), predicted)
    text = json.dumps(policy.state(), allow_nan=False)
    assert len(text) < 64_000
    twin.restore(json.loads(text))
    later = levels[:3000], labels[:3000], 0.4, predicted[:3000]
    assert play(twin, *later) == play(policy, *later)


def test_a_refused_state_changes_nothing():
    policy = HiBayes(Costs.for_binary(), 1)
    damaged = {**policy.state(), "news": -1}
    play(policy, *calibrated(500))
    before = policy.state()
    with pytest.raises(ValueError):
        policy.restore(damaged)
    assert policy.state() == before


def test_classes_beat_any_threshold_on_a_camera_that_sees_few(shared_data):
    trace = read_trace(shared_data / "traces" / "multi_imagewoof_mnv1_025_224.csv")
    costs = Costs.for_many_classes()
    decisions = play(HiBayes(costs, 1), trace.level, trace.truth, 0.4, trace.predicted)
    best = min(np.where(trace.level < cut, 0.4, 1 - trace.truth).mean() for cut in range(257))
    assert mean_cost(decisions, trace.truth, costs, 0.4) < 0.8 * best
