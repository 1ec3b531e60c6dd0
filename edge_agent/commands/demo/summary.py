"""How the demo's run compares with what else could have been done, against the true labels."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.agent import Agent
from edge_agent.commands.demo.samples import DemoSamples, Scorecard
from edge_agent.config import ModelSettings
from edge_agent.formats.fitting import aligned, wrapped
from edge_agent.lab.play import OfflineOptimal, play
from edge_agent.lab.summary import describe_costs
from edge_agent.lab.trace import Trace
from edge_agent.model.classifier import load_classifier
from edge_agent.policy import DEFAULT_POLICY, Action, Costs, Policy, make_policy

_BEST = "best fixed thresholds"
_SIMPLE = ("always-local", "always-offload")
LONGER_SAMPLES = 280_000


class _Score(NamedTuple):
    offload_share: float
    misses: int
    false_alarms: int
    cost_per_sample: float


def summarize(
    agent: Agent,
    samples: DemoSamples,
    scorecard: Scorecard,
    server_model: str | None,
    usual_price: float,
    columns: int,
) -> str:
    """Without `server_model`, only what needs no answers from the server is compared."""
    costs, policy = agent.local_model.pricing.costs, agent.settings.policy
    images, levels = np.asarray(scorecard.images), np.asarray(scorecard.levels)
    truth = samples.truth[images]
    asked = np.asarray(scorecard.offloaded, bool)
    channel_costs = np.asarray(scorecard.channel_costs, float)
    price = float(channel_costs[asked].mean()) if asked.any() else usual_price
    if costs.offload is not None:
        price = costs.offload
    chances = _server_chances(samples, images, server_model) if server_model else truth * 0.0
    taught = Trace(levels, chances, np.full(len(levels), price))
    server_says = costs.says_positive(chances)

    rivals: dict[str, Policy] = {}
    if server_model and policy != DEFAULT_POLICY:
        rivals[f"{DEFAULT_POLICY} (the default)"] = make_policy(
            DEFAULT_POLICY, costs, seed=agent.settings.seed
        )
    rivals |= {name: make_policy(name, costs) for name in _SIMPLE[: 2 if server_model else 1]}
    if server_model:
        # In hindsight an offload costs its price plus the server's own mistake.
        full_price = price + _error_costs(server_says, truth, costs)
        hindsight = Trace(levels, truth.astype(float), full_price)
        rivals[_BEST] = OfflineOptimal(dataclasses.replace(costs, offload=None), hindsight)

    def score(offloaded: NDArray[Any], said: NDArray[Any], channel: NDArray[Any]) -> _Score:
        paid = channel + _error_costs(said, truth, costs)
        return _Score(offloaded.mean(), (truth & ~said).sum(), (~truth & said).sum(), paid.mean())

    said = np.asarray(scorecard.said_positive, bool)
    this_run = f"{policy} (this run)"
    scores = {this_run: score(asked, said, channel_costs)}
    for name, rival in rivals.items():
        actions = play(rival, taught).actions
        offloaded = actions == Action.OFFLOAD
        said = np.where(offloaded, server_says, actions == Action.POSITIVE)
        scores[name] = score(offloaded, said, offloaded * price)

    def pays_off(simple: str) -> str:
        """A replay of this run's pictures, and then of more like them."""
        if not server_model:
            return ""
        more = np.random.default_rng(agent.settings.seed).integers(len(truth), size=LONGER_SAMPLES)
        longer = dataclasses.replace(taught, true_label=truth.astype(float))
        longer = longer.take(np.append(np.arange(len(truth)), more))
        again = agent.settings.build_policy(policy, costs, len(longer))
        paid, simple_paid = (play(p, longer).paid for p in (again, make_policy(simple, costs)))
        # What this run really lost comes first, so the two accounts cannot disagree.
        lost = len(truth) * (scores[this_run].cost_per_sample - scores[simple].cost_per_sample)
        saved = np.cumsum((simple_paid - paid)[len(truth) :]) - lost
        if saved[-1] <= 0:
            return f" In a longer replay it is still behind after {len(longer):,} pictures."
        ahead_from = len(truth) + np.flatnonzero(np.append(True, saved <= 0))[-1]
        return (
            f" In a longer replay it is ahead after {1000 * (ahead_from // 1000 + 1):,} pictures, "
            f"and {saved[-1] / simple_paid.sum():.0%} cheaper after {len(longer):,}."
        )

    offload_words = f"{price:.3g}, by {agent.local_model.pricing.source}"
    paragraphs = [
        f"Demo finished: {len(images):,} pictures, {truth.sum():,} of them coats. A miss is a coat "
        f"not noticed; a false alarm is something else called a coat. "
        + describe_costs(costs, offload_words),
        _verdict(policy, scores, asked, scorecard.fallbacks, pays_off),
    ]
    opening, closing = (wrapped(paragraph, columns) for paragraph in paragraphs)
    return f"\n{opening}\n\n{_table(scores, columns)}\n\n{closing}"


def _server_chances(samples: DemoSamples, images: NDArray[Any], model: str) -> NDArray[Any]:
    classifier = load_classifier(ModelSettings(model=model))
    distinct, places = np.unique(images, return_inverse=True)
    chances = [classifier.classify_picture(samples.image(index))[1] for index in distinct]
    return np.array(chances, float)[places]


def _error_costs(said: NDArray[Any], truth: NDArray[Any], costs: Costs) -> NDArray[Any]:
    prices = np.where(truth, costs.false_negative, costs.false_positive)
    return np.where(said == truth, 0.0, prices)


def _table(scores: dict[str, _Score], columns: int) -> str:
    rows = [
        [name, f"{share:.1%}", f"{misses:,}", f"{false_alarms:,}", f"{cost:#.3g}"]
        for name, (share, misses, false_alarms, cost) in scores.items()
    ]
    return aligned(
        [["policy", "offloaded", "misses", "false alarms", "cost per sample"], *rows], columns
    )


def _verdict(
    policy: str,
    scores: dict[str, _Score],
    asked: NDArray[Any],
    fallbacks: int,
    pays_off: Callable[[str], str],
) -> str:
    cost = next(iter(scores.values())).cost_per_sample
    simple = min(scores.keys() & _SIMPLE, key=lambda name: scores[name].cost_per_sample)
    simple_cost = scores[simple].cost_per_sample
    sentences = []
    if policy not in _SIMPLE and cost < simple_cost:
        sentences.append(f"{policy} cost {1 - cost / simple_cost:.0%} less than {simple}.")
    elif policy not in _SIMPLE:
        sentences.append(
            f"{policy} has not paid off yet: {simple} would have been as cheap or cheaper."
            + pays_off(simple)
        )
    if _BEST in scores:
        late_share = asked[-max(len(asked) // 10, 1) :].mean()
        needed = scores[_BEST].offload_share
        if policy not in (*_SIMPLE, "fixed") and late_share > needed + 0.1:
            sentences.append(
                f"It is still exploring: it offloaded {late_share:.0%} of the last tenth of the "
                f"pictures, where {needed:.0%} would do."
            )
        sentences.append(
            "The other rows are replays of the same pictures. The best thresholds are chosen "
            "afterwards, from the true labels, which no policy sees."
        )
    if fallbacks:
        sentences.append(f"{fallbacks:,} wanted offloads got no answer and fell back.")
    return " ".join(sentences)
