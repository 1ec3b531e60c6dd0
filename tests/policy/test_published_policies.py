"""Each policy against a plain transcription of its equations, and against known answers."""

import math
import random

import numpy as np
import pytest

from edge_agent.config import PolicySettings
from edge_agent.errors import ConfigError
from edge_agent.lab.play import OfflineOptimal, play
from edge_agent.lab.trace import Trace, read_trace
from edge_agent.policy import Action, Costs, make_policy

BINARY = Costs.for_binary(0.7, 1)
MANY = Costs.for_many_classes()


def calibrated(rounds, levels=range(256), binary=True):
    draw = np.random.default_rng(0)
    level = draw.choice(list(levels), rounds)
    truth = (draw.random(rounds) < level / 256).astype(float)
    cost = draw.uniform(0.05, 0.45, rounds)
    return Trace(level, truth, cost, None if binary else np.zeros(rounds, int))


def rows(trace):
    return zip(trace.level.tolist(), trace.truth.tolist(), trace.cost.tolist(), strict=True)


@pytest.mark.parametrize(
    ("name", "learner", "optimum"),
    [
        ("bin_phishing_lr", (4239, 1305.5), (305, 446.2)),
        ("bin_cifar10_cat_resnet8_rare10pct", (3288, 1043.4), (778, 588.4)),
    ],
)
def test_known_answers(shared_data, name, learner, optimum):
    trace, costs = read_trace(shared_data / "traces" / f"{name}.csv"), Costs.for_binary(0.7, 1, 0.3)
    for policy, expected in [
        (make_policy("hi-lcb-2d", costs), learner),
        (OfflineOptimal(costs, trace), optimum),
    ]:
        run = play(policy, trace)
        assert (run.offloads, round(run.total_cost, 6)) == expected


@pytest.mark.parametrize("costs", [BINARY, MANY])
def test_hi_lcb_2d_follows_equations_9_to_13(costs):
    trace = calibrated(6000, (3, 60, 130, 240, 255), costs.binary)
    fp, fn, labels, bills, expected = costs.false_positive, costs.false_negative, {}, [], []
    for t, (level, label, cost) in enumerate(rows(trace), 1):
        action = 2
        if seen := labels.setdefault(level, []):
            radius = math.sqrt(0.6 * math.log(t) / len(seen))
            lcb, ucb = sum(seen) / len(seen) - radius, sum(seen) / len(seen) + radius
            price = sum(bills) / len(bills) - math.sqrt(0.6 * math.log(t) / len(bills))
            if costs.binary and fn * ucb < price and ucb < fp / (fp + fn):
                action = 0
            elif fp * (1 - lcb) < price and (lcb >= fp / (fp + fn) or not costs.binary):
                action = 1
        if action == 2:
            seen.append(label)
            bills.append(cost)
        expected.append(action)
    assert set(expected) == ({0, 1, 2} if costs.binary else {1, 2})
    assert play(make_policy("hi-lcb-2d", costs, alpha=0.6), trace).actions.tolist() == expected


def plain_hedge(name, costs, trace, seed, tau):
    """Every expert's loss and weight, in full, in every round."""
    draw, horizon, level_of = random.Random(seed), len(trace), np.arange(256)[:, None]
    local = (level_of / 256 >= costs.break_even).astype(int)
    confidence = np.where(local, level_of, 255 - level_of)
    if name == "h2t2":
        lower, upper = np.triu_indices(17)
        votes = np.where(level_of // 16 < lower, 0, np.where(level_of // 16 >= upper, 1, 2))
        prior = np.ones(153)
    else:
        votes = np.where(confidence < np.arange(257), 2, local)
        prior = np.r_[0.5, np.ones(255), 0.5] if name == "hil-f" else np.r_[1, np.zeros(256)]
    errors, offloads, bills = np.zeros(len(prior)), np.zeros(len(prior)), []
    for t, (level, label, cost) in enumerate(rows(trace), 1):
        beta = sum(bills) / len(bills) if bills else 0
        if name.startswith("hedge"):
            eta = (2 * 256**2 * math.log(2) ** 2 / horizon**2) ** (1 / 3)
            if name == "hedge-hi-restart":
                eta = (3 * math.sqrt(2) * math.log(256) / horizon) ** (2 / 3)
                if t == tau + 1:
                    errors[:] = offloads[:] = 0
            if name == "hedge-hi" or t <= tau:
                prior[confidence[level]] = 1
            epsilon = min(1, math.sqrt(eta / 2))
        else:
            log_experts = math.log(153 if name == "h2t2" else 512)
            epsilon = min(1, (log_experts / (2 * beta**2 * horizon)) ** (1 / 3)) if beta else 1
            eta = math.sqrt(2 * epsilon * log_experts / horizon)
        weights, vote = prior * np.exp(-eta * (errors + beta * offloads)), votes[level]
        negative, offload, _ = np.cumsum([weights[vote == each].sum() for each in (0, 2, 1)])
        point = draw.random() * weights.sum()
        action = 0 if point < negative else 2 if point < offload else 1
        offloads += vote == 2
        if draw.random() < epsilon:
            action = 2
            losses = np.array([costs.false_negative * label, costs.false_positive * (1 - label), 0])
            errors += losses[vote] / epsilon
        if action == 2:
            bills.append(cost)
        yield action


@pytest.mark.parametrize(
    ("name", "costs"),
    [("h2t2", BINARY)]
    + [(n, c) for n in ("hedge-hi", "hedge-hi-restart", "hil-f") for c in (BINARY, MANY)],
)
def test_lazy_weights_give_the_very_decisions_of_plain_hedge(name, costs):
    trace = calibrated(3000, binary=costs.binary)
    policy = make_policy(name, costs, seed=5, horizon=len(trace), tau=100)
    assert play(policy, trace).actions.tolist() == list(plain_hedge(name, costs, trace, 5, 100))


def exploration_rate(policy):
    return min(policy.decide(255).probability for _ in range(20))


def test_past_the_horizon_it_doubles():
    policy = make_policy("hedge-hi-restart", MANY, seed=0, horizon=1000)
    play(policy, calibrated(3000, binary=False))
    longer = make_policy("hedge-hi-restart", MANY, seed=0, horizon=4000)
    assert exploration_rate(policy) == exploration_rate(longer) < 0.15


def test_a_saved_horizon_yields_only_to_one_that_the_user_sets():
    def rate(state=None, **options):
        policy = make_policy("hedge-hi", MANY, seed=0, **options)
        if state:
            policy.restore(state)
        return exploration_rate(policy)

    state = make_policy("hedge-hi", MANY, seed=0, source_length=5000).state()
    assert rate(state, source_length=70) == rate(horizon=5000) != rate(horizon=9000)
    assert rate(state, horizon=9000) == rate(horizon=9000)
    assert rate() == rate(horizon=100_000)


@pytest.mark.parametrize(("horizon", "tau"), [(10, 1), (1000, 12), (100_000, 262), (10**6, 1217)])
def test_the_default_restart_is_the_last_that_corollary_3_allows(horizon, tau):
    policy = make_policy("hedge-hi-restart", MANY, seed=0, horizon=horizon)
    for _ in range(2000):
        policy.decide(9)
    eta = (3 * math.sqrt(2) * math.log(256) / horizon) ** (2 / 3)
    assert policy.state()["first_round"] == tau + 1
    assert (tau * eta <= 1 or tau == 1) and (tau + 1) * eta > 1


def test_a_state_saved_past_the_restarts_round_restarts_once():
    before = make_policy("hedge-hi-restart", MANY, seed=0, tau=500)
    play(before, calibrated(400, binary=False))
    policy = make_policy("hedge-hi-restart", MANY, seed=0)
    policy.restore(before.state())
    play(policy, calibrated(400, binary=False))
    assert policy.state()["first_round"] == 401


def test_an_answer_from_before_the_restart_adds_no_loss_after_it():
    policy = make_policy("hedge-hi-restart", MANY, seed=0, horizon=10, tau=3)
    decisions = [policy.decide(9) for _ in range(4)]
    for decision in decisions[:3]:
        policy.learn(decision, 0, 0.3)
    assert policy.state()["negatives"][9] == 0
    policy.learn(decisions[3], 0, 0.3)
    assert policy.state()["negatives"][9] > 0


def test_weights_survive_losses_that_would_underflow_them():
    policy = make_policy("hedge-hi", MANY, seed=0, horizon=1000)
    play(policy, calibrated(1000, binary=False))
    state = policy.state()
    for tally in ("negatives", "visits"):
        state[tally] = [1e9 * value for value in state[tally]]
    policy.restore(state)
    actions = policy.report().actions
    assert (actions[20], actions[255]) == (Action.OFFLOAD, Action.POSITIVE)


@pytest.mark.parametrize("name", ["hi-lcb-2d", "hedge-hi", "h2t2"])
def test_an_offload_dearer_than_any_error_is_seen_as_1_but_reported_in_full(name):
    runs = []
    for price in (1.0, 50.0):
        trace = calibrated(2000)
        trace.cost[:] = price
        runs.append(play(make_policy(name, BINARY, seed=0, horizon=2000), trace))
    assert runs[0].actions.tolist() == runs[1].actions.tolist()
    assert runs[1].policy.report().offload_cost == 50


@pytest.mark.parametrize(
    ("name", "costs", "thresholds", "counts"),
    [
        ("fixed", MANY, [0.75], (0, 192, 64)),
        ("fixed", BINARY, [0.75], (65, 127, 64)),
        ("fixed", BINARY, [0.25, 0.5], (64, 64, 128)),
        ("fixed", BINARY, [0.5, 0.5], (128, 0, 128)),
        ("fixed", BINARY, [0, 1], (0, 256, 0)),
        ("always-local", Costs.for_binary(1, 3), [], (64, 0, 192)),
        ("always-local", MANY, [], (0, 0, 256)),
        ("always-offload", BINARY, [], (0, 256, 0)),
    ],
)
def test_policies_that_learn_nothing(name, costs, thresholds, counts):
    policy = make_policy(name, costs, thresholds=thresholds)
    decisions = map(policy.decide, range(256))
    actions = [2 if decision.offload else decision.positive for decision in decisions]
    assert actions == policy.report().actions == [0] * counts[0] + [2] * counts[1] + [1] * counts[2]


@pytest.mark.parametrize(
    ("name", "costs", "thresholds", "remedy"),
    [
        ("h2t2", MANY, (), "--positive"),
        ("fixed", BINARY, (), "--thresholds 0.8"),
        ("fixed", BINARY, (0.1, 0.2, 0.3), "one or two"),
        ("fixed", BINARY, (0.4,), "above 0.5"),
        ("fixed", BINARY, (0.9, 0.2), "--thresholds 0.2 0.9"),
        ("fixed", MANY, (0.2, 0.9), "one value"),
        ("hedge", MANY, (), "hedge-hi-restart"),
    ],
)
def test_a_policy_that_cannot_serve_names_the_remedy(name, costs, thresholds, remedy):
    with pytest.raises(ConfigError, match=remedy):
        PolicySettings(thresholds=thresholds).build_policy(name, costs, None)
