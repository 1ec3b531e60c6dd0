import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from pathlib import Path

import msgspec

from edge_agent.errors import ConfigError, SampleError, refusals_about
from edge_agent.formats import tables
from edge_agent.formats.columns import column_places, find_column
from edge_agent.formats.text import decode
from edge_agent.records import Row, Sample
from edge_agent.sources.base import Idle, Source
from edge_agent.sources.stream import ByteStream

MAX_COUNTED_BYTES = 100_000_000
"""Counting the rows of a larger file would hold up its first result."""
SAMPLE_BLOCKS = 64
"""A file's encoding is told from so many blocks. A pipe's rows cannot wait for more than one."""
QUIET_WAITS = 2
"""A row whose quote is still open ends once its pipe has been silent for so many ticks."""

_NOT_ASCII = bytes(range(128, 256))
_decode_object = msgspec.json.Decoder(dict[str, object]).decode
# Not JSON, but Python writes them for missing values.
_NOT_FINITE = re.compile(r'(?<=":)\s*(NaN|-?Infinity)(?=\s*[,}])')


class _Quiet(Exception):
    """Ends a wait for a pipe's next block."""


class Rows(Source):
    """Rows of numbers, as CSV or JSON Lines, each answered as it arrives."""

    def __init__(self, path: Path | None, features: Sequence[str], idle: Idle) -> None:
        if path:
            tables.refuse_workbook(path)
        self._features = tuple(features)
        self._idle = idle
        self._stream = ByteStream(path, self._wait)
        self._waits_left = math.inf
        self._read_ahead = b""
        self._samples: Iterator[Sample] | None = None
        if self._stream.size is None:
            return
        try:
            if self._stream.size <= MAX_COUNTED_BYTES:
                lines = chain.from_iterable(_lines(self._stream.preview(), 1))
                self.length = sum(1 for line in lines if line.strip(",;\t| "))
            self._samples = self._read_header()
        except ConfigError:
            self.close()
            raise

    def __iter__(self) -> Iterator[Sample]:
        return self._samples or self._read_header()

    def close(self) -> None:
        self._stream.close()

    def _next_block(self) -> bytes:
        block, self._read_ahead = self._read_ahead, b""
        return block or next(iter(self._stream), b"")

    def _is_quiet(self) -> bool:
        self._waits_left = QUIET_WAITS
        with suppress(_Quiet):
            self._read_ahead = self._next_block()
        is_quiet, self._waits_left = self._waits_left < 0, math.inf
        return is_quiet

    def _wait(self) -> None:
        self._idle()
        self._waits_left -= 1
        if self._waits_left < 0:
            raise _Quiet

    def _read_header(self) -> Iterator[Sample]:
        name, is_pipe = self._stream.name, self._stream.size is None
        batches = _lines(iter(self._next_block, b""), 1 if is_pipe else SAMPLE_BLOCKS)
        start: list[str] = []
        first = ""
        for batch in batches:
            start += batch
            first = next(filter(_has_content, batch), "").strip()
            if first or len(start) > tables.MAX_LINES_ABOVE_HEADER:
                break
        batches = chain([start], batches)
        if first in ("[", "{") or first.startswith(("[{", "[ {", "[[")):
            raise ConfigError(
                f"{name} is JSON, but not JSON Lines: put one object on each line, "
                "as `jq -c '.[]'` does for an array"
            )
        if first.startswith("{"):
            objects = _JsonRows(self._features, name)
            objects.check_columns(first)
            return objects.samples(chain.from_iterable(batches))
        table = tables.Table(batches, self._features, name, self._is_quiet)
        if self.length:
            self.length -= 1
        return _table_samples(table, table.find("id"))


def _lines(blocks: Iterator[bytes], sample_blocks: int) -> Iterator[list[str]]:
    start = list(islice(blocks, sample_blocks))
    # The sample may end inside a character, which must not count against its encoding.
    sample = b"".join(start)
    sample = sample.rstrip(_NOT_ASCII).ljust(len(sample) + len(sample) % 2)
    yield from tables.split_lines(decode(chain(start, blocks), sample))


def _has_content(line: str) -> bool:
    return bool(line.strip(" \t\0")) and not line.startswith(("#", "//"))


def _table_samples(table: tables.Table, id_place: int | None) -> Iterator[Sample]:
    for count, (line_number, cells) in enumerate(table.rows(), 1):
        if isinstance(cells, SampleError):
            yield Sample(str(count), error=f"line {line_number}: {cells}")
            continue
        sample_id = (id_place is not None and cells[id_place].strip()) or str(count)
        try:
            values = table.numbers(cells, table.places)
        except SampleError as error:
            yield Sample(sample_id, error=f"line {line_number}: {error}")
            continue
        yield Sample(sample_id, Row(values, table.columns, table.with_decimal_points(cells)))


class _JsonRows:
    def __init__(self, features: Sequence[str], name: str) -> None:
        self._name = name
        self._places = partial(column_places, wanted=tuple(features))
        self._id_place = lru_cache(maxsize=8)(partial(find_column, name="id"))

    def check_columns(self, first_line: str) -> None:
        """The first object stands for a header. If it is unreadable, it fails alone."""
        with suppress(SampleError), refusals_about(self._name):
            self._places(tuple(_read_object(first_line)))

    def samples(self, lines: Iterable[str]) -> Iterator[Sample]:
        count = 0
        for line_number, line in enumerate(lines, 1):
            if not _has_content(line):
                continue
            count += 1
            sample_id = str(count)
            try:
                record = _read_object(line)
                columns, cells = tuple(record), list(record.values())
                id_place = self._id_place(columns)
                if id_place is not None and cells[id_place] not in (None, ""):
                    sample_id = str(cells[id_place])
                places = self._places(columns)
                values = [tables.finite_number(columns[place], cells[place]) for place in places]
            except (SampleError, ConfigError) as error:
                yield Sample(sample_id, error=f"line {line_number}: {error}")
            else:
                yield Sample(sample_id, Row(values, columns, cells))


def _read_object(line: str) -> dict[str, object]:
    if len(line) > tables.MAX_LINE_CHARS:
        raise SampleError(tables.LINE_TOO_LONG)
    try:
        if "NaN" in line or "Infinity" in line:
            line = _NOT_FINITE.sub("null", line)
        return _decode_object(line)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SampleError(f"not a JSON object: {error}") from None
