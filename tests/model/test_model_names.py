import numpy as np
import pytest

from edge_agent.errors import ConfigError
from edge_agent.formats.wire import Reply
from edge_agent.model.labels import align_labels, parse_labels
from edge_agent.model.task import Task
from edge_agent.policy import Costs
from edge_agent.records import Verdict

LABELS = ["tench", "Cardigan", "cardigan", "crane", "crane"]


def read(task, *probabilities):
    return task.read(np.float32(probabilities))


@pytest.mark.parametrize(
    "text",
    [
        "person\nbig cat",
        "person\nbig\xa0cat\xa0",
        "0 person\r\n1 big cat\r\n\r\n",
        "1\tbig cat\r0\tperson",
        "\n1. person \n2. big cat\n",
        "0: 'person',\n1: 'big cat'",
        '0,"person"\n1,"big cat"',
    ],
)
def test_label_files_as_people_save_them(text):
    assert parse_labels(text) == ["person", "big cat"]


@pytest.mark.parametrize("names", [["0", "1"], ["10 km/h", "20 km/h"], ["1 euro", "5 euro"]])
def test_names_may_start_with_numbers(names):
    assert parse_labels("\n".join(names)) == names


def test_labels_are_never_off_by_one():
    assert align_labels(["background", "a", "b"], 2) == ("a", "b")
    for labels in (["a", "b", "background"], ["name", "a", "b"], ["a"]):
        with pytest.raises(ConfigError, match="2 classes"):
            align_labels(labels, 2)
    with pytest.raises(ConfigError, match="skip or repeat"):
        parse_labels("0 a\n1 b\n3 c")


@pytest.mark.parametrize(
    ("predicted", "answer", "label", "target"),
    [
        (0, "tench, Tinca tinca", "tench", 1),
        (2, "Cardigan, Cardigan Welsh corgi", "Cardigan", 0),
        (4, "crane", "crane", 1),
        (0, "Schleie", "tench", 1),
        (0, "zebra", "zebra", 0),
    ],
)
def test_classes_match_by_name(predicted, answer, label, target):
    task = Task(LABELS, label_map={"Schleie": "tench"})
    task.check_server_classes(["crane", answer])
    reading = read(task, *np.eye(5)[predicted])
    assert reading.level == 255
    assert task.judge(reading, Reply(answer)) == Verdict(label, None, target)


def test_a_shared_first_word_is_not_a_match():
    task = Task(["tomato, healthy", "tomato, blight", "soil"])
    assert task.judge(read(task, 1, 0, 0), Reply("tomato, mould")).target is None


def test_two_classes_are_binary_with_the_second_positive():
    assert read(Task(["no", "yes"]), 0.75, 0.25).level == 64
    assert read(Task(["no", "yes"], ["no"]), 0.75, 0.25).level == 192


def test_positive_classes_are_summed_with_what_rounding_lost():
    task = Task(LABELS, ["crane"])
    reading = read(task, 0.125, 0.375, 0, 0.25, 0.25)
    assert (reading.level, reading.label(True), reading.label(False)) == (128, "crane", "Cardigan")
    assert read(task, 0.5, 0, 0, 0, 0).level == 64


def test_the_servers_scores_outweigh_its_label():
    task = Task(LABELS, ["tench", "crane"], costs=Costs.for_binary(1, 3))
    reading = read(task, 1, 0, 0, 0, 0)
    scores = {"zebra": 0.75, "crane": 0.0625, "tench, Tinca tinca": 0.1875}
    assert task.judge(reading, Reply("zebra", scores=scores)) == Verdict("tench", True, 0.25)
    del scores["crane"]
    assert task.judge(reading, Reply("zebra", scores=scores)) == Verdict("zebra", False, 0.1875)
    assert task.judge(reading, Reply("crane")) == Verdict("crane", True, 1)


@pytest.mark.parametrize("listed", [None, ["ja", "nein"]])
def test_foreign_vocabularies_are_reported_once_and_teach_nothing(caplog, listed):
    task = Task(["no", "yes"])
    task.check_server_classes(listed)
    for _ in range(3):
        assert task.judge(read(task, 0, 1), Reply("ja")) == Verdict("ja", True, None)
    assert len(caplog.records) == 1


def test_impossible_tasks_are_refused():
    with pytest.raises(ConfigError, match="did you mean 'tench'"):
        Task(LABELS, ["tensh"])
    with pytest.raises(ConfigError, match="every class"):
        Task(["a", "b"], ["a", "b"])
    with pytest.raises(ConfigError, match="label map"):
        Task(LABELS, label_map={"x": "y"})
    with pytest.raises(ConfigError, match="no class 'Cardigan'"):
        Task(LABELS, ["Cardigan"]).check_server_classes(["cardigan", "tench"])


@pytest.mark.parametrize(
    "text",
    [
        "{0: 'tench, Tinca tinca',\n 1: \"jack-o'-lantern\"}",
        '{"1": "jack-o\'-lantern", "0": "tench, Tinca tinca"}',
        '[\n"tench, Tinca tinca",\n"jack-o\'-lantern"\n]\n',
        "tench, Tinca tinca;;\r\njack-o'-lantern;;\r\n;;\r\n",
    ],
)
def test_labels_as_collections_and_padded_rows(text):
    assert parse_labels(text) == ["tench, Tinca tinca", "jack-o'-lantern"]


def test_an_unclear_collection_is_refused():
    with pytest.raises(ConfigError, match="one name a line"):
        parse_labels('{"0": ["n01440764", "tench"], "1": ["n01443537", "goldfish"]}')


def test_an_8_bit_servers_rounding_is_made_good():
    labels = list("abcdef")
    task = Task(labels, ["a", "b", "c"], costs=Costs.for_binary(1000, 1))
    task.check_server_classes(labels)
    reading = task.read(np.full(6, 1 / 6, np.float32))
    assert task.judge(reading, Reply("a", scores={"a": 0.5, "d": 0.1})).target == pytest.approx(0.7)
    assert task.judge(reading, Reply("a", scores={"a": 255 / 256})).positive


def test_a_plain_zero_is_negative_even_where_false_alarms_are_free():
    task = Task(["no", "yes"], costs=Costs.for_binary(0, 1))
    assert task.judge(read(task, 1, 0), Reply("no", scores={"no": 1})) == Verdict("no", False, 0)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        (" TENCH ", [0]),
        ("Tench, Tinca tinca", [0]),
        ("Crane", [3, 4]),
        ("SCHLEIE", [0]),
        ("Red_Fox", [5]),
        ("Cardigan", [1]),
        ("CARDIGAN", []),
    ],
)
def test_case_and_padding_do_not_matter_where_one_class_fits(name, meant):
    task = Task([*LABELS, "red fox"], label_map={"Schleie": "tench"})
    assert list(task.classes_meant(name)) == meant


def test_a_server_that_lists_both_spellings_means_two_classes():
    task = Task(["other", "cardigan"])
    task.check_server_classes(["Cardigan", "cardigan", "Other"])
    assert [list(task.classes_meant(n)) for n in ("Cardigan", "cardigan", "Other")] == [
        [],
        [1],
        [0],
    ]


def test_unmatched_names_are_counted_within_a_bound():
    task = Task(["no", "yes"])
    for name in ["No", "ja", "ja", *map(str, range(100))]:
        task.judge(read(task, 1, 0), Reply(name))
    counts = task.unmatched_labels()
    assert (counts["ja"], sum(counts.values()), len(counts)) == (2, 102, 21)


def test_a_server_needs_only_one_of_the_positive_classes():
    task = Task(LABELS, ["tench", "crane"])
    task.check_server_classes(["crane", "zebra"])
    assert task.unanswerable == ["tench"]
