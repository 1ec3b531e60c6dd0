"""What a request costs, and a link that can be emulated in front of it."""

from typing import NamedTuple

from edge_agent.link.tariff import Tariff
from server_stub.config import ServerSettings

PACKET_BYTES = 1400
# TCP waits at least this long before it sends a packet again, and twice as long each further time.
MIN_RESEND_WAIT_S = 0.2
MAX_RESENDS = 4


def reported_cost(tariff: Tariff, uploaded_bytes: int, elapsed_s: float) -> float:
    # Significant digits, not decimals: the user's unit may be very small.
    return float(f"{tariff.price(uploaded_bytes, elapsed_s):.6g}")


class Crossing(NamedTuple):
    duration_s: float
    sent_bytes: int
    """With the packets that were sent again."""
    arrived: bool


class EmulatedLink:
    """Each request has the link to itself, as if it came from a device of its own."""

    def __init__(self, settings: ServerSettings) -> None:
        from numpy.random import default_rng

        self._settings = settings
        self._random = default_rng(settings.seed)

    @staticmethod
    def is_wanted(settings: ServerSettings) -> bool:
        return any(
            (settings.link_delay, settings.link_jitter, settings.link_bandwidth, settings.link_loss)
        )

    def cross(self, body_bytes: int) -> Crossing:
        link = self._settings
        round_trip_s = max(0.0, self._random.normal(link.link_delay, link.link_jitter))
        duration_s, sent_bytes = round_trip_s, body_bytes
        packets = body_bytes // PACKET_BYTES + 1
        lost = self._random.binomial(packets, link.link_loss)
        for resend in range(MAX_RESENDS):
            if lost:
                duration_s += (MIN_RESEND_WAIT_S + round_trip_s) * 2**resend
                sent_bytes += body_bytes * lost // packets
                lost = self._random.binomial(lost, link.link_loss)
        if link.link_bandwidth:
            duration_s += sent_bytes * 8 / (link.link_bandwidth * 1e6)
        return Crossing(duration_s, sent_bytes, arrived=not lost)
