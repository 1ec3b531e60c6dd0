import numpy as np
import pytest

from edge_agent.cli import main
from edge_agent.config import ModelSettings
from edge_agent.errors import ConfigError
from edge_agent.model.classes import ChosenClasses
from edge_agent.model.classifier import load_classifier
from edge_agent.model.imagenet import imagenet_groups
from edge_agent.model.task import Task


@pytest.fixture(scope="module")
def labels():
    return load_classifier(ModelSettings(model="mobilenet-v2")).labels


@pytest.mark.parametrize("before", [(), ("background",)])
def test_a_group_is_the_same_task_as_its_names(labels, before):
    task = Task((*before, *labels), ["Dog"])
    assert (len(task.positive_labels), task.positive_labels[0]) == (118, "Chihuahua")
    assert task.fingerprint == Task(task.labels, task.positive_labels).fingerprint
    assert not task.is_positive("hotdog")


def test_a_server_may_answer_with_the_groups_name(labels):
    task = Task(labels, ["big_cat"])
    task.check_server_classes(["big cat", "nothing"])
    assert [*map(task.is_positive, ["big cat", "lion", "nothing"])] == [True, True, False]


def test_a_chosen_class_may_be_a_group_and_the_narrowest_wins(labels):
    chosen = ChosenClasses(["beagle", "dog", "animal", "nothing"], labels)
    shares = chosen.read(np.full(1000, 0.001, np.float32))
    np.testing.assert_allclose(1000 * shares, [1, 117, 280, 602], rtol=1e-4)


def test_only_imagenets_own_order_has_groups(labels):
    assert not imagenet_groups(sorted(labels))
    assert not imagenet_groups(labels[:999])


def test_a_class_wins_over_a_group_and_a_pattern(labels):
    assert Task([*labels[:500], "dog", *labels[501:]], ["dog"]).positive_labels == ("dog",)
    assert Task(["a*", "ab", "c"], ["a*"]).positive_labels == ("a*",)


def test_a_pattern_fits_any_of_a_classs_names():
    labels = ["Aberdeen, Scotch Terrier", "terrier_mix", "[old] cat", "cat"]
    assert Task(labels, ["*terrier"]).positive_labels == (labels[0],)
    assert Task(labels, ["*terrier*", "[old]*"]).positive_labels == tuple(labels[:3])
    with pytest.raises(ConfigError, match="no class fits the pattern"):
        Task(labels, ["dog*"])


@pytest.mark.parametrize(
    ("arguments", "lines", "last"),
    [
        (["dog"], 119, "dog (a group of 118 classes)"),
        (["retriev"], 5, "Chesapeake Bay retriever"),
        (["--model", "fashion-small"], 2, "coat"),
    ],
)
def test_the_command_lists_classes_and_groups(capsys, arguments, lines, last):
    assert main(["classes", *arguments]) == 0
    listed = capsys.readouterr().out.splitlines()
    assert (len(listed), listed[-1]) == (lines, last)
