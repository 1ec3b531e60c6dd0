import argparse
import shlex
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta

from edge_agent.config import PolicySettings, Settings
from edge_agent.errors import ConfigError
from edge_agent.formats.options import option, settings_from
from edge_agent.formats.own_policy import is_own
from edge_agent.lab.allowance import Allowance
from edge_agent.lab.play import OfflineOptimal
from edge_agent.lab.trace import ScoreScale, Trace
from edge_agent.link.budget import parse_cap
from edge_agent.link.pricing import USUAL_CHANNEL_COST, USUAL_OFFLOAD_BYTES
from edge_agent.policy import DEFAULT_POLICY, POLICY_NAMES, Costs, Policy

MAX_SAMPLES = 10_000_000
REPLAY_POLICIES = (*POLICY_NAMES, OfflineOptimal.name)
_TUNED_TO_HORIZON = ("hedge-hi-restart", "hedge-hi", "h2t2", "hil-f")


@dataclass(frozen=True, kw_only=True)
class ReplaySettings(PolicySettings):
    """The options of `edge-agent replay`, and the prices and policies that follow from them."""

    policy: tuple[str, ...] = option(
        (),
        "NAME",
        f"{', '.join(REPLAY_POLICIES)}, FILE.py:NAME or all; repeat it or use commas to compare "
        f"several (default: {DEFAULT_POLICY})",
        common=True,
        topic="the trace and the run",
    )
    positive: tuple[str, ...] = option(
        (), "NAME", "the positive class, where a binary trace has names for labels (repeatable)"
    )
    scores: ScoreScale | None = option(
        None, "KIND", "levels, probabilities or percent (default: told from their values)"
    )
    skip_unlabelled: bool = option(False, "", "leave out rows whose offload failed")
    samples: Annotated[int, Meta(ge=1, le=MAX_SAMPLES)] | None = option(
        None, "N", "draw this many rows at random, in place of the file's order"
    )
    limit: Annotated[int, Meta(ge=0)] | None = option(None, "N", "stop after this many samples")
    budget: tuple[str, ...] = option((), "CAP", "such as 500/day or 200MB/month (repeatable)")
    hours: Annotated[float, Meta(ge=1e-6, le=1e6)] = option(
        24.0, "N", "for --budget: how long the replayed samples take to arrive"
    )
    output: Path | None = option(
        None, "FILE", "append one policy's results here, as JSON Lines", written=True
    )
    report: Path | None = option(
        None, "FILE", "write an HTML page with plots", written=True, common=True
    )

    def policy_names(self, binary: bool) -> list[str]:
        typed: list[str] = []
        for part in ",".join(self.policy).split(","):
            typed += [part.strip()] if is_own(part) else part.lower().split()
        unfit = {"h2t2": not binary, "fixed": not self.thresholds}
        names: list[str] = []
        for name in typed or [DEFAULT_POLICY]:
            if name == "all":
                names += (name for name in REPLAY_POLICIES if not unfit.get(name))
            elif name in REPLAY_POLICIES or is_own(name):
                names.append(name)
            else:
                raise ConfigError(
                    f"there is no policy {name:.40}: give {', '.join(REPLAY_POLICIES)}, "
                    "FILE.py:NAME or all"
                )
        return list(dict.fromkeys(names))

    def policy_for(self, name: str, costs: Costs, trace: Trace) -> Policy:
        if name == OfflineOptimal.name:
            allowance = self.allowance(trace)
            return OfflineOptimal(costs, trace, allowance.total if allowance else len(trace))
        return self.build_policy(name, costs, len(trace))

    def allowance(self, trace: Trace) -> Allowance | None:
        """A fresh one, for one run."""
        caps, rows_per_s = [*map(parse_cap, self.budget)], len(trace) / self.hours / 3600
        return Allowance(caps, rows_per_s, len(trace)) if caps and trace else None

    def describe_budget(self) -> str:
        if not self.budget:
            return ""
        words = f"The budget is {' and '.join(self.budget)}, over {self.hours:g} hours (--hours)."
        if any(parse_cap(text).unit == "bytes" for text in self.budget):
            words += f" An offload counts as {USUAL_OFFLOAD_BYTES // 1000} kB."
        return words

    def live_options(self, name: str, costs: Costs) -> list[str]:
        """What makes the agent run this policy as it was replayed."""
        chosen: dict[str, object] = {"policy": shlex.quote(name)}
        for field in fields(PolicySettings):
            value = getattr(self, field.name)
            is_tuning = field.name == "horizon" and name in _TUNED_TO_HORIZON
            if value != field.metadata["default"] and (
                is_tuning or field.metadata["for_policy"] == name
            ):
                chosen[field.name] = " ".join(map(str, value)) if type(value) is tuple else value
        if costs.binary:
            chosen |= {"cost-fp": costs.false_positive, "cost-fn": costs.false_negative}
        else:
            chosen["cost-error"] = costs.false_positive
        if costs.offload is not None:
            chosen["cost-offload"] = costs.offload
        elif costs.largest_error > 1 and not _measures_costs(self):
            chosen["cost-offload"] = "server"
        options = [f"--{key} {value}".removesuffix(".0") for key, value in chosen.items()]
        return options + [f"--budget {shlex.quote(cap)}" for cap in self.budget]

    def prices(self, trace: Trace) -> tuple[Costs, str]:
        """The costs, and words for that of an offload and where it comes from."""
        costs = self.costs(trace.binary)
        if costs.offload is not None:
            return costs, f"{costs.offload:g} (your price)"
        if trace.cost is None:
            if self.cost_offload == "server" or costs.largest_error > 1:
                raise ConfigError(
                    "the trace has no costs: give --cost-offload a price, in the errors' unit"
                )
            costs = replace(costs, offload=USUAL_CHANNEL_COST)
            return costs, f"{costs.offload:g} (the default tariff; set --cost-offload)"
        if missing := np.isnan(trace.cost).sum():
            raise ConfigError(
                f"the trace has no cost in {missing:,} of {len(trace):,} rows: fill them in, or "
                "give --cost-offload a price"
            )
        return costs, f"{trace.cost.mean():.4g} on average (the trace's cost column)"


@dataclass(frozen=True, kw_only=True)
class _WithAgentKeys(ReplaySettings, Settings):
    pass


def _measures_costs(settings: ReplaySettings) -> bool:
    """Whether the agent's own file prices an offload by its size or duration."""
    return any(
        getattr(settings, key, None) is not None for key in ("cost_per_mb", "cost_per_second")
    )


def replay_settings(arguments: argparse.Namespace) -> ReplaySettings:
    """`--config` may be the live agent's own file, which then lends its prices and policy."""
    settings = settings_from(arguments, _WithAgentKeys)
    own = {field.name for field in fields(ReplaySettings)}
    agents = [field for field in fields(settings) if field.name not in own]
    if all(getattr(settings, field.name) == field.metadata["default"] for field in agents):
        return settings
    # Replayed results must never land in the live agent's output.
    for name in {"output", "limit"} - set(vars(arguments)):
        settings = replace(settings, **{name: None})  # type: ignore[arg-type]
    # Its budget would need --hours, which it cannot give.
    if "budget" not in arguments and "hours" not in arguments:
        settings = replace(settings, budget=())
    if _measures_costs(settings) and "cost_offload" not in arguments:
        # The recorded costs hold these prices already.
        settings = replace(settings, cost_offload="server")
    return settings
