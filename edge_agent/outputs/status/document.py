"""The one status document, which every view shows. docs/monitoring.md lists its keys."""

from __future__ import annotations

import copy
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias

import msgspec

from edge_agent.ledger import Estimate, Ledger, Totals
from edge_agent.outputs.status.estimate import CONFIDENCE, begin_period, total
from edge_agent.outputs.status.recent import Recent
from edge_agent.policy import Policy, Report

Status: TypeAlias = dict[str, Any]

COUNTS = ("samples", "local", "offloads", "fallbacks", "repeats", "errors", "channel_cost")


class Reporter:
    """Any thread may call it. It holds the agent's lock only while it takes a copy.

    `surroundings` gives the keys that neither the ledger nor the policy knows.
    """

    def __init__(
        self,
        ledger: Ledger,
        policy: Policy,
        lock: threading.RLock,
        recent: Recent,
        surroundings: Callable[[], Status],
    ) -> None:
        begin_period(ledger, policy.name, policy.costs)
        self._ledger = ledger
        self._policy = policy
        self._lock = lock
        self._recent = recent
        self._surroundings = surroundings
        self._estimated: tuple[int, Totals] = (-1, Totals())

    def status(self, *, thumbnails: bool = False) -> Status:
        surroundings, (estimated_at, totals) = self._surroundings(), self._estimated
        with self._lock:
            ledger = copy.copy(self._ledger)
            levels = {"traffic": list(ledger.traffic), "offloaded": list(ledger.offloaded)}
            fallback_reasons = dict(ledger.fallback_reasons)
            # Packing is many times quicker than a deep copy.
            packed = msgspec.msgpack.encode(ledger.period)
            report, recent = self._policy.report(), self._recent.entries()
        if ledger.samples != estimated_at:
            period = msgspec.msgpack.decode(packed, type=type(ledger.period))
            totals = ledger.settled + total(period)
            self._estimated = ledger.samples, totals
        costs = self._policy.costs
        return {
            "as_of": round(time.time(), 3),
            "live": True,
            "policy": self._policy.name,
            **{name: getattr(ledger, name) for name in COUNTS},
            "offload_share": ledger.offloads / max(ledger.samples, 1),
            "fallback_reasons": fallback_reasons,
            "binary": costs.binary,
            "prices": {
                **(
                    {"miss": costs.false_negative, "false_alarm": costs.false_positive}
                    if costs.binary
                    else {"error": costs.false_positive}
                ),
                "offload": report.offload_cost if costs.offload is None else costs.offload,
            },
            "cost": _cost(ledger, totals),
            "disagreement": _disagreement(totals, costs.binary),
            **surroundings,
            "changes": msgspec.to_builtins(list(report.changes)),
            "recent": [entry.describe(thumbnails) for entry in recent],
            "levels": levels | _learned(report),
        }


def _cost(ledger: Ledger, totals: Totals) -> Status:
    always_offload: float | None = totals.always_offload
    if totals.unpriced and ledger.offloads:
        mean_price = ledger.channel_cost / ledger.offloads
        always_offload = totals.always_offload + totals.unpriced * mean_price
    elif totals.unpriced:
        always_offload = None
    return {
        "so_far": _interval(totals.cost),
        "always_local": _interval(totals.always_local),
        "always_offload": always_offload,
    }


def _disagreement(totals: Totals, binary: bool) -> Status:
    kinds = {"misses": totals.misses} if binary else {}
    kinds["false_alarms" if binary else "errors"] = totals.false_alarms
    return {
        "among": totals.answers,
        "unchecked": totals.unchecked,
        "confidence": CONFIDENCE,
        "kinds": {kind: _interval(figure) for kind, figure in kinds.items()},
    }


def _interval(figure: Estimate) -> dict[str, float]:
    return msgspec.structs.asdict(figure)


def _learned(report: Report) -> Status:
    curve = report.curve and {
        name: [round(chance, 4) for chance in chances]
        for name, chances in vars(report.curve).items()
    }
    return {"actions": [action.name.lower() for action in report.actions], "curve": curve}
