"""The settings of the agent, and the parts that replay and the server share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from edge_agent.errors import ConfigError
from edge_agent.options import option
from edge_agent.policy import Costs, Policy, make_policy

Price = Annotated[float, Meta(ge=0, le=1e12)]
Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]
ResizeMode = Literal["squash", "crop", "letterbox"]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    model: str | None = option(
        None, "FILE", "a model file, or the name of a bundled one", maybe_path=True
    )
    labels: Path | None = option(None, "FILE", "class names, one a line, unless the model has them")
    mean: tuple[float, ...] = option(
        (), "N", "subtracted from pixels of 0-255", expected="one number, or one per channel"
    )
    std: tuple[Positive, ...] = option(
        (), "N", "then divides them", expected="one number above 0, or one per channel"
    )
    resize: ResizeMode = option("squash", "MODE", "how images fit: squash, crop or letterbox")


@dataclass(frozen=True, kw_only=True)
class PolicySettings:
    cost_fp: Price | None = option(None, "PRICE", "of a false alarm, in a binary task (default: 1)")
    cost_fn: Price | None = option(None, "PRICE", "of a miss, in a binary task (default: 1)")
    cost_error: Price | None = option(None, "PRICE", "of an error, with many classes (default: 1)")
    cost_offload: Price | Literal["server"] | None = option(
        None,
        "PRICE",
        "of one offload, in the same unit, or `server` for the cost that it reports",
        expected="a number of 0 or more, or `server`",
    )
    seed: Annotated[int, Meta(ge=0)] | None = option(None, "N", "makes random choices repeatable")
    thresholds: tuple[Annotated[float, Meta(ge=0, le=1)], ...] = option(
        (),
        "P",
        "for `fixed`: offload below this confidence, or between these two probabilities",
        expected="one or two probabilities from 0 to 1",
    )
    alpha: Positive = option(0.52, "A", "for hi-lcb-2d: the width of its confidence bounds")
    tau: Count = option(500, "N", "for hedge-hi-restart: the round at which it restarts")
    horizon: Count | None = option(
        None, "N", "for the Hedge family: the expected number of samples (default: the source's)"
    )

    def costs(self, binary: bool) -> Costs:
        """The prices for this task. One that does not fit it is refused."""
        offload = None if isinstance(self.cost_offload, str) else self.cost_offload
        if binary:
            if self.cost_error is not None:
                raise ConfigError(
                    "--cost-error is for many classes, and this task is binary: "
                    "give --cost-fp and --cost-fn"
                )
            return Costs.for_binary(_or_one(self.cost_fp), _or_one(self.cost_fn), offload)
        if self.cost_fp is not None or self.cost_fn is not None:
            raise ConfigError(
                "--cost-fp and --cost-fn are for a binary task, and this one has many classes: "
                "give --cost-error, or name the positive classes with --positive"
            )
        return Costs.for_many_classes(_or_one(self.cost_error), offload)

    def build_policy(self, name: str, costs: Costs, source_length: int | None) -> Policy:
        return make_policy(
            name,
            costs,
            seed=self.seed,
            horizon=self.horizon or source_length,
            alpha=self.alpha,
            tau=self.tau,
            thresholds=self.thresholds,
        )


def _or_one(price: float | None) -> float:
    return 1.0 if price is None else price
