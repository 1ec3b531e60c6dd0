import importlib
from pathlib import Path

import msgspec
import numpy as np
import pytest

from edge_agent.lab.trace import Trace, read_trace
from edge_agent.pipeline.reporter import _levels
from edge_agent.policy import Costs, Decision, make_policy
from edge_agent.records import Outcome, Result, Sample
from edge_agent.status.estimate import begin_period, describe_saving, total
from edge_agent.status.ledger import Estimate, Ledger, Totals


@pytest.fixture
def rig(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("coverage_of_estimates")


def synthetic(sharpness, by_class=0.0):
    """A model that is over- or under-confident; with `by_class`, much worse for some classes."""
    random = np.random.default_rng(0)
    log_odds = random.normal(2.5 if by_class else 0, 3, 20_000)
    level = (255.99 / (1 + np.exp(-log_odds))).astype(int)
    predicted = random.integers(10, size=len(level))
    chance = 1 / (1 + np.exp(-sharpness * log_odds - by_class * (predicted - 4.5)))
    truth = (random.random(len(level)) < chance).astype(float)
    return Trace(level, truth, predicted=predicted if by_class else None)


TRACES = [synthetic(0.5), synthetic(1.5), synthetic(1, by_class=0.6)]


def add(ledger, level, said, *, chance=0.0, target=None, cost=0.0, risk=None, failed=False):
    offload = target is not None or failed
    decided_by = "fallback" if failed else "server" if offload else "local"
    result = Result("", decided_by=decided_by, reason="timeout", level=level, cost=cost)
    decision = Decision(offload, said, "", level, 0, chance, risk)
    ledger.add(Outcome(Sample(""), result, decision, target))


def started(costs):
    ledger = Ledger()
    begin_period(ledger, "any", costs)
    return ledger


@pytest.mark.parametrize("policy", ["hi-bayes", "hedge-hi"])
def test_intervals_hold_the_truth(rig, policy):
    rows = [rig.coverage(TRACES, policy, kind, 6, 4000) for kind in rig.STREAMS]
    held, always_local_held, true, estimate, _, _ = np.mean(rows, axis=0)
    assert held >= 0.88 and always_local_held >= 0.85
    assert true / 2 < estimate < true * 2


def test_intervals_under_the_default_policy_say_something(rig):
    *_, high = rig.coverage(TRACES, "hi-bayes", "steady", 3, 20_000)
    assert high < 0.25


def test_intervals_hold_on_real_traces(rig, shared_data):
    traces = [read_trace(path) for path in sorted((shared_data / "traces").glob("*.csv"))]
    held, _, _, _, _, high = rig.coverage(traces, "hi-bayes", "steady", len(traces), 5000)
    assert held >= 0.88 and high < 0.2


@pytest.mark.parametrize("policy", ["fixed", "hi-lcb-2d", "always-local"])
def test_without_audits_any_local_answer_may_be_wrong(rig, policy):
    totals, truths = rig.measure(TRACES[0], policy, Costs.for_binary(1, 1, 0.4), 0)
    assert totals.unchecked == totals.answers == truths["local"] > 0
    both = totals.misses + totals.false_alarms
    assert (both.low, both.high) == (0, truths["local"])


def test_offloads_that_were_chosen_say_nothing_of_those_accepted():
    ledger = started(Costs.for_many_classes(1, 0.1))
    for n in range(20_000):
        if n % 2:  # One class, always wrong and always offloaded, at the same level as the other.
            add(ledger, 200, True, chance=1.0, target=0.0)
        else:
            add(ledger, 200, True, chance=0.1, target=1.0 if n % 20 == 0 else None)
    totals = total(ledger.period)
    assert totals.false_alarms.low == 0 and totals.false_alarms.high < 200
    assert totals.always_local.low == 10_000


def test_audits_overrule_a_policy_that_is_sure_and_wrong():
    ledger = started(Costs.for_binary(1, 1, 0.1))
    for n in range(20_000):
        add(ledger, 0, False, chance=0.01, risk=0.001, target=None if n % 100 else n % 200 / 100)
    misses = total(ledger.period).misses
    assert 7000 < misses.low < 9900 < misses.high < 13_000


def test_a_fallback_is_a_local_answer_without_evidence():
    ledger = started(Costs.for_binary(1, 5, 0.1))
    add(ledger, 10, False, chance=1.0, risk=0.25, failed=True)
    totals = total(ledger.period)
    assert (totals.misses, totals.cost) == (Estimate(0.25, 0, 1), Estimate(1.25, 0, 5))
    assert ledger.fallback_reasons == {"timeout": 1}


def test_a_doubtful_server_makes_a_disagreement_cheap():
    ledger = started(Costs.for_binary(1, 19, 0.1))
    add(ledger, 0, False, chance=1.0, target=0.1)
    # Negative would cost 19 × 0.1, and the server's own answer 1 × 0.9.
    assert total(ledger.period).always_local.estimate == pytest.approx(1.0)


def test_each_sample_keeps_the_prices_of_its_time():
    ledger = Ledger()
    for miss, offload in [(1, 0.1), (1, 0.1), (10, 2.0)]:
        ledger = msgspec.json.decode(msgspec.json.encode(ledger), type=Ledger)
        begin_period(ledger, "any", Costs.for_binary(miss, miss, offload))
        add(ledger, 0, False, chance=1.0, target=1.0, cost=offload)
        add(ledger, 0, False)
    totals = ledger.settled + total(ledger.period)
    assert totals.always_offload == pytest.approx(4 * 0.1 + 2 * 2.0)
    assert (totals.cost.low, totals.cost.high) == pytest.approx((2.2, 2.2 + 12))
    assert (totals.always_local.low, totals.always_local.high) == (12, 24)


def test_always_offload_follows_a_changing_tariff():
    ledger = started(Costs.for_binary())
    for price, one_in in [(0.1, 2), (0.9, 32)]:
        for n in range(640):
            add(ledger, 0, False, chance=0.5, target=None if n % one_in else 0.0, cost=price)
    assert total(ledger.period).always_offload == pytest.approx(640)


@pytest.mark.parametrize(
    ("cost", "unchecked", "words"),
    [
        ((50, 40, 80), 0, "about 50% less than asking the server every time (between 20% and 60%)"),
        ((150, 110, 300), 0, "about 50% more"),
        ((25, 25, 25), 0, "cost 75% less"),
        ((100, 100, 100), 0, "the same"),
        ((50, 40, 101), 0, "too early to tell"),
        ((50, 40, 101), 10, "could not check"),
    ],
)
def test_a_saving_is_claimed_only_when_its_whole_interval_is_one(cost, unchecked, words):
    totals = Totals(cost=Estimate(*cost), answers=10, unchecked=unchecked)
    assert words in describe_saving(totals, 100)


def test_the_many_class_curve_is_drawn_on_the_models_own_levels():
    """Rare classes get low levels and are usually wrong, so the policy shifts them far."""
    random, costs = np.random.default_rng(0), Costs.for_many_classes(1, 0.3)
    policy, ledger = make_policy("hi-bayes", costs, seed=0), Ledger()
    begin_period(ledger, policy.name, costs)
    for level in random.integers(256, size=6000).tolist():
        is_rare = random.random() > level / 256
        decision = policy.decide(level, int(random.integers(2, 200) if is_rare else level % 2))
        if decision.offload:
            policy.learn(decision, float(random.random() < (0.05 if is_rare else 0.9)), 0.3)
        ledger.add(Outcome(Sample(""), Result("", decided_by="local"), decision))
    truth = 0.05 + 0.85 * np.arange(256) / 256
    shown = _levels(ledger, policy.report(), has_learner=False).curve
    errors = [np.abs(curve.mean - truth).mean() for curve in (shown, policy.report().curve)]
    assert errors[0] < 0.08 < errors[1]


def test_the_ledger_stays_small_and_loses_nothing():
    ledger = started(Costs.for_binary())
    for n in range(100_000):
        add(ledger, n % 256, n % 256 > 127, chance=0.03)
    assert len(msgspec.json.encode(ledger)) < 25_000
    assert sum(sum(b.answers) for span in ledger.period.spans for b in span.bands) == 100_000
