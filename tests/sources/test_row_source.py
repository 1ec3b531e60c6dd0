import os
import subprocess
import sys

import pytest

from edge_agent.errors import ConfigError
from edge_agent.formats.tables import MAX_LINE_CHARS
from edge_agent.sources import open_source
from support.sampling import Follower


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "rows").write_bytes(content.encode() if isinstance(content, str) else content)
        with open_source(str(tmp_path / "rows"), features=["a", "b"]) as source:
            return [(sample.id, sample.error or list(sample.payload.values)) for sample in source]

    return read


@pytest.mark.parametrize(
    "content",
    [
        "b,a\n2,1.5\n\n4,3\n\0\0\0\0",
        "Title\n\nA;B\n1,5;2\n3;4\n".encode("utf-16"),
        b"a,b,note\n1.5,2,caf\xe9\n3,4,\xff\x81\n",
        '{"a": 1.5, "b": 2}\n\n{"B": 4, "a": "3", "more": [null]}\n',
        '# sensor 4\n{"a": 1.5, "b": 2, "c": NaN}\n{"c": -Infinity, "a": 3, "b": 4}\n',
        '\r\n{"a": 1.5, "b": 2}\r\n{"a": 3, "b": 4}'.encode("utf-8-sig"),
    ],
)
def test_columns_match_by_name_and_rows_count_from_one(read, content):
    assert read(content) == [("1", [1.5, 2]), ("2", [3, 4])]


@pytest.mark.parametrize(
    "content",
    [
        "a,b,ID\n1,2, 007 \n1,2,\n1,,x\n",
        '{"ID":"007","a":1,"b":2}\n{"id":null,"a":1,"b":2}\n{"Id":"x","a":1}\n',
    ],
)
def test_the_id_column_names_the_sample(read, content):
    assert [sample_id for sample_id, _ in read(content)] == ["007", "2", "x"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,", "column b: the value is empty"),
        ("1", "column b: the value is empty"),
        ("x,2", "column a: 'x' is not a number"),
        ("inf,-inf", "column a: inf is not a finite number"),
        ("1,5,2", "3 cells under 2"),
        pytest.param("1," + "2" * MAX_LINE_CHARS, "over the limit", id="long"),
        ('{"a":null,"b":1}', "column a: the value is empty"),
        ('{"a":"NaN","b":1}', "not a finite number"),
        ('{"a":NaN,"b":1}', "column a: the value is empty"),
        ('{"a":1}', "no column called b"),
        ('{"a":1,"b', "not a JSON object"),
        pytest.param('{"a":' + "[" * 100_000, "not a JSON object", id="deep"),
    ],
)
def test_a_bad_row_fails_alone(read, row, message):
    header, good = ("", '{"a":1,"b":2}') if row.startswith("{") else ("a,b", "1,2")
    first, (_, error), last = read("\n".join([header, good, row, good]))
    assert (first, last) == (("1", [1, 2]), ("3", [1, 2]))
    assert error.startswith("line 3: ") and message in error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,c\n1,2\n", "no column called b"),
        ('{"a":1,"c":2}\n', "no column called b"),
        ('[{"a":1,"b":2}]', "not JSON Lines"),
        ('{\n "a": 1\n}', "not JSON Lines"),
        ("", "is empty"),
    ],
)
def test_a_file_that_cannot_work_is_refused_before_any_row(tmp_path, content, message):
    (tmp_path / "rows.csv").write_text(content)
    with pytest.raises(ConfigError, match=message):
        open_source(str(tmp_path / "rows.csv"), features=["a", "b"])


def test_the_server_gets_every_column_with_decimal_points(tmp_path):
    (tmp_path / "rows.csv").write_text("a;extra;note\n0,5;1,234;x, y\n")
    with open_source(str(tmp_path / "rows.csv"), features=["a"]) as source:
        (sample,) = source
        assert (source.length, source.live) == (1, False)
    row = dict(zip(sample.payload.columns, sample.payload.cells, strict=True))
    assert row == {"a": "0.5", "extra": "1.234", "note": "x, y"}


def test_rows_from_a_pipe_are_answered_as_they_arrive(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with Follower(tmp_path / "pipe", features=["a", "b"]) as rows:
        with (tmp_path / "pipe").open("wb", buffering=0) as pipe:
            pieces = map(pipe.write, [b"a,", b"b\n1,", b"2\r"])
            assert rows.take(meanwhile=pieces).payload.values == [1, 2]
            assert rows.take(meanwhile=map(pipe.write, [b"\n3,4\n"])).id == "2"
        with pytest.raises(StopIteration):
            rows.take()


@pytest.mark.parametrize("start", [b"a,c\n1,2\n", b"a,c,time\n1,2,12:30\n1,2,12:31\n"])
def test_a_pipe_that_lacks_a_column_is_refused_without_waiting_for_more(tmp_path, start):
    os.mkfifo(tmp_path / "pipe")
    with (
        Follower(tmp_path / "pipe", features=["a", "b"]) as rows,
        (tmp_path / "pipe").open("wb", buffering=0) as pipe,
        pytest.raises(ConfigError, match="no column called b"),
    ):
        rows.take(meanwhile=map(pipe.write, [start]))


def test_a_dash_is_standard_input():
    program = (
        "from edge_agent.sources import open_source\n"
        "print([sample.payload.values for sample in open_source('-', features=['a'])])"
    )
    output = subprocess.check_output([sys.executable, "-c", program], input="a\n1\n2\n", text=True)
    assert output == "[[1.0], [2.0]]\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_accents_in_ids_read_the_same_in_every_encoding(tmp_path, encoding, rows_before):
    (tmp_path / "t.csv").write_text("id,a\n" + "x,1\n" * rows_before + "Größe €,2\n", encoding)
    with open_source(str(tmp_path / "t.csv"), features=["a"]) as source:
        assert list(source)[-1].id == "Größe €"


@pytest.mark.parametrize("shift", range(3))
def test_a_character_cut_by_the_end_of_the_sample_changes_nothing(tmp_path, monkeypatch, shift):
    monkeypatch.setattr("edge_agent.sources.rows.SAMPLE_BLOCKS", 1)
    name = "x" * shift + "猫" * 30_000
    (tmp_path / "t.csv").write_text(f"id,a\n{name},2\n", "utf-8")
    with open_source(str(tmp_path / "t.csv"), features=["a"]) as source:
        assert [sample.id for sample in source] == [name]


def test_a_stray_quote_does_not_hold_back_a_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    writer = os.open(path, os.O_RDWR)
    with open_source(str(path), features=["a", "b"]) as source:
        os.write(writer, b'a,b,note\n1,2,"5 inch\n')
        rows = iter(source)
        assert next(rows).payload.values == [1, 2]
        os.write(writer, b'3,4,"two\nlines"\n')
        assert next(rows).payload.cells == ["3", "4", "two\nlines"]
    os.close(writer)


def test_two_stray_quotes_swallow_no_rows(read):
    rows = read('a,b,note\n1,2,"x\n3,4,y\n5,6,7"\n')
    assert [values for _, values in rows] == [[1, 2], [3, 4], [5, 6]]


def test_a_very_wide_table(tmp_path):
    names = [f"band {number}" for number in range(20_000)]
    header, row = ",".join(reversed(names)).upper(), ",".join(map(str, range(20_000)))
    (tmp_path / "rows").write_text(f"{header}\n{row}\n")
    with open_source(str(tmp_path / "rows"), features=names) as source:
        assert next(iter(source)).payload.values == list(range(19_999, -1, -1))
