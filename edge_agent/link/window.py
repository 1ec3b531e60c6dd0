"""How many offloads may overlap: enough to hide latency, too few to queue behind each other.

A queue of the agent's own making would raise the cost that the server measures, and on a thin link
would make every upload miss the deadline together.
"""

FIRST_SIZE = 8
TOLERATED_QUEUE_S = 0.25


class Window:
    def __init__(self, largest: int, deadline_s: float) -> None:
        self._largest = largest
        self._deadline_s = deadline_s
        self._unloaded_s = deadline_s
        self.size = min(FIRST_SIZE, largest)

    def note_answer(self, round_trip_s: float) -> None:
        # With room for only one there is no queue of ours, so the link itself has changed.
        self._unloaded_s = round_trip_s if self.size == 1 else min(self._unloaded_s, round_trip_s)
        room_s = min(
            max(self._unloaded_s, TOLERATED_QUEUE_S), (self._deadline_s - self._unloaded_s) / 2
        )
        step = 1 if round_trip_s - self._unloaded_s <= room_s else -1
        self.size = max(1, min(self.size + step, self._largest))

    def note_congestion(self) -> None:
        self.size = max(1, self.size // 2)
