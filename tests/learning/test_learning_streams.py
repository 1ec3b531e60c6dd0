"""The learner and hi-bayes together, on seeded streams of clustered rows."""

import random
from collections import deque
from typing import NamedTuple

import numpy as np
import pytest

from edge_agent.formats.wire import Reply
from edge_agent.learning import memory
from edge_agent.learning.saved import pack, unpack
from edge_agent.learning.student import Student
from edge_agent.model.features import row_features
from edge_agent.model.task import Task
from edge_agent.policy import Costs, make_policy

WIDTH = 8
CENTRES = dict(zip("abcd", 4 * np.eye(WIDTH, dtype=np.float32), strict=False))
OWNER = {"model": "this one"}


class Run(NamedTuple):
    asked: np.ndarray
    wrong: np.ndarray


class Device:
    """A model that knows nothing, a learner and the default policy."""

    def __init__(self, classes="abc", positive=(), seed=0, own_classes=True, **prices):
        binary = positive or len(classes) == 2
        costs = (Costs.for_binary if binary else Costs.for_many_classes)(offload=0.2, **prices)
        self.task = Task(classes, positive, None, costs, learning=True)
        self.student = Student(self.task, [1] * WIDTH, rows=True, own_classes=own_classes)
        self.policy, self.rng = (
            make_policy("hi-bayes", costs, seed=seed),
            np.random.default_rng(seed),
        )

    def read(self, row):
        model = np.full((1, len(self.task.labels)), 1 / len(self.task.labels), np.float32)
        return self.student.revise([self.task.read(model[0])], model, row[None])[0]

    def run(self, names, centres=CENTRES, told=lambda name: name, delay=0):
        """`told` gives the server's answer, or None to lose it. It comes `delay` samples late."""
        asked, wrong, waiting = [], [], deque()
        for now, name in enumerate(names):
            row = centres[name] + self.rng.normal(0, 0.7, WIDTH).astype(np.float32)
            reading, question = self.read(row)
            if reading.advice:
                decision = self.policy.decide_on_advice(reading.level, 0, reading.advice)
            else:
                decision = self.policy.decide(reading.level)
            is_right = reading.local_label == name
            if self.task.binary:
                is_right = decision.positive == self.task.is_positive(name)
            asked.append(decision.offload)
            wrong.append(not (decision.offload or is_right))
            if decision.offload and (answer := told(name)):
                waiting.append((now + delay, reading, question, decision, Reply(answer)))
            while waiting and waiting[0][0] <= now:
                _, reading, question, decision, reply = waiting.popleft()
                verdict = self.task.judge(reading, reply)
                self.policy.learn(decision, verdict.target, 0.2)
                self.student.learn(question, verdict, reply)
        return Run(np.array(asked), np.array(wrong))

    def mixed(self, names, count, weights=None):
        return self.rng.choice([*names], count, p=weights).tolist()


SEEDS = pytest.mark.parametrize("seed", range(3))


def test_before_any_answer_the_model_speaks():
    reading, _ = Device().read(CENTRES["c"])
    assert (reading.local_label, reading.level, reading.advice) == ("a", 85, None)


@SEEDS
@pytest.mark.parametrize("delay", [0, 25])
def test_it_asks_less_and_less_and_stays_right(seed, delay):
    device = Device(seed=seed)
    run = device.run(device.mixed("abc", 1000), delay=delay)
    assert run.asked[:20].mean() > 0.3 and run.asked[500:].mean() < 0.04
    assert run.wrong.mean() < 0.015


@SEEDS
@pytest.mark.parametrize("own_classes", [True, False])
def test_a_run_of_one_class_does_not_blind_it(seed, own_classes):
    device = Device("abc" if own_classes else "xyz", seed=seed, own_classes=own_classes)
    assert device.run("a" * 1000).asked[500:].mean() < 0.2
    assert device.run(device.mixed("abc", 400)).wrong.sum() <= 15


@SEEDS
@pytest.mark.parametrize("classes", ["abcd", "abc"], ids=["listed", "known to the server alone"])
def test_a_class_that_comes_late_is_learned(seed, classes):
    device = Device(classes, seed=seed)
    device.run(device.mixed("abc", 1500))
    assert device.run(device.mixed("abcd", 400)).wrong.sum() <= 12
    assert device.read(CENTRES["d"])[0].local_label == "d"


@SEEDS
def test_it_recovers_when_the_camera_is_moved(seed):
    """Each class lands nearest to where another one was, so every old answer misleads."""
    device = Device(seed=seed)
    device.run(device.mixed("abc", 1500))
    shift = np.float32([0] * 4 + [2] * 4)
    moved = {name: CENTRES[other] + shift for name, other in zip("abc", "bca", strict=True)}
    run = device.run(device.mixed("abc", 600), moved)
    assert run.wrong.mean() < 0.12 and run.wrong[300:].mean() < 0.03


@SEEDS
def test_it_follows_a_server_that_changes_its_mind(seed):
    """Nothing in the samples shows this, so only audits can."""
    device = Device("ab", seed=seed)
    device.run(device.mixed("ab", 300))
    run = device.run(device.mixed("ab", 2500), {"a": CENTRES["b"], "b": CENTRES["a"]})
    assert run.wrong[-500:].mean() < 0.03 and run.asked[-500:].mean() < 0.3


@SEEDS
def test_wrong_and_missing_answers_are_ridden_out(seed):
    device, chance = Device(seed=seed), random.Random(seed)

    def told(name):
        return chance.choices([name, None, chance.choice("abc")], [0.6, 0.3, 0.1])[0]

    run = device.run(device.mixed("abc", 1500), told=told)
    assert run.wrong[500:].mean() < 0.02 and run.asked[500:].mean() < 0.1


@SEEDS
@pytest.mark.parametrize("own_classes", [True, False])
def test_a_rare_positive_that_is_dear_to_miss_is_found_and_named(seed, own_classes):
    device = Device(positive=["c"], seed=seed, own_classes=own_classes, false_negative=20)
    names = device.mixed("abc", 1500, [0.49, 0.49, 0.02])
    run = device.run(names)
    assert run.wrong[np.equal(names, "c")].sum() <= 2 and run.asked[750:].mean() < 0.15
    assert [device.read(CENTRES[name])[0].local_label for name in "abc"] == [*"abc"]


def test_the_servers_scores_are_learned_with_its_answer():
    device = Device()
    device.run("ab" * 5)
    reading, question = device.read(CENTRES["d"])
    reply = Reply("c", scores={"c": 0.5, "b": 0.3, "never given": 0.2})
    device.student.learn(question, device.task.judge(reading, reply), reply)
    assert device.student.learner.knowledge.head.answers[-1] == pytest.approx(
        {"c": 0.625, "b": 0.375}
    )


def test_memory_stays_bounded_under_endless_answers_and_names():
    device = Device()
    for number in range(1200):
        name = f"class {number}" if number % 3 == 0 else "ab"[number % 2]
        row = device.rng.normal(0, 1, WIDTH).astype(np.float32)
        reading, question = device.read(row)
        device.student.learn(question, device.task.judge(reading, Reply(name)), Reply(name))
    known = device.student.learner.knowledge
    assert known.answers == 1200 and len(known.head.answers) <= memory.MAX_ANSWERS
    assert len(known.counts) <= 256 and known.counts["a"] == known.counts["b"] == 400


@pytest.mark.parametrize("positive", [(), ["c"]])
def test_a_saved_learner_carries_on_exactly_and_any_damage_is_refused(positive):
    devices = first, second = [Device(positive=positive, own_classes=False) for _ in range(2)]
    first.run(first.mixed("abc", 200))
    content, chance = pack(first.student.learner, OWNER), random.Random(0)
    place = content.index(first.student.learner.knowledge.head.samples.tobytes())
    flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
    cuts = [content[: chance.randrange(len(content))] for _ in range(30)]
    for damaged in (b"", bytes(len(content)), flipped, *cuts):
        with pytest.raises(ValueError):
            unpack(damaged, second.student.learner, OWNER)
    with pytest.raises(ValueError, match="another model"):
        unpack(content, second.student.learner, {"model": "another"})
    assert second.read(CENTRES["a"])[0].advice is None

    unpack(content, second.student.learner, OWNER)
    advice = [device.read(CENTRES["a"] / 2 + CENTRES["c"] / 2)[0].advice for device in devices]
    assert advice[1] == pytest.approx(advice[0], rel=0.01)
    assert second.student.answers_by_class() == first.student.answers_by_class()


def test_a_long_wait_for_a_rare_side_does_not_overrule_a_model_that_sees_it():
    device = Device("ab", own_classes=False)

    def read(chance):
        model = np.float32([[1 - chance, chance]])
        row = device.rng.normal(0, 1, (1, WIDTH)).astype(np.float32)
        return device.student.revise([device.task.read(model[0])], model, row)[0]

    for _ in range(200):
        reading, question = read(0.002)
        device.student.learn(question, device.task.judge(reading, Reply("a")), Reply("a"))
    assert read(0.97)[0].local_label == "b"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(6))
def test_no_mix_of_odd_rows_and_answers_breaks_the_arithmetic(seed):
    rng, labels = np.random.default_rng(seed), [f"class {number}" for number in range(300)]
    positive = labels[: 100 * (seed % 3)]
    costs = Costs.for_binary(1, 50) if positive else Costs.for_many_classes()
    task = Task(labels, positive, None, costs, learning=True)
    student = Student(task, [1] * WIDTH, rows=True, own_classes=seed >= 3)
    odd_values = np.float32([0, 0, 0, 1, 1e-30, -1e-6, 1.7e9, 3e38, -3e38])
    for _ in range(600):
        row = row_features([rng.choice(odd_values[: rng.integers(1, 10)], WIDTH)])
        model = (rng.dirichlet([0.01] * 300, 1) * 256).astype(int).astype(np.float32) / 256
        ((reading, question),) = student.revise([task.read(model[0])], model, row)
        assert reading.advice is None or 0 <= reading.advice.chance <= 1
        assert np.isfinite(reading.advice or 0).all()
        names = rng.choice([*labels, "unlisted"], 3, replace=False).tolist()
        scores = dict(zip(names, sorted(rng.dirichlet([0.3] * 3), reverse=True), strict=True))
        reply = Reply(names[0], scores=scores if rng.random() < 0.5 else None)
        student.learn(question, task.judge(reading, reply), reply)
