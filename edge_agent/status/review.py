"""What the page needs in order to show past answers and to take a person's."""

from typing import Literal, Protocol, TypeAlias

from edge_agent.records import Entry

View: TypeAlias = Literal["newest", "visits", "useful"]
"""`useful` lists the unconfirmed answers from which a person's word would teach most."""


class Review(Protocol):
    """Any thread may call it, and a call may wait for the disk.

    An id alone means the newest sample with that id, in the history or among the recent results.
    """

    def entries(self, view: View, limit: int, before: int | None = None) -> list[Entry]:
        """`before` is an entry's number, and continues a list that runs from the newest."""

    def picture(self, id: str, entry: int | None = None) -> bytes | None:
        """A small JPEG or PNG file."""

    def labels(self) -> list[str]:
        """The classes that a person can choose from, with those in use first."""

    def correct(self, id: str, label: str | None, entry: int | None = None) -> Entry:
        """None undoes a correction. Raises LookupError or ValueError, with a message to show."""
