from typing import NamedTuple


class Tariff(NamedTuple):
    """The price of an offload from its size and duration, whichever side measures them."""

    per_request: float
    per_mb: float
    per_second: float

    def price(self, size_bytes: int, elapsed_s: float) -> float:
        return self.per_request + self.per_mb * size_bytes / 1e6 + self.per_second * elapsed_s
