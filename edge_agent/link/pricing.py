from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from edge_agent.config import Settings
from edge_agent.errors import ConfigError
from edge_agent.link.tariff import Tariff
from edge_agent.policy import Costs
from edge_agent.system.logs import WarnOnce

if TYPE_CHECKING:
    from edge_agent.link.client import Answer

MAX_CHANNEL_COST = 1e12
# For the line at start-up, before anything has been measured.
USUAL_CHANNEL_COST = 0.3
USUAL_OFFLOAD_BYTES = 20_000
USUAL_ROUND_TRIP_S = 0.2


class Pricing:
    """What an offload cost: by the user's prices, or else by the server's word."""

    def __init__(self, settings: Settings, binary: bool) -> None:
        costs = settings.costs(binary)
        prices = (costs.offload, settings.cost_per_mb, settings.cost_per_second)
        self.by_server = all(price is None for price in prices)
        tariff = self._tariff = Tariff(*(price or 0.0 for price in prices))
        self._warn = WarnOnce(__name__)
        if settings.cost_offload == "server" and not self.by_server:
            raise ConfigError(
                "--cost-offload server cannot be mixed with --cost-per-mb or --cost-per-second: "
                "use the server's cost or your own prices"
            )
        if self.by_server and settings.speaks_open_inference and settings.offloads:
            raise ConfigError(
                "an Open Inference server reports no cost: give --cost-offload a price, "
                "or --cost-per-mb or --cost-per-second"
            )
        unpriced = self.by_server and settings.cost_offload is None
        if unpriced and costs.largest_error > 1 and settings.offloads:
            raise ConfigError(
                f"an error costs {costs.largest_error:g}, but the server's tariff assumes at most "
                "1: give --cost-offload a price in your unit, or --cost-offload server to use the "
                "tariff as it is"
            )
        varies = self.by_server or tariff.per_mb or tariff.per_second
        self.costs = dataclasses.replace(costs, offload=None if varies else tariff.per_request)

    @property
    def source(self) -> str:
        return "the server's tariff" if self.by_server else "your prices"

    def describe(self) -> str:
        """What the prices imply, in one line."""
        if self.costs.offload is not None:
            return implication(self.costs, self.costs.offload)
        if self.by_server:
            usual = implication(self.costs, USUAL_CHANNEL_COST)
            return f"the server prices each offload; at its usual {USUAL_CHANNEL_COST:g}, {usual}"
        usual_cost = self._tariff.price(USUAL_OFFLOAD_BYTES, USUAL_ROUND_TRIP_S)
        return (
            f"an offload of {USUAL_OFFLOAD_BYTES // 1000} kB in {USUAL_ROUND_TRIP_S:g} s costs "
            f"{usual_cost:.3g}; at that, {implication(self.costs, usual_cost)}"
        )

    def price(self, answer: Answer) -> float | None:
        if not self.by_server:
            return self._tariff.price(answer.size_bytes, answer.round_trip_s)
        cost = answer.reply.channel_cost
        if cost is not None and 0 <= cost <= MAX_CHANNEL_COST:
            return cost
        self._warn("the server reported no usable channel cost: set --cost-offload to a price")
        return None


def implication(costs: Costs, offload_cost: float) -> str:
    if offload_cost >= costs.dearest_useful_offload:
        return "asking the server never pays at these prices"
    miss_from = offload_cost / costs.false_negative
    if offload_cost == 0:
        return "asking the server is free, so it always pays"
    if not costs.binary:
        return f"asks the server when an error is more than {_percent(miss_from)} likely"
    return (
        f"asks the server when a miss is more than {_percent(miss_from)} likely, or a false alarm "
        f"more than {_percent(offload_cost / costs.false_positive)}"
    )


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
