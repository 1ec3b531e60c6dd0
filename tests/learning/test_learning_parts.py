"""The head, the metric, the calibration and the memory, each alone."""

import numpy as np
import pytest

from edge_agent.learning import curiosity, memory
from edge_agent.learning.calibration import Calibration, Tally, evidence
from edge_agent.learning.head import MAX_KEYS, Head, Scores
from edge_agent.learning.metric import TYPICAL_DISTANCE, Metric


def some_samples(rng, count, kind, width=12):
    values = rng.normal(40, 20, (count, width))
    return values.clip(-127, 127).astype(np.int8) if kind == "bytes" else values.astype(np.float32)


def head_of(samples, names):
    metric = Metric.even([4, samples.shape[1] - 4]).scaled_to(samples)
    room = np.empty((len(samples) + 1, samples.shape[1]), samples.dtype)
    return Head(metric, room).extended(samples, [{name: 1} for name in names])


@pytest.mark.parametrize("kind", ["bytes", "floats"])
@pytest.mark.parametrize("seed", range(3))
def test_the_head_gives_what_solving_the_whole_system_gives(kind, seed):
    rng = np.random.default_rng(seed)
    kept, new = some_samples(rng, 150, kind), some_samples(rng, 5, kind)
    names = rng.choice(["a", "b", "c"], len(kept)).tolist()
    head = head_of(kept, names)

    def likeness(left, right):
        return np.exp(-((left[:, None] - right.astype(float)) ** 2) @ head.metric.weights)

    inverse = np.linalg.inv(likeness(kept, kept) + head.metric.noise * np.eye(len(kept)))
    reach = likeness(new, kept) @ inverse
    scores = head.score(new)
    assert scores.by_key == pytest.approx(reach @ np.equal.outer(names, head.keys), abs=2e-3)
    left = 1 + head.metric.noise - (reach * likeness(new, kept)).sum(axis=1)
    assert scores.variance == pytest.approx(left, abs=1e-3)
    between = -np.log(likeness(kept, kept))
    if kind == "bytes":
        assert between.sum() / 150 / 149 == pytest.approx(TYPICAL_DISTANCE, rel=0.01)


def test_a_longer_head_leaves_the_shorter_one_as_it_was():
    samples = some_samples(np.random.default_rng(0), 21, "bytes")
    head = head_of(samples[:20], "ab" * 10)
    before = head.score(samples)
    longer = head.extended(samples[20:], [{"c": 1}])
    assert all(map(np.array_equal, head.score(samples), before))
    assert longer.keys[longer.score(samples[20:]).by_key.argmax()] == "c"
    assert not longer.has_room_for({"a": 1})


def test_a_sample_unlike_any_answered_one_is_novel():
    samples = some_samples(np.random.default_rng(0), 140, "floats")
    head = head_of(samples[:100], "ab" * 50)
    assert abs(np.median(head.score(samples[100:]).novelty)) < 0.5
    assert head.score(samples[100:] + 100).novelty.min() > 1


@pytest.mark.parametrize("kind", ["bytes", "floats"])
def test_identical_samples_with_opposite_answers_do_no_harm(kind):
    samples = some_samples(np.random.default_rng(0), 1, kind).repeat(300, axis=0)
    head = head_of(samples, "ab" * 150)
    assert head.score(samples[:1]).by_key == pytest.approx(np.full((1, 2), 0.5), abs=0.02)
    assert np.isfinite(head.metric.tuned_to(samples, head.targets.T).weights).all()


def test_the_metric_finds_the_view_that_matters_and_the_noise():
    rng = np.random.default_rng(0)
    samples = some_samples(rng, 200, "bytes")
    clean = np.eye(2, dtype=np.float32)[(samples[:, 4:8].sum(axis=1) > 160) * 1]
    noisy = np.where(rng.random((200, 1)) < 0.3, 1 - clean, clean)
    for_clean = for_noisy = Metric.even([4, 4, 4])
    for _ in range(4):
        for_clean = for_clean.tuned_to(samples, clean)
        for_noisy = for_noisy.tuned_to(samples, noisy)
    assert for_clean.shares[1] > 0.8
    assert for_noisy.noise > 2 * for_clean.noise


def test_columns_count_alike_whatever_their_unit():
    rows = some_samples(np.random.default_rng(0), 50, "floats") - 40

    def distances(samples):
        metric = Metric.even([1] * 12).scaled_to(samples)
        return metric.distances(samples, samples, metric.lengths(samples))

    units = np.geomspace(1e-4, 1e4, 12, dtype=np.float32)
    assert distances(rows * units) == pytest.approx(distances(rows), abs=1e-4)


def calibrated(rng, *, head_knows, slips=0.0):
    """After 400 answers among three classes. The head or the model is right, the other random."""
    calibration, shares = Calibration(), np.array([1 / 3] * 3 + [0, 0], np.float32)

    def found(by_head, by_model, strength=0.6):
        scores = Scores(np.eye(3)[[by_head]], np.array([0.1]), np.zeros(1))
        model = np.append(0.1 + 0.7 * np.eye(3)[by_model], [1e-6] * 2)[None]
        return evidence(scores, scores.by_key * strength, model, Tally.of(100 * shares[:3]), 100)

    for truth, guess, slip in rng.integers(3, size=(400, 3)):
        told = np.eye(5, dtype=np.float32)[slip if rng.random() < slips else truth]
        opinions = (truth, guess) if head_knows else (guess, truth)
        # Slips show as errors that do not thin out as the head grows surer.
        strength = rng.uniform(0.3, 2) if slips else 0.6
        calibration = calibration.after(found(*opinions, strength)[0], told, shares)
    return calibration, calibration.chances(found(0, 1))[0]


def test_calibration_sides_with_whichever_has_been_right():
    assert calibrated(np.random.default_rng(0), head_knows=True)[1][0] > 0.95
    assert calibrated(np.random.default_rng(0), head_knows=False)[1][1] > 0.9


def test_a_server_that_slips_is_told_apart_from_a_learner_that_errs():
    calibration, chances = calibrated(np.random.default_rng(0), head_knows=True, slips=0.18)
    assert calibration.slip_rate == pytest.approx(0.18, abs=0.07)
    assert chances[0] > 0.9


def test_the_oldest_answers_go_but_a_rare_class_stays():
    answers = [{"rare": 1}] * 3 + [{"common": 1}] * 765
    staying = memory.thinned(answers, 768)
    assert [*staying] == [0, 1, 2, *range(99, 768)]


def test_too_many_classes_lose_the_rarest():
    answers = [{"common": 0.9, "0": 0.1}] * 100 + [{str(n): 1} for n in range(1, MAX_KEYS)]
    staying = memory.thinned(answers, 768)
    keys = {key for answer in staying.values() for key in answer}
    assert {"common", str(MAX_KEYS - 1)} <= keys and "1" not in keys and len(keys) < MAX_KEYS
    assert sum("common" in answer for answer in staying.values()) == 100


def test_audits_thin_out_but_rise_for_missing_classes_and_after_a_change():
    def rate(traffic, counts=(50, 50, 50)):
        strangers = curiosity.strangers(np.array(counts, np.float32), 3)
        return curiosity.audit_rates(np.zeros(1), strangers, traffic).item()

    young = curiosity.Traffic().after(np.full(100, 0.1))
    old = young.after(np.full(10_000, 0.1))
    assert rate(old) < rate(young) / 5
    assert rate(old, (50, 50)) > 10 * rate(old)
    assert rate(old.after(np.full(15, 0.5))) > 10 * rate(old)
