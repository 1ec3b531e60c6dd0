"""Each part of hi-bayes on its own."""

import math

import numpy as np
import pytest

from edge_agent.policy.base import LEVELS, Costs
from edge_agent.policy.bayes import curve
from edge_agent.policy.bayes.bursts import Bursts
from edge_agent.policy.bayes.change import LabelWatch
from edge_agent.policy.bayes.classes import MAX_CLASSES, ClassOffsets
from edge_agent.policy.bayes.curve import PRIOR, Label, LabelCounts, Posterior
from edge_agent.policy.bayes.explore import audit_chances, label_value
from edge_agent.policy.bayes.pacing import Pacer
from edge_agent.policy.bayes.price import PriceTracker, ServerSkill
from edge_agent.policy.bayes.scale import BAND, LOG_ODDS, shifted, sigmoid
from edge_agent.policy.bayes.scene import SceneWatch, Traffic

EVEN = np.full(LEVELS, 1 / LEVELS)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def fitted(levels, labels):
    counts = LabelCounts()
    for level, label in zip(levels, labels, strict=True):
        counts.add(Label(int(level), float(label)))
    return counts.fit(PRIOR)


def test_shifting_adds_log_odds():
    assert [shifted(level, 0) for level in range(LEVELS)] == list(range(LEVELS))
    assert shifted(128, math.log(3)) == 192
    assert (shifted(3, -20), shifted(250, 20)) == (0, 255)


def test_the_posterior_matches_the_textbook_formula(random):
    prior = curve.BASIS @ curve.BASIS.T + np.diag(curve.OWN_VARIANCE)
    precision, pull, stakes = random.exponential(2, LEVELS), random.normal(size=LEVELS), EVEN
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(precision))
    variance = covariance.diagonal()
    posterior = Posterior(precision, pull)
    assert posterior.variance == pytest.approx(variance)
    assert posterior.log_odds == pytest.approx(curve.PRIOR_MEAN + covariance @ pull)
    noise = 1 / (posterior.chance * (1 - posterior.chance))
    removed = covariance**2 / (variance + noise)
    assert posterior.resolved_by_label(stakes) == pytest.approx((stakes / variance) @ removed)


@pytest.mark.parametrize("slope", [1.5, 0, -0.7])
def test_the_curve_may_rise_lie_flat_or_fall(random, slope):
    truth = sigmoid(slope * LOG_ODDS + 0.5)
    levels = random.integers(LEVELS, size=4000)
    posterior = fitted(levels, random.random(4000) < truth[levels])
    assert np.abs(posterior.chance - truth).mean() < 0.025


def test_the_bounds_hold_the_truth_about_nine_times_in_ten(random):
    held = []
    for _ in range(60):
        truth = sigmoid(random.normal(0.8, 0.3) * LOG_ODDS + random.normal())
        levels = random.integers(LEVELS, size=200)
        posterior = fitted(levels, random.random(200) < truth[levels])
        low, high = posterior.quantiles(np.array([-1.645, 1.645]))
        held.append(((low <= truth) & (truth <= high)).mean())
    assert 0.85 < np.mean(held) < 0.99


def test_the_fit_converges_from_a_confident_mistake():
    assert fitted([255] * 500, [0] * 500).chance[255] < 0.02


@pytest.mark.parametrize("labels", [100, 1000])
def test_labels_that_all_agree_bound_the_rate_about_as_the_rule_of_three_does(labels):
    high = fitted([20] * labels, [0] * labels).quantiles(np.array([1.645]))[0, 20]
    assert 1 / labels < high < 3 / labels


@pytest.mark.parametrize("price", [0.3, 5.0])
def test_labels_are_worth_most_near_a_threshold_and_less_as_they_gather(random, price):
    def value(labels):
        levels = random.integers(LEVELS, size=labels)
        posterior = fitted(levels, random.random(labels) < levels / LEVELS)
        return label_value(posterior, EVEN, Costs.for_binary(), price, np.ones(LEVELS))

    early, late = value(200), value(5000)
    assert 40 < late.argmax() < 215
    assert late.max() > 5 * late[0]
    assert 0 < late.max() < early.max() / 10


def test_audits_reach_every_level_and_favour_the_cheap_ones():
    saving, chance, costs = np.linspace(-0.5, -0.1, LEVELS), sigmoid(LOG_ODDS), Costs.for_binary()
    chances = audit_chances(chance, saving, EVEN, costs, 1)
    assert chances.min() > 0 and chances.argmax() == LEVELS - 1
    assert 0.001 < chances @ EVEN < 0.005
    assert audit_chances(chance, saving, EVEN, costs, 30) @ EVEN > 0.05
    assert audit_chances(chance, saving + 0.2, EVEN, costs, 1)[:128] @ EVEN[:128] < 0.0005
    assert not audit_chances(chance, saving, EVEN, Costs.for_binary(0, 0), 1).any()


@pytest.mark.parametrize(("believed", "surest"), [(1e-4, 255), (1 - 1e-4, 0)])
def test_audits_favour_the_surest_level_that_is_overruled(believed, surest):
    traffic = np.where(np.arange(LEVELS) == 128, 0.9, 0.1 / (LEVELS - 1))
    saving = np.where(np.arange(LEVELS) == 128, -0.29, -0.3)
    chances = audit_chances(np.full(LEVELS, believed), saving, traffic, Costs.for_binary(), 1)
    assert chances[surest] == 1 and 1e-5 < chances[255 - surest] < 0.001
    assert chances @ traffic < 0.005


def labels_until_alarm(random, believed, true, most):
    watch = LabelWatch()
    for count, draw in enumerate(random.random(most).tolist(), 1):
        if watch.add(Label(9, float(draw < true)), believed, accepted=False):
            return count
    return math.inf


def test_the_label_watch_is_quiet_until_labels_change(random):
    assert labels_until_alarm(random, 0.3, 0.3, 10_000) == math.inf
    assert labels_until_alarm(random, 0.3, 0.7, 10_000) < 100
    assert labels_until_alarm(random, 0.5, 0.35, 10_000) < 800


def test_wrong_audits_are_not_drowned_by_ordinary_offloads():
    watch, suspicions = LabelWatch(), []
    for _ in range(3):
        for value in [0, 1] * 50:
            assert watch.add(Label(128, value), 0.5, accepted=False) is None
        suspicions.append(watch.suspicion)
        since = watch.add(Label(0, 1), 0.001, accepted=True)
    assert suspicions[0] == 1 and 5 < suspicions[1] < suspicions[2]
    assert since[-1] == Label(0, 1) and watch.suspicion == 1


def test_the_scene_watch_is_quiet_until_the_levels_change(random):
    def blocks(a, b, count):
        return (256 * random.beta(a, b, (count, 64))).astype(int).clip(0, 255)

    watch = SceneWatch()
    assert not any(watch.add(block, 1) for block in blocks(0.3, 0.3, 1000))
    assert [watch.add(block, 1) for block in blocks(3, 3, 100)].index(True) < 3


def test_traffic_fades_and_leaves_no_level_out():
    traffic = Traffic()
    for level in [7] * 50 + [9] * 50:
        traffic.counts[level] += 1000
        shares = traffic.shares()
    assert shares[9] > 0.9 and shares.min() > 0 and shares.sum() == pytest.approx(1)


@pytest.mark.parametrize("run", [1, 20])
def test_a_burst_counts_about_once(random, run):
    bursts = Bursts()
    for block in np.repeat(random.integers(LEVELS, size=6400 // run), run).reshape(-1, 64):
        bursts.add(block)
    assert bursts.correlation == pytest.approx(1 - 1 / run, abs=0.02)
    weight = 0
    for level in [100, 102] * 10:
        weight += bursts.novelty(level)
        bursts.mark_asked()
    assert weight == pytest.approx(20 if run == 1 else 1.25, rel=0.1)
    assert bursts.novelty(240) == 1


def test_the_price_follows_a_change_within_a_few_offloads(random):
    price = PriceTracker()
    assert price.mean is None
    for mean in 0.05, 0.6, 0.05, 0.0:
        first = price.mean is None
        changes = [price.add(cost) for cost in mean * random.uniform(0.5, 1.5, 500)]
        assert (sum(changes[:4]), sum(changes[4:])) == (0 if first else 1, 0)
        assert price.mean == pytest.approx(mean, rel=0.05)


@pytest.mark.parametrize("place", [0, 1, 20])
def test_one_freak_cost_is_left_out(place):
    price = PriceTracker()
    for index in range(place + 2):
        price.add(30 if index == place else 0.3)
    assert price.mean == pytest.approx(0.3)


def test_dear_costs_that_keep_coming_count():
    price = PriceTracker()
    for cost in ([0.1] * 19 + [4.0]) * 50:
        price.add(cost)
    assert price.mean == pytest.approx(0.295, rel=0.05)


def test_a_server_is_credited_with_the_error_it_removes():
    skill = ServerSkill(Costs.for_binary())
    for _ in range(500):
        for level, label in (10, 0.3), (128, 0.0), (128, 1.0):
            skill.add(level, False, label, 1)
    removable = skill.removable()[BAND]
    assert removable[10] < 0.02 and removable[128] > 0.98


def taught_classes(random, offsets, shares):
    classes = ClassOffsets()
    for index, predicted in enumerate(random.choice(len(offsets), 4000, p=shares).tolist()):
        offset = classes.see(predicted)[0]
        label = random.random() < sigmoid(offsets[predicted])
        classes.add(predicted, offset, float(sigmoid(offset)), float(label), 1)
        if index % 50 == 0:
            classes.fit()
    return classes


@pytest.mark.parametrize(("spread", "most_error"), [(0, 0.1), (1.5, 0.35)])
def test_classes_are_pooled_as_far_as_they_are_alike(random, spread, most_error):
    offsets = spread * random.normal(size=50)
    classes = taught_classes(random, offsets, None)
    learned = np.array([classes.see(predicted)[0] for predicted in range(50)])
    assert np.abs(learned - offsets).mean() < most_error


def test_a_class_never_seen_is_distrusted_where_rare_classes_have_been_wrong(random):
    offsets, shares = np.r_[[1.0] * 5, [-3.0] * 300], np.r_[[0.14] * 5, [0.001] * 300]
    assert taught_classes(random, offsets, shares).see(999)[0] < -2


def test_rare_classes_make_room_and_common_ones_stay():
    classes = ClassOffsets()
    for predicted in range(1, 5 * MAX_CLASSES):
        classes.see(predicted)
        share = classes.see(0)[2]
    assert share == 0.5 and len(classes.state()["rows"]) <= MAX_CLASSES


def test_the_pacer_grants_its_share_to_the_worthiest():
    pacer = Pacer()
    for worth in [0.5] * 10 + [0.2] * 20 + [0.01] * 30:
        assert pacer.admit(worth) == 1
    pacer.advance(100)
    for share, chances in (0.15, [1, 0.25, 0]), (0, [0, 0, 0]), (None, [1, 1, 1]):
        pacer.limit(share)
        assert [pacer.admit(worth) for worth in (0.5, 0.2, 0.01)] == chances
