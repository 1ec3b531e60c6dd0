"""The running account of what was answered, by whom, and at what cost."""

from msgspec import Struct

from edge_agent.records import Outcome


class Ledger(Struct):
    samples: int = 0
    errors: int = 0
    local: int = 0
    offloads: int = 0
    """Samples that the server answered."""
    fallbacks: int = 0
    repeats: int = 0
    channel_cost: float = 0.0

    def add(self, outcome: Outcome) -> None:
        result = outcome.result
        self.samples += 1
        if result.decided_by == "local":
            self.local += 1
        elif result.decided_by == "server":
            self.offloads += 1
            self.channel_cost += result.cost or 0.0
        elif result.decided_by == "fallback":
            self.fallbacks += 1
        elif result.decided_by == "repeat":
            self.repeats += 1
        else:
            self.errors += 1
