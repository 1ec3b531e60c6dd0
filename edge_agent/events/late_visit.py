"""A visit that passed during an outage, pieced together from late answers in any order."""

from edge_agent.events.visits import QUIET_S
from edge_agent.records import Entry, Picture, VisitEnded, VisitStarted


class LateVisit:
    """It starts with the first answer that shows the visitor, and grows in both directions."""

    def __init__(self, best: Entry) -> None:
        self._best = self._first = self._last = best
        self._number = round(1000 * best.time)

    @property
    def reach_s(self) -> tuple[float, float]:
        """The times between which a sample of the visitor belongs to this visit."""
        return self._first.time - QUIET_S, self._last.time + QUIET_S

    def add(self, entry: Entry) -> None:
        self._first = min(self._first, entry, key=lambda each: (each.time, each.entry))
        self._last = max(self._last, entry, key=lambda each: (each.time, each.entry))

    def started(self, picture: "Picture | None") -> VisitStarted:
        best = self._best
        return VisitStarted(
            time=best.time,
            visit=self._number,
            label=best.label or "",
            decided_by="server",
            id=best.id,
            first=best.id,
            late=True,
            picture=picture,
        )

    def ended(self) -> VisitEnded:
        return VisitEnded(
            time=self._last.time,
            visit=self._number,
            label=self._best.label or "",
            id=self._best.id,
            first=self._first.id,
            last=self._last.id,
            seconds=round(self._last.time - self._first.time, 3),
        )
