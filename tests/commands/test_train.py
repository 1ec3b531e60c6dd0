import csv

import numpy as np
import pytest

from edge_agent.cli import main
from edge_agent.config import ModelSettings
from edge_agent.model.classifier import load_classifier
from support.agents import run_agent

pytest.importorskip("ai_edge_litert", reason="only LiteRT has the schema that writes models")

ROWS = 1000


@pytest.fixture
def train(tmp_path):
    """Run the command on a table's text, and give its status and the model's path."""

    def run(text, *options, label="y", encoding="utf-8"):
        table, model = tmp_path / "table.csv", tmp_path / "model.tflite"
        table.write_text(text, encoding=encoding, newline="")
        arguments = [str(table), "--label", label, "--output", str(model), *options]
        return main(["train", *arguments]), model

    return run


def as_csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def load(model):
    return load_classifier(ModelSettings(model=str(model)))


def levels(model, rows):
    classifier = load(model)
    return 256 * np.array([classifier.classify_row(row) for row in np.array(rows, float).tolist()])


def accuracy(model, rows, truth):
    answers = np.array(load(model).labels)[levels(model, rows).argmax(axis=1)]
    return np.mean(answers == np.array(truth).astype(str))


@pytest.mark.parametrize(
    "distort",
    [
        pytest.param(lambda x: x, id="plain"),
        pytest.param(lambda x: x * 1e-12, id="tiny"),
        pytest.param(lambda x: x * 1e20, id="huge"),
        pytest.param(lambda x: 1.7e9 + x * 1e5, id="timestamps"),
        pytest.param(lambda x: np.exp(3 * x), id="heavy-tailed"),
        pytest.param(lambda x: np.r_[x[:-9], np.full(9, -1e30)], id="wild-values"),
    ],
)
def test_a_column_is_learned_whatever_its_scale(train, distort):
    signal, noise = np.random.default_rng(0).normal(size=(2, 2 * ROWS))
    rows = np.column_stack([distort(signal), noise * 1e6, np.full(2 * ROWS, 7.0)])
    truth = np.where(signal > 0, "yes", "no")
    status, model = train(
        as_csv(a=rows[ROWS:, 0], b=rows[ROWS:, 1], c=rows[ROWS:, 2], y=truth[ROWS:])
    )
    assert status == 0
    assert accuracy(model, rows[:ROWS], truth[:ROWS]) > 0.93


def test_rare_classes_in_a_tail_are_not_clipped_together(train):
    truth = np.random.default_rng(0).choice(3, ROWS, p=[0.9, 0.05, 0.05])
    values = 100 * truth + np.random.default_rng(1).normal(size=ROWS)
    _, model = train(as_csv(x=values, y=np.array(["normal", "hot", "très chaud"])[truth]))
    assert accuracy(model, [[0], [100], [200]], ["normal", "hot", "très chaud"]) == 1


def test_a_column_of_mostly_zeros_survives_a_wild_value(train):
    rng = np.random.default_rng(0)
    truth = rng.random(ROWS) < 0.1
    values = np.where(truth, rng.integers(5, 50, ROWS), 0.0)
    values[np.flatnonzero(truth)[:3]] = 1e12
    _, model = train(as_csv(x=values, y=truth))
    assert accuracy(model, [[0], [20]], [False, True]) == 1


def test_levels_are_the_true_probabilities_and_saturate_on_the_right_side(train):
    rng = np.random.default_rng(0)
    values = rng.uniform(-4, 4, 10 * ROWS)
    _, model = train(as_csv(x=values, y=(rng.logistic(size=len(values)) < 2 * values).astype(int)))
    probes = np.linspace(-3, 3, 13)
    expected = 256 / (1 + np.exp(-2 * probes))
    assert levels(model, probes[:, None])[:, 1] == pytest.approx(expected, abs=8)
    assert levels(model, [[-1e37], [1e37]])[:, 1].tolist() == [0, 255]


def test_the_reported_accuracy_is_not_that_of_the_training_rows(train, capsys):
    rng = np.random.default_rng(0)
    noise = {f"x{index}": rng.normal(size=200) for index in range(200)}
    train(as_csv(**noise, y=rng.integers(2, size=200)))
    assert float(capsys.readouterr().out.split("held-out accuracy: ")[1].split()[0]) < 0.75


SMALL = as_csv(
    ID=range(20), a=np.arange(20) / 2, b=[3, 1] * 10, y=["fail"] * 10 + ["pass"] * 10, c=[5] * 20
)


@pytest.mark.parametrize(
    ("options", "features"),
    [((), ["a", "b", "c"]), (("--columns", "B", "id", "y", "a", "a"), ["b", "a"])],
)
def test_the_model_names_its_classes_and_columns_but_never_the_id(train, options, features):
    _, model = train(SMALL, *options)
    assert list(load(model).features) == features
    assert list(load(model).labels) == ["fail", "pass"]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SMALL.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), "utf-8-sig"),
        (SMALL.replace(",", "\t"), "utf-16"),
        ("Line 3 inspection\n\n" + SMALL.replace(",y,", ",Y,") + ",,,,\n", "utf-8"),
        (SMALL.removeprefix("ID"), "utf-8"),
    ],
    ids=["semicolons", "utf-16", "title", "unnamed-index"],
)
def test_a_table_as_spreadsheets_save_it_gives_the_same_file(train, text, encoding):
    clean = train(SMALL)[1].read_bytes()
    status, model = train(text, encoding=encoding)
    assert (status, model.read_bytes()) == (0, clean)


def test_a_column_of_text_is_left_out_with_a_warning(train, caplog):
    _, model = train(SMALL.replace(",5\n", ",checked\n"))
    assert list(load(model).features) == ["a", "b"]
    assert "left out column c" in caplog.text


def test_an_accent_makes_one_class_however_it_is_encoded(train):
    _, model = train(SMALL.replace("fail", "rate\u0301", 5).replace("fail", "rat\u00e9"))
    assert list(load(model).labels) == ["pass", "rat\u00e9"]


@pytest.mark.parametrize("labels", [("0", "1"), ("1 star", "2 stars"), ("0", "1 or more")])
def test_classes_that_start_with_a_number_keep_their_names(train, labels):
    _, model = train(SMALL.replace("fail", labels[0]).replace("pass", labels[1]))
    assert load(model).labels == labels


def test_incomplete_rows_are_left_out_with_a_warning(train, caplog):
    clean = train(SMALL)[1].read_bytes()
    status, model = train(SMALL + "20,,1,pass,5\n21,1,1,,5\n22,1e39,1,pass,5\n23,nan,1,pass,5\n")
    assert (status, model.read_bytes()) == (0, clean)
    assert "left out 4 of 24 rows (first: line 22, column a" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SMALL.replace(",y,", ",z,"), "no column called y"),
        (SMALL.replace(",5\n", ",red\n", 15), "column c: 'red' is not a number"),
        (as_csv(x=["red"] * 10, y=[0, 1] * 5), "no numbers to learn from"),
        (SMALL.replace("fail", "pass"), "number of classes in column y is 1"),
        (SMALL.replace("fail", "Fail", 2), "both 'Fail' and 'fail'"),
        (SMALL.replace("fail", "fial", 1), "only one row has the class 'fial'"),
        (SMALL.replace(",b,", ",a,"), "2 columns are called a"),
        (as_csv(x=range(2000), y=range(2000)), "number of classes in column y is 2,000"),
        (as_csv(id=range(10), y=[0, 1] * 5), "0 columns to learn from"),
        (as_csv(x=[1] * 10, y=[0, 1] * 5), "every column is constant"),
        (as_csv(x=range(4), y=[0, 1] * 2), "too few rows"),
        ("x,y\n", "no rows"),
    ],
    ids=lambda value: value[:20],
)
def test_a_table_that_cannot_be_learned_is_refused_in_one_line(train, capsys, text, cause):
    status, model = train(text)
    (message,) = capsys.readouterr().err.splitlines()
    assert status == 78
    assert cause in message
    assert not model.exists()


@pytest.mark.parametrize(("output", "cause"), [("table.csv", "overwrite"), (".", "cannot write")])
def test_the_command_refuses_an_unusable_output(tmp_path, output, cause):
    (tmp_path / "table.csv").write_text(SMALL)
    arguments = ["table.csv", "--label", "y", "--output", output]
    run = run_agent("train", *arguments, cwd=tmp_path)
    assert run.returncode == 78
    assert cause in run.stderr
    assert (tmp_path / "table.csv").read_text() == SMALL


def test_half_of_the_phishing_table_predicts_the_other_half(train, shared_data):
    header, *lines = (shared_data / "tables" / "phishing.csv").read_text().splitlines()
    _, model = train("\n".join([header, *lines[::2]]), label="phishing")
    unseen = list(csv.reader(lines[1::2]))
    assert accuracy(model, [row[:-1] for row in unseen], [row[-1] for row in unseen]) > 0.93
