"""FlatBuffer tables read by field number: importing the generated schema would slow start-up."""

from collections.abc import Sequence
from struct import calcsize, pack, unpack_from
from typing import Any, Self


class FlatTable:
    """One table, whose fields are numbered as the schema declares. Damage raises struct.error."""

    def __init__(self, data: bytes, reference: int = 0) -> None:
        self._data = data
        self._start = self._follow(reference)
        self._vtable: int = self._start - self._read("i", self._start)

    def number(self, field: int, code: str) -> Any:
        """A scalar of the given `struct` code. An absent one is 0."""
        position = self._position(field)
        return self._read(code, position) if position else 0

    def numbers(self, field: int, code: str) -> tuple[Any, ...]:
        start, count = self._vector(field)
        return unpack_from(f"<{count}{code}", self._data, start)

    def blob(self, field: int) -> bytes:
        start, count = self._vector(field)
        return self._data[start : start + count]

    def text(self, field: int) -> str:
        return self.blob(field).decode(errors="replace")

    def table(self, field: int) -> Self | None:
        position = self._position(field)
        return type(self)(self._data, position) if position else None

    def tables(self, field: int) -> list[Self]:
        start, count = self._vector(field)
        step = calcsize("<I")
        return [type(self)(self._data, start + step * index) for index in range(count)]

    def with_integers(self, field: int, values: Sequence[int]) -> bytes:
        """The whole buffer, with a new vector at its end in place of the one in this field."""
        data, position = memoryview(self._data), self._position(field)
        padding = bytes(-len(data) % 4)
        reference = pack("<I", len(data) + len(padding) - position)
        vector = pack(f"<I{len(values)}i", len(values), *values)
        return b"".join((data[:position], reference, data[position + 4 :], padding, vector))

    def _read(self, code: str, position: int) -> Any:
        return unpack_from("<" + code, self._data, position)[0]

    def _follow(self, reference: int) -> int:
        return reference + int(self._read("I", reference))

    def _position(self, field: int) -> int:
        slot = 4 + 2 * field
        present = slot < self._read("H", self._vtable)
        offset = self._read("H", self._vtable + slot) if present else 0
        return self._start + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        if not (position := self._position(field)):
            return 0, 0
        start = self._follow(position)
        return start + 4, self._read("I", start)
