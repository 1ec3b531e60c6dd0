import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats import tables
from edge_agent.formats.tables import Table, load_table, split_lines


def table_of(text, wanted=("score", "label")):
    return Table(split_lines([text]), wanted, "t.csv")


def read(table):
    score, label = table.places
    return [(table.number(cells[score]), cells[label]) for _, cells in table]


@pytest.mark.parametrize(
    "text",
    [
        "score,label\n0.5,café\n1.25,b\n",
        "score,label\r\n0.5,café\r\n1.25,b",
        "score,label\r0.5,café\r1.25,b\r",
        "score;label\n0,5;café\n1,25;b\n",
        "score\tlabel\n0,5\tcafé\n1,250\tb\n",
        "score | label\n0.5 | café\n1.25 | b\n",
        'score,label\n"0,5",café\n"1,25",b\n',
        "sep=;\nscore;label\n0.5;café\n1.25;b\n",
        'Report, by score\n"Made: 2024";;\n\n Score ;LABEL;\n;;\n0,5;café;\n\n1,25;b;\n;;\n',
        '"score", "label"\n"0.5", "café"\n"1.25" , b\n',
        'note,label,score,note\n"two\nlines",café,5e-1,\n5" pipe,b,+1.25\n',
        "# score,label\n# a comment\n0.5,café\n# score,label\n1.25,b,,\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_every_way_of_saving_a_table_reads_the_same(tmp_path, text, encoding):
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    table = load_table(tmp_path / "t.csv", ["score", "label"])
    assert read(table) == [(0.5, "café"), (1.25, "b")]


def test_line_numbers_are_those_an_editor_shows():
    table = table_of('Title\nscore,label\n\n1,"a\nb"\n2,c\n')
    assert [number for number, _ in table] == [4, 6]


@pytest.mark.parametrize(
    ("cell", "neighbour", "value"),
    [
        ("1,234", "0,5", 1.234),
        ("1,234", "0.5", 1234),
        ("1.234", "0,5", 1234),
        ("1.234", "0.5", 1.234),
        ("1.234", "7", 1.234),
        ("0,234", "7", 0.234),
        ("1.234,5", "7", 1234.5),
        ("1,234.5", "7", 1234.5),
        ("1\u202f234,5", "7", 1234.5),
        ("1'234.5", "7", 1234.5),
        ("1,234,567", "7", 1234567),
        ("−1,5E-3", "7", -0.0015),
        ("TRUE", "7", 1),
    ],
)
def test_the_rest_of_the_table_settles_a_number(cell, neighbour, value):
    assert read(table_of(f"score;label\n{cell};a\n{neighbour};b\n"))[0][0] == value


@pytest.mark.parametrize("rows", ["1,234;a\n7;b", "1,234;a\n0,5;b\n0.5;c", "1.234;a\n0,5;b\n0.5;c"])
def test_a_number_with_two_readings_is_not_guessed(rows):
    with pytest.raises(SampleError, match=r"could be 1\.234 or 1234"):
        read(table_of("score;label\n" + rows + "\n"))


@pytest.mark.parametrize(
    "text", ["score\tlabel\ttags\n1.234\ta\t3,7\n", 'score,label\n1.234,a\n"0,5",b\n0.5,c\n']
)
def test_a_stray_comma_does_not_change_the_other_numbers(text):
    assert read(table_of(text))[0] == (1.234, "a")


@pytest.mark.parametrize("cell", ["", "nan", "-inf", "1e999", "12%", "n/a", "1,2,3", ",", "-"])
def test_only_finite_numbers_are_numbers(cell):
    with pytest.raises(SampleError):
        table_of("score;label\n").number(cell)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("Title\nscore;class\n1;a\n", "no column called label among score, class"),
        ("0.5,1\n0.6,0\n", "no column called score, label"),
        ("score,label,score\n", "2 columns are called score"),
        ("score,label\n0,5,a\n", "line 2: 3 cells under 2 column names"),
        ("PK\3\4\0\0", "not a text table"),
    ],
)
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises(ConfigError, match=message):
        read(table_of(text))


def test_a_workbook_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="as CSV"):
        load_table(tmp_path / "a.XLSX", ["a"])


def test_names_that_differ_only_in_case_stay_apart():
    assert table_of("X,x\n", ["x", "X"]).places == [1, 0]
    with pytest.raises(ConfigError, match="no column called X"):
        table_of("x,y\n", ["x", "X"])


def test_a_quote_left_open_spoils_only_its_own_row():
    rows = [cells for _, cells in table_of('score,label\n"1,a\n2,b\n3,"c"\n')]
    assert rows == [["1,a", ""], ["2", "b"], ["3", "c"]]


def test_an_endless_line_is_not_held():
    (long, after), *_ = split_lines(["x" * 500_000] * 9 + ["\nnext\n"])
    assert (len(long), after) == (tables.MAX_LINE_CHARS + 1, "next")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.lists(st.text('ab,;|\t"\n é', max_size=5), min_size=2, max_size=2), max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.integers(1, 20),
)
def test_what_the_csv_module_writes_comes_back_however_it_is_cut(rows, delimiter, ending, step):
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator=ending).writerows([["n", "x", "y"], *rows])
    text = file.getvalue()
    blocks = [text[start : start + step] for start in range(0, len(text), step)]
    table = Table(split_lines(blocks), ["n", "y"], "t.csv")
    assert [cells for _, cells in table] == [[cell.strip() for cell in row] for row in rows]
