import csv
import resource
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.errors import ConfigError
from edge_agent.lab.trace import read_trace
from edge_agent.outputs import lines
from edge_agent.outputs.lines import Recorder
from edge_agent.records import Outcome, Result, Sample


@pytest.fixture
def path(tmp_path):
    return tmp_path / "trace.csv"


def read(path, text, encoding="utf-8", **options):
    path.write_bytes(text.encode(encoding))
    return read_trace(path, **options)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("score,label\n0,0\n64,1\n255,1\n", {}),
        ("score,label\n0.0,0.0\n64.0,1.0\n255.0,1.0", {}),
        ("score,label\n0,0\n0.25,1\n1,1\n", {}),
        ("score,label\n1e-9,0\n2.5E-01,1\n0.9999,1\n", {}),
        ("Score;Label\r\n0;FALSE\r\n0,25;TRUE\r\n;\r\n1;TRUE\r\n", {}),
        ("Monday\n\nnote\tLABEL\t score \nx\tno\t0%\ny\tYes\t25.00%\nz\tyes\t100%\n", {}),
        ("score,label\n0,0\n25,1\n100,1\n", {"scores": "percent"}),
        ("score,label,cost\n0,0,\n64,1,NA\n255,1,\n", {}),
        ("score,prediction,label\n0,,0\n64,,1\n255,,1\n", {}),
        ("score,label\n0,dog\n64,Cat\n255,cat\n", {"positive": ["CAT"]}),
        ('score,label\n0,Cat\n64,"cat, tabby"\n255,fox\n', {"positive": ["cat", "fox"]}),
        ("score,label\n0,-1\n64,1.0\n255,1\n", {"positive": ["1"]}),
        ("score,label\n0,yes\n64,no\n255,no\n", {"positive": ["no"]}),
        ("score,label\n0,0\n64,1\n255,1\n", {"positive": ["coat"]}),
        ("score,label\n0,0\n9,\n64,1\n9,NA\n255,1\n", {"skip_unlabelled": True}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_same_binary_trace_in_many_forms(path, text, options, encoding):
    trace = read(path, text, encoding, **options)
    assert (trace.level.tolist(), trace.truth.tolist()) == ([0, 64, 255], [0, 1, 1])
    assert trace.binary and trace.cost is None


def test_scores_that_are_all_0_or_1_are_not_guessed(path):
    text = "score,label\n0,0\n1,1\n"
    with pytest.raises(ConfigError, match="--scores levels or --scores probabilities"):
        read(path, text)
    assert read(path, text, scores="levels").level.tolist() == [0, 1]
    assert read(path, text, scores="probabilities").level.tolist() == [0, 255]
    assert read(path, "score,label\n0,0\n0,1\n").level.tolist() == [0, 0]


def test_a_mistyped_label_does_not_pass_for_negative_in_silence(path, caplog):
    read(path, "score,label\n9,cat\n9,dog\n9,cat.\n", positive=["cat"])
    assert "2 labels count as negative: dog, cat." in caplog.text


def test_classes_match_by_name_as_in_a_live_run(path, caplog):
    trace = read(
        path,
        'score,prediction,label\n9,tench,"tench, Tinca tinca"\n9,Cardigan,cardigan\n9,3,3.0\n'
        '9,"tomato, mould","tomato, healthy"\n9,tench,whale\n',
    )
    assert trace.truth.tolist() == [1, 0, 1, 0, 0]
    assert [trace.classes[index] for index in trace.label[[0, 4]]] == ["tench", "whale"]
    assert "Cardigan and cardigan" in caplog.text


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "is empty"),
        ("score,label\n", {}, "no rows"),
        ("level,truth\n1,1\n", {}, "no column called score, label"),
        ("score,label\n9,1\n8,\n7,\n", {}, "line 3: no label in 2 of 3 rows.*always-offload"),
        ("score,label\n9,\n", {"skip_unlabelled": True}, "no label in 1 of 1"),
        ("score,label\n9,1\nhigh,1\n", {}, "line 3, column score: 'high' is not a number"),
        ("score,label\n9,1\nnan,1\n", {}, "line 3, column score"),
        ("score,label\n9,1\n256,1\n", {}, "line 3: the score 256"),
        ("score,label\n9,1\n-128,1\n", {}, "line 3: the score -128"),
        ("score,label\n9,1\n80,1\n0.5,1\n", {}, "line 4: the score 0.5"),
        ("score,label\n0.1,1\n0.2,1\n7,1\n", {}, "line 4: the score 7"),
        ("score,label\n87.5,1\n", {}, "--scores percent"),
        ("score,label,cost\n9,1,-1\n", {}, "line 2: a cost must be"),
        ("score,label,cost\n9,1,free\n", {}, "line 2, column cost"),
        ("score,label\n9,cat\n9,dog\n", {}, r"\(cat, dog\).*--positive"),
        ("score,label\n9,1\n9,2\n", {}, r"\(2\).*--positive"),
        ("score,label\n9,cat\n9,dog\n", {"positive": ["fox"]}, "fox is not among.*cat, dog"),
        ("score,prediction,label\n9,a,a\n", {"positive": ["a"]}, "record with --positive"),
        ("score,prediction,label\n9,a,a\n9,,a\n", {}, "line 3: the prediction is empty"),
        ("score,prediction,label\n9,3,cat\n", {}, "names in both columns"),
    ],
)
def test_a_refusal_names_the_cause(path, text, options, message):
    with pytest.raises(ConfigError, match=message):
        read(path, text, **options)


def row(level, prediction, label, cost):
    name, target = (label, float(label == prediction)) if isinstance(label, str) else ("", label)
    return Outcome(
        Sample(""), Result("", name, local_label=prediction, level=level), None, target, cost
    )


def record(path, binary, *rows):
    recorder = Recorder(path, binary)
    for cells in rows:
        recorder.write(row(*cells))
    recorder.close()


def test_a_recording_is_appended_to_and_reads_back(path):
    record(path, True, (200, "coat", 0.875, 0.3))
    record(path, True, (7, "other", 0, 0.0), (9, "other", None, None))
    assert path.read_text() == "score,label,cost\n200,0.875,0.3\n7,0,0\n9,,\n"
    trace = read_trace(path, skip_unlabelled=True)
    assert (trace.truth.tolist(), trace.cost.tolist()) == ([0.875, 0], [0.3, 0])


awkward = st.sampled_from(["=1+1", "+x", "-1", "@SUM(A1)", "'=x", "'tis", "null", 'a "b", c', "猫"])


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(name=awkward | st.text("=+-@'\",; aé#1", min_size=1).map(str.strip).filter(bool))
def test_class_names_stay_text_and_read_back_the_same(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "trace.csv"
    record(path, False, (9, name, name, 0.3))
    _, cells = csv.reader(path.read_text(encoding="utf-8").splitlines())
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    trace = read_trace(path)
    assert (trace.classes[0], trace.truth.tolist()) == (name, [1])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\0" * 50, b"score,label,cost\n9,1,0.3\n"),
        (b"score,label,cost\n8,0,0.3\n\0\0\0", b"score,label,cost\n8,0,0.3\n9,1,0.3\n"),
        (b"score,label,cost\n8,\0\0", b"score,label,cost\n8,\n9,1,0.3\n"),
        (b"score,label\r\n8,0", b"score,label\r\n8,0\n9,1\n"),
    ],
)
def test_recording_resumes_after_a_power_cut_or_an_editor(path, before, after):
    path.write_bytes(before)
    record(path, True, (9, "", 1, 0.3))
    assert path.read_bytes() == after


@pytest.mark.parametrize("content", ["score,prediction,label,cost\n", '{"id": "a"}\n'])
def test_another_kind_of_file_is_left_alone(path, content):
    path.write_text(content)
    with pytest.raises(ConfigError, match="give --record a new file"):
        Recorder(path, True)
    assert path.read_text() == content


def test_a_folder_that_is_missing_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot write the trace"):
        Recorder(tmp_path / "missing" / "trace.csv", True)


def test_a_full_disk_leaves_whole_rows_and_recording_goes_on(path, caplog):
    recorder = Recorder(path, True)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        for _ in range(30_000):
            recorder.write(row(10, "", 1, 0.3))
            recorder.flush()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    recorder.write(row(77, "", 0, 0.3))
    recorder.close()
    assert set(path.read_text().splitlines()) == {"score,label,cost", "10,1,0.3", "77,0,0.3"}
    assert caplog.text.count("cannot write") == 1
    assert recorder.dropped == 30_002 - len(path.read_text().splitlines())


def test_a_recording_never_outgrows_what_replay_reads(path, monkeypatch, caplog):
    monkeypatch.setattr(lines, "MAX_TABLE_BYTES", 30)
    record(path, True, (9, "", 1, 0.3))
    record(path, True, (8, "", 1, 0.3))
    assert read_trace(path).level.tolist() == [9]
    assert "limit" in caplog.text


def test_whole_percentages_are_not_taken_for_levels(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "score,label\n" + "".join(f"{n},1\n" for n in range(101))
    )
    with pytest.raises(ConfigError, match="--scores percent"):
        read_trace(path)
    assert read_trace(path, scores="percent").level.max() == 255
