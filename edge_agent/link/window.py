FIRST_SIZE = 8
TOLERATED_QUEUE_S = 0.25


class Window:
    """How many offloads may overlap: enough to hide latency, too few to queue behind each other.

    A queue of the agent's own making would raise the cost that the server measures, and on a thin
    link would make every upload miss the deadline together.
    """

    def __init__(self, largest: int, deadline_s: float) -> None:
        self._largest = largest
        self._deadline_s = deadline_s
        self._unloaded_s = deadline_s
        self._answers_at_this_size = 0
        self.size = min(FIRST_SIZE, largest)

    def note_answer(self, round_trip_s: float, load: int) -> None:
        """`load` is how many were in flight when this one left, itself included."""
        unloaded_s = round_trip_s if load == 1 else min(self._unloaded_s, round_trip_s)
        self._unloaded_s = unloaded_s
        room_s = min(max(unloaded_s, TOLERATED_QUEUE_S), (self._deadline_s - unloaded_s) / 2)
        if round_trip_s > unloaded_s + room_s:
            self._resize(self.size - 1)
            return
        self._answers_at_this_size += load >= self.size
        # What one more would take if all of the round trip were queueing. Latency would not grow,
        # and only trying can tell the two apart.
        worst_s = round_trip_s * (self.size + 1) / load
        patience = 4 if worst_s < self._deadline_s else 32
        if worst_s <= unloaded_s + room_s or self._answers_at_this_size >= patience:
            self._resize(self.size + 1)

    def note_congestion(self) -> None:
        self._resize(self.size // 2)

    def _resize(self, size: int) -> None:
        self.size = max(1, min(size, self._largest))
        self._answers_at_this_size = 0
