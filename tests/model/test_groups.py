import csv

import numpy as np
import pytest

from edge_agent import Agent
from edge_agent.formats.wire import Reply
from edge_agent.model.task import Task
from edge_agent.policy import Costs
from server_stub.backends.scores import Scorer

LABELS = [f"class {index}" for index in range(1000)]
GROUP = LABELS[:118]


def doubt(total=1.0):
    return np.random.default_rng(0).dirichlet(np.ones(1000)).astype(np.float32) * np.float32(total)


def both_sides(probabilities, listed=True):
    """The device's chance for these probabilities, and the verdict where a server gives them."""
    task = Task(LABELS, GROUP, costs=Costs.for_binary(2, 20))
    task.check_server_classes(LABELS if listed else None)
    reply = Scorer(LABELS, 0.009).reply(probabilities)
    return task.positive_chance(probabilities), task.judge(task.read(probabilities), reply)


@pytest.mark.parametrize(("listed", "is_8_bit"), [(True, True), (True, False), (False, False)])
def test_doubt_is_no_evidence_for_a_large_group(listed, is_8_bit):
    probabilities = np.round(doubt() * 256) / 256 if is_8_bit else doubt()
    chance, verdict = both_sides(probabilities, listed)
    assert chance < 0.01 and verdict.target < 0.03 and not verdict.positive


@pytest.mark.parametrize("share", [0.15, 0.8])
def test_evidence_spread_within_the_group_adds_up(share):
    probabilities = doubt(0.1)
    probabilities[:100] += share / 100
    probabilities[500] += 0.9 - share
    chance, verdict = both_sides(probabilities)
    assert verdict.positive
    assert [chance, verdict.target] == pytest.approx([share + 0.012] * 2, abs=0.005)


def test_a_group_is_as_likely_as_its_likeliest_class():
    probabilities = doubt(0.85)
    probabilities[7] = 0.15
    assert both_sides(probabilities)[0] == pytest.approx(0.15)


def test_a_few_scores_from_a_server_that_lists_nothing_are_summed():
    task = Task(LABELS, GROUP)
    reply = Reply(
        "class 900", scores={"class 900": 0.3, "class 1": 0.2, "class 2": 0.1, "class 3": 0}
    )
    assert task.judge(task.read(doubt()), reply).target == pytest.approx(0.3)


def test_real_dogs_are_still_found(shared_data):
    breeds = (shared_data / "models/imagenet_1001_labels.txt").read_text().splitlines()[152:270]
    folder = shared_data / "images/imagewoof"
    rows = csv.DictReader((folder / "labels.csv").open())
    files = [row["file"] for row in rows if row["name"] in breeds][::5]
    options = {"positive": breeds, "cost_fn": 20, "cost_fp": 2, "policy": "always-local"}
    with Agent(model="mobilenet-v2", **options) as agent:
        assert sum(not agent.classify(folder / name).positive for name in files) <= 1


def test_a_small_group_keeps_its_sum_amid_doubt():
    probabilities = doubt(0.85)
    probabilities[:3] = 0.05
    assert Task(LABELS, LABELS[:3]).positive_chance(probabilities) == pytest.approx(0.14, abs=0.01)
