"""What a request costs, and a link that can be emulated in front of it."""

import asyncio

from numpy.random import default_rng
from starlette.exceptions import HTTPException

from edge_agent.link.tariff import Tariff
from server_stub.config import ServerSettings

PACKET_BYTES = 1400
# TCP waits at least this long before it sends a packet again, and twice as long each further time.
MIN_RESEND_WAIT_S = 0.2
MAX_RESENDS = 4


def reported_cost(tariff: Tariff, uploaded_bytes: int, elapsed_s: float, extra: float = 0) -> float:
    """`extra` is what the back end itself paid for the answer."""
    # Significant digits, not decimals: the user's unit may be very small.
    return float(f"{tariff.price(uploaded_bytes, elapsed_s) + extra:.6g}")


class EmulatedLink:
    """Delays and loses packets. Each request has the link to itself, as on its own device."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings = settings
        self._random = default_rng(settings.seed)

    async def carry(self, body_bytes: int) -> int:
        """Hold a request as the link would, and return how many bytes were sent for it."""
        link = self._settings
        if not (link.link_delay or link.link_jitter or link.link_bandwidth or link.link_loss):
            return body_bytes
        duration_s, sent_bytes, arrived = self.cross(body_bytes)
        await asyncio.sleep(duration_s)
        if not arrived:
            raise HTTPException(504, "the emulated link lost the request")
        return sent_bytes

    def cross(self, body_bytes: int) -> tuple[float, int, bool]:
        """The seconds taken, the bytes sent with those sent again, and whether they arrived."""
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
        return duration_s, sent_bytes, not lost
