"""Delimited text as people and spreadsheets save it: rows, traces and answer tables."""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from edge_agent.errors import ConfigError, SampleError, refusals_about
from edge_agent.formats.columns import find_column, find_columns, fold_column
from edge_agent.formats.text import read_text

MAX_TABLE_BYTES = 256_000_000
MAX_LINE_CHARS = 1_000_000
MAX_LINES_ABOVE_HEADER = 100
MAX_LINES_IN_ROW = 100
LINE_TOO_LONG = f"the line is over the limit of {MAX_LINE_CHARS:,} characters"
BLOCK_SIZE = 65_536

_DELIMITERS = ",;\t|"
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
_LOOK_AHEAD_LINES = 200
_TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# A number as written with each decimal mark. Digits may be grouped with the other mark or a space.
_SPELLINGS = {
    mark: re.compile(
        rf"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{grouping}\s'’]\d{{3}})+)(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, grouping in (".,", ",.")
}


def load_table(path: Path, wanted: Sequence[str], what: str = "table") -> "Table":
    """Load a table whose header has the `wanted` columns. `what` names it in messages."""
    refuse_workbook(path)
    text = read_text(path, what, MAX_TABLE_BYTES)
    blocks = (text[start : start + BLOCK_SIZE] for start in range(0, len(text), BLOCK_SIZE))
    return Table(split_lines(blocks), wanted, str(path))


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise ConfigError(f"{path} is a spreadsheet workbook: save the sheet as CSV")


def split_lines(blocks: Iterable[str]) -> Iterator[list[str]]:
    """The lines that each block of text completes. An endless one is cut just past the limit."""
    unfinished, after_return = "", False
    for block in blocks:
        text = block.removeprefix("\n") if after_return else block
        after_return = block.endswith("\r")
        lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
        lines[0] = (unfinished + lines[0])[: MAX_LINE_CHARS + 1]
        unfinished = lines.pop()
        if lines:
            yield lines
    if unfinished:
        yield [unfinished]


def finite_number(column: str, cell: object) -> float:
    """The number in a cell that did not come from a `Table`, such as a value in JSON."""
    if cell is None:
        raise SampleError(f"column {column}: the value is empty")
    try:
        number = float(cell)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise SampleError(f"column {column}: {cell!r:.40} is not a finite number")
    return number


def plain_name(cell: str) -> str:
    """Spreadsheets and pandas write 3 as 3.0, and NumPy as 3.000e+00. But 3,000 is not 3."""
    if re.fullmatch(r"-?\d{1,15}[.,]00?|-?\d(\.\d+)?[eE]\+0\d", cell):
        number = float(cell.replace(",", "."))
        return str(int(number)) if number.is_integer() else cell
    return cell


class Table:
    """A header and the rows below it, read no further than is needed.

    The header is the first line that names the wanted columns, which also settles the delimiter.
    `is_quiet` tells whether a pipe's writer has paused, and so has finished its row.
    """

    def __init__(
        self,
        batches: Iterator[list[str]],
        wanted: Sequence[str],
        name: str,
        is_quiet: Callable[[], bool] = lambda: False,
    ) -> None:
        self._is_quiet = is_quiet
        self.name = name
        self._batches = batches
        self._lines: deque[str] = deque()
        self._line_number = 0
        self._header, self._delimiter = self._find_header(wanted)
        self.columns = _names(self._header, self._delimiter)
        with refusals_about(name):
            self.places = find_columns(self.columns, wanted)
            """Where each wanted column is."""
        self._decimal_marks: set[str] = set()
        """The marks seen in numbers that can be read only one way, such as 0,5."""
        self._look_ahead()

    def find(self, name: str) -> int | None:
        """Where a column is, whatever its letter case, or None."""
        with refusals_about(self.name):
            return find_column(self.columns, name)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        """Each row's line number and its trimmed cells, one a column. A broken row is refused."""
        for line_number, cells in self.rows():
            if isinstance(cells, SampleError):
                raise ConfigError(f"{self.name}, line {line_number}: {cells}")
            yield line_number, list(map(str.strip, cells))

    def rows(self) -> Iterator[tuple[int, list[str] | SampleError]]:
        """Like iteration, but cells are not trimmed, and a broken row is given as its fault."""
        lines, delimiter, width = self._lines, self._delimiter, len(self.columns)
        filler = delimiter + ' \t"\0\x1a\xa0'
        while lines or self._read_more():
            line = lines.popleft()
            self._line_number = line_number = self._line_number + 1
            if len(line) > MAX_LINE_CHARS:
                yield line_number, SampleError(LINE_TOO_LONG)
            elif line.strip(filler) and line != self._header:
                cells = self._split_quoted(line) if '"' in line else line.split(delimiter)
                if len(cells) == width:
                    yield line_number, cells
                elif not line.startswith("#"):
                    yield line_number, self._fit(cells)

    def number(self, cell: str) -> float:
        """The finite number in a cell. Anything else raises SampleError, a ValueError."""
        try:
            value = None if "," in self._decimal_marks else float(cell)
        except ValueError:
            value = None
        if value is None:
            self._note_decimal_marks([cell])
            value = self._spelled_number(cell)
        if not math.isfinite(value):
            raise SampleError(f"{cell.strip():.40} is not a finite number")
        return value

    def numbers(self, cells: Sequence[str], places: Sequence[int]) -> list[float]:
        """The numbers at these places in a row. The SampleError for a bad one names its column."""
        if "," not in self._decimal_marks:
            try:
                values = [float(cells[place]) for place in places]
                if math.isfinite(sum(values)):
                    return values
            except ValueError:
                self._note_decimal_marks(cells[place] for place in places)
        values = []
        for place in places:
            try:
                values.append(self.number(cells[place]))
            except SampleError as error:
                raise SampleError(f"column {self.columns[place]}: {error}") from None
        return values

    def with_decimal_points(self, cells: list[str]) -> list[str]:
        """A row for someone who has not seen the table, and so cannot tell what 1,234 means."""
        if "," not in self._decimal_marks:
            return cells
        plain = cells.copy()
        for place, cell in enumerate(cells):
            if "," in cell or "." in cell:
                with suppress(SampleError):
                    plain[place] = str(self._spelled_number(cell))
        return plain

    def _spelled_number(self, cell: str) -> float:
        text = cell.strip()
        if text.isdecimal():
            return float(text)
        if self._decimal_marks == {","} and "." not in text:
            with suppress(ValueError):
                return float(text.replace(",", "."))
        readings = _readings(text)
        values = set(readings.values())
        if len(values) == 1:
            return values.pop()
        if values and len(self._decimal_marks) == 1:
            return readings[min(self._decimal_marks)]
        if values and self._delimiter == "," and "," not in text:
            return readings["."]
        if values:
            raise SampleError(
                f"{text} could be {min(values, key=abs):g} or {max(values, key=abs):g}: "
                "write numbers with a decimal point and no thousands separator"
            )
        if text.lower() in _TRUTH_VALUES:
            return _TRUTH_VALUES[text.lower()]
        raise SampleError(f"{text!r:.40} is not a number" if text else "the value is empty")

    def _look_ahead(self) -> None:
        """Other columns may hold lists such as 3,7: they count only if no wanted one is numeric."""
        rows = [_split(line, self._delimiter) for line in islice(self._lines, _LOOK_AHEAD_LINES)]
        cells = [row[place] for row in rows for place in self.places if place < len(row)]
        numeric = any(_readings(cell.strip()) for cell in cells)
        self._note_decimal_marks(cells if numeric else chain.from_iterable(rows))

    def _note_decimal_marks(self, cells: Iterable[str]) -> None:
        marks = self._decimal_marks
        for cell in cells:
            news = ("," in cell and "," not in marks) or ("." in cell and "." not in marks)
            if news and len(readings := _readings(cell.strip())) == 1:
                marks.update(readings)

    def _read_more(self) -> bool:
        batch = next(self._batches, [])
        self._lines.extend(batch)
        return bool(batch)

    def _find_header(self, wanted: Sequence[str]) -> tuple[str, str]:
        """The line and delimiter that give the most wanted names, and then the most columns."""
        folded = {fold_column(name) for name in wanted}
        best = (-1, 0, "", "")
        while self._line_number <= MAX_LINES_ABOVE_HEADER and (self._lines or self._read_more()):
            line = self._lines.popleft()
            self._line_number += 1
            if "\0" in line:
                raise ConfigError(f"{self.name} is not a text table: save it as CSV in UTF-8")
            if not line.strip(_DELIMITERS + ' "') or re.match(r'"?sep=', line, re.IGNORECASE):
                continue
            for delimiter in _DELIMITERS:
                names = _names(line, delimiter)
                found = len(folded.intersection(map(fold_column, names)))
                if (found, len(names)) > best[:2]:
                    best = (found, len(names), line, delimiter)
            # Once the rows have begun, a stream must not be waited for.
            numbers = sum(bool(_readings(cell)) for cell in _names(line, best[3]))
            if best[0] == len(folded) or numbers >= max(2, best[0] or best[1]):
                break
        if best[0] < 0:
            raise ConfigError(f"{self.name} is empty: it needs a header and rows")
        return best[2:]

    def _split_quoted(self, line: str) -> list[str]:
        """A quoted cell may span lines, but a quote left open must not swallow the next rows."""

        def lines_ahead() -> Iterator[str]:
            yield line + "\n"
            for ahead in range(MAX_LINES_IN_ROW - 1):
                if ahead == len(self._lines) and (self._is_quiet() or not self._read_more()):
                    return
                if self._is_whole_row(self._lines[ahead]):
                    return
                yield self._lines[ahead] + "\n"

        reader = csv.reader(
            lines_ahead(), delimiter=self._delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            return _split(line, self._delimiter)
        for _ in range(reader.line_num - 1):
            self._lines.popleft()
            self._line_number += 1
        return cells

    def _is_whole_row(self, line: str) -> bool:
        cells = _split(line, self._delimiter)
        fits = len(cells) == len(self.columns)
        return fits and all(_readings(cells[place].strip()) for place in self.places)

    def _fit(self, cells: list[str]) -> list[str] | SampleError:
        width = len(self.columns)
        if "".join(cells[width:]).strip():
            return SampleError(
                f"{len(cells)} cells under {width} column names: "
                f"put quotes around any value that contains {self._delimiter!r}"
            )
        return cells[:width] + [""] * (width - len(cells))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:  # A cell too long for the csv module.
        return line.split(delimiter)


def _names(line: str, delimiter: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in _split(line, delimiter))


def _readings(text: str) -> dict[str, float]:
    """The value of a number under each decimal mark that can explain it."""
    text = text.replace("−", "-")
    readings = {}
    for mark, spelling in _SPELLINGS.items():
        if spelling.fullmatch(text):
            with suppress(ValueError):
                readings[mark] = float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
    return readings
