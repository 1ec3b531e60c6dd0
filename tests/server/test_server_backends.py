"""Each back end, with real models and tables."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edge_agent.errors import ConfigError, SampleError
from edge_agent.model.bundled import MODELS
from server_stub.backends import load_backend
from server_stub.backends.base import Query
from server_stub.backends.scores import Scorer
from server_stub.config import ServerSettings
from support.servers import picture_file


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return write


def load(**given):
    return load_backend(ServerSettings(**given))


def ask(backend, payload=b"", sample_id=None):
    (outcome,) = backend.answer([Query(sample_id, payload)])
    if isinstance(outcome, SampleError):
        raise outcome
    return outcome


@settings(deadline=None, derandomize=True, database=None)
@given(st.integers(0, 2**32), st.integers(2, 1000), st.floats(0.002, 2), st.floats(0, 0.1))
def test_scores_are_the_fewest_that_keep_every_sum_right(seed, classes, spread, tail):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=classes).astype(str)
    probabilities = random.dirichlet(np.full(classes, spread))
    scores = Scorer(labels.tolist(), tail).reply(probabilities).scores
    positive = set(random.choice(labels, classes // 2))
    short_by = probabilities[np.isin(labels, list(positive))].sum() - sum(
        score for name, score in scores.items() if name in positive
    )
    assert -1e-4 < short_by < tail + 1e-4
    assert len(scores) <= 5 or 1 - sum(scores.values()) + min(scores.values()) > tail - 1e-4


def test_classes_that_share_a_name_add_up():
    reply = Scorer(["crane", "stork", "crane", "tench"], 0.01).reply([0.3, 0.4, 0.3, 0])
    assert (reply.label, reply.scores) == ("crane", {"crane": 0.6, "stork": 0.4})


def test_rows_are_read_by_name():
    backend = load(model="breast-cancer-logistic")
    with (MODELS / "breast-cancer-logistic" / "rows.csv").open() as file:
        rows = list(csv.DictReader(file))
    right = 0
    for row in rows:
        features = {name: float(row[name]) for name in backend.info.features}
        respelled = {name.upper(): value for name, value in reversed(features.items())}
        reply = ask(backend, features)
        assert ask(backend, {"extra": 1.0} | respelled) == reply
        right += reply.label == row["label"]
    assert right / len(rows) > 0.9
    with pytest.raises(SampleError, match="no column called mean_texture"):
        ask(backend, {"mean_radius": 1.0})
    with pytest.raises(SampleError, match="takes rows"):
        ask(backend, picture_file())


@pytest.mark.parametrize(
    "table",
    [
        "id,label\nbirds/é 1.jpg,wren\nb.jpg,cat\n",
        "My photos\n\nFile Name;Class\r\n.\\birds\\é 1.jpg; wren\r\n;\r\nb.jpg;cat\r\n",
        "file,label,name\nbirds/é 1.jpg,7,wren\nb.jpg,3.0,cat\nc.jpg,3,cat\nd.jpg,,\n",
        "name\tlabel\n/home/me/birds/e\u0301 1.jpg\twren\n/home/me/b.jpg\tcat\n",
        "image_id,category\né 1,wren\nb,cat\n",
        "id,path,label\n1,birds/é 1.jpg,wren\n2,b.jpg,cat\n3,cats/é 1.jpg,cat\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_answers_for_images_as_people_save_them(write, table, encoding):
    backend = load(answers=write("answers.csv", table, encoding))
    assert ask(backend, sample_id="birds/é 1.jpg").label == "wren"
    assert ask(backend, sample_id="b.jpg").label == "cat"
    assert backend.info.labels == ["wren", "cat"]
    for unknown in ("d.jpg", "1.jpg", "/", None):
        with pytest.raises(SampleError):
            ask(backend, sample_id=unknown)


def test_answers_never_guess_between_files(write):
    backend = load(answers=write("a.csv", "file,label\ncats/1.jpg,cat\ndogs/1.jpg,dog\n"))
    assert ask(backend, sample_id="all/dogs/1.jpg").label == "dog"
    for unclear in ("1.jpg", "birds/1.jpg"):
        with pytest.raises(SampleError, match="no single answer"):
            ask(backend, sample_id=unclear)


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("x,path,spam\n5,2,1\n\n6,1,0.0\n7,3,\n8,3,1\n", {"1": "1", "2": "0", "4": "1"}),
        ("ID,x,Spam\n2,5,1\n1,6,0\n", {"2": "1", "1": "0"}),
        ("id,spam\n7.0,1.000e+00\n,0\n", {"7": "1", "7.0": "1", "2": "0"}),
    ],
)
def test_answers_for_rows_go_by_id_or_else_by_number(write, table, expected):
    backend = load(answers=write("rows.csv", table), label_column="spam")
    assert {key: ask(backend, {}, key).label for key in expected} == expected
    with pytest.raises(SampleError):
        ask(backend, {}, "3")


@pytest.mark.parametrize("categories", ["aaa", "abc", ["", "", ""]])
def test_a_column_that_does_not_spell_out_the_numbers_is_no_label(write, categories):
    table = "label,category\n0,{}\n1,{}\n1,{}\n".format(*categories)
    assert load(answers=write("a.csv", table)).info.labels == ["0", "1"]


def test_labels_that_differ_only_in_case_stay_apart_with_a_warning(write, caplog):
    assert load(answers=write("a.csv", "label\ncat\nCat\n")).info.labels == ["cat", "Cat"]
    assert "both 'cat' and 'Cat'" in caplog.text


def test_numbered_answers_take_their_names_from_labels(write):
    labels = write("labels.txt", "ham\nspam\neggs\n")
    backend = load(answers=write("rows.csv", "name,label\na.png,1\nb.png,0\n"), labels=labels)
    assert ask(backend, sample_id="a.png").label == "spam"
    assert backend.info.labels == ["ham", "spam", "eggs"]
    with pytest.raises(ConfigError, match="line 2: no class 3"):
        load(answers=write("rows.csv", "label\n3\n"), labels=labels)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("id,species\na,cat\n", "--label-column"),
        ("id,label\n", "no labels"),
        ("id,label\na,cat\na,cat\na,dog\n", "line 4: a already has another label"),
        ("id,label\na,tench, Tinca tinca\n", "line 2"),
        ("photo,mask,label\na.jpg,b.png,cat\n", "several columns of files"),
    ],
)
def test_unusable_answer_tables_are_refused(write, table, words):
    with pytest.raises(ConfigError, match=words):
        load(answers=write("answers.csv", table))


def test_answers_from_a_data_sets_own_table(shared_data):
    backend = load(answers=shared_data / "images" / "imagewoof" / "labels.csv")
    assert ask(backend, sample_id="n02086240/ILSVRC2012_val_00000907.JPEG").label == "Shih-Tzu"


@pytest.mark.parametrize(
    ("returned", "label", "scores"),
    [
        ("'owl'", "owl", None),
        ("np.int64(1)", "dog", None),
        ("row['x'] > 1", "dog", None),
        ("{'owl': 0.25, 'bat': np.float32(0.75)}", "bat", {"bat": 0.75, "owl": 0.25}),
        ("np.array([[0.9, 0.1]])", "cat", {"cat": 0.9, "dog": 0.1}),
        ("asyncio.sleep(0, 'owl')", "owl", None),
    ],
)
def test_what_a_function_may_return(write, returned, label, scores):
    file = write("json.py", f"import asyncio, numpy as np\ndef f(row): return {returned}")
    reply = ask(load(function=f"{file}:f", labels=write("labels.txt", "cat\ndog")), {"x": 2.0})
    assert (reply.label, reply.scores) == (label, scores)


@pytest.mark.parametrize("returned", ["None", "''", "{}", "-1", "0.7", "[3, -2]", "{'a': 1e999}"])
def test_a_function_that_returns_nonsense_gives_no_answer(write, returned):
    file = write("f.py", f"def f(row): return {returned}")
    with pytest.raises((TypeError, ValueError)):
        ask(load(function=f"{file}:f", labels=write("labels.txt", "cat\ndog")), {})


def test_a_function_in_a_module_gets_an_upright_rgb_image(write, monkeypatch):
    monkeypatch.chdir(write("sizer.py", "def f(image): return f'{image.mode} {image.size}'").parent)
    (exif := Image.Exif())[274] = 6
    picture = picture_file(size=(40, 20), format="JPEG", exif=exif)
    assert ask(load(function="sizer:f"), picture).label == "RGB (20, 40)"


@pytest.mark.parametrize(
    ("source", "reference", "words"),
    [
        ("", "f.py", "FILE.py:NAME"),
        ("", "g.py:f", "there is no file"),
        ("f = 1", "f.py:f", "has no function f"),
        ("\nimport nothing_such", "f.py:f", r"ModuleNotFoundError.*f.py, line 2"),
        ("def f(", "f.py:f", "SyntaxError"),
    ],
)
def test_an_unusable_function_is_refused(write, source, reference, words):
    with pytest.raises(ConfigError, match=words):
        load(function=str(write("f.py", source).parent / reference))


def onnx_model(path, signature, nodes):
    onnx = pytest.importorskip("onnx")
    header = '<ir_version: 8, opset_import: ["" : 17]>'
    onnx.save(onnx.parser.parse_model(f"{header} g {signature} {{ {nodes} }}"), path)
    return str(path)


@pytest.mark.parametrize(
    "ending",
    ["y = Identity(logits)", "y = LogSoftmax(logits)", "p = Softmax(logits) y = Flatten(p)"],
)
def test_onnx_images_whatever_the_graph_ends_with(tmp_path, write, ending):
    model = onnx_model(
        tmp_path / "colour.onnx",
        "(float[N, 3, 8, 8] x) => (int64[N, 1] best, float[N, 3] y)",
        "pooled = GlobalAveragePool(x) logits = Flatten(pooled) best = ArgMax<axis = 1>(logits) "
        + ending,
    )
    labels = write("labels.txt", "red\ngreen\nblue")
    backend = load(model=model, labels=labels, mean=(0,), std=(255,))
    reply = ask(backend, picture_file("blue"))
    assert (reply.label, backend.info.input_size) == ("blue", (8, 8))
    assert reply.confidence == pytest.approx(np.e / (np.e + 2), abs=1e-5)


def test_onnx_rows_with_one_sigmoid(tmp_path, write):
    model = onnx_model(
        tmp_path / "rows.onnx",
        "(float[N, 2] x) => (float[N, 1] y)",
        "w = Constant<value = float[2, 1] {1, -1}>() z = MatMul(x, w) y = Sigmoid(z)",
    )
    write("rows.features.txt", "a\nb")
    reply = ask(load(model=model, labels=write("labels.txt", "no\nyes")), {"b": 1.0, "a": 3.0})
    assert reply.scores == pytest.approx({"yes": 0.880797, "no": 0.119203})


def test_unusable_onnx_models_are_refused(tmp_path, write):
    for signature, words in [
        ("(float[N, 3, H, W] x) => (float[N, 3, H, W] y)", "no fixed size"),
        ("(float[N, 3, 8, 8] x) => (float[N, 3, 8, 8] y)", "detector"),
        ("(float[N, 2] x, float[N, 2] mask) => (float[N, 2] y)", "one input"),
    ]:
        with pytest.raises(ConfigError, match=words):
            load(model=onnx_model(tmp_path / "bad.onnx", signature, "y = Relu(x)"))
    with pytest.raises(ConfigError, match="cannot run it"):
        load(model=str(write("page.onnx", "<html>")))


def test_onnx_resnet_knows_cifar10(shared_data):
    backend = load(
        model=str(shared_data / "models" / "cifar10_resnet56.onnx"),
        labels=shared_data / "models" / "cifar10_labels.txt",
        mean=(125.3, 123.0, 113.9),
        std=(51.6, 50.8, 51.3),
    )
    files = sorted((shared_data / "images" / "cifar10").glob("*/*"))[::20]
    assert np.mean([ask(backend, f.read_bytes()).label == f.parent.name for f in files]) > 0.75
