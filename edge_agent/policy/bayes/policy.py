"""`hi-bayes`: joins the curve, the exploration rule and the change detectors."""

import math
import random
from collections import deque
from dataclasses import astuple
from typing import Any

import numpy as np

from edge_agent.policy.base import LEVELS, Action, Change, Costs, Curve, Decision, Policy, Report
from edge_agent.policy.bayes import saved
from edge_agent.policy.bayes.bursts import Bursts
from edge_agent.policy.bayes.change import LabelWatch
from edge_agent.policy.bayes.classes import ClassOffsets
from edge_agent.policy.bayes.curve import CurveModel, Label
from edge_agent.policy.bayes.pacing import Pacer
from edge_agent.policy.bayes.plan import Outlook, Plan
from edge_agent.policy.bayes.price import MOST_COST, PriceTracker, ServerSkill
from edge_agent.policy.bayes.scene import Scene

BLOCK = 64
REFIT_NEWS = 0.25
HORIZON_PER_ROUND = 1.0
LEAST_HORIZON = 300
MOST_HORIZON = 200_000
KEPT_AFTER_SCENE = 10
KEPT_AFTER_LABELS = 3
PATIENCE = 16
DOUBT = 30
CLASS_LESSON = 1.0
CHANGES_KEPT = 8
CHANGE_KINDS = ("scene", "labels", "cost")


class HiBayes(Policy):
    """Offloads where that is cheaper in expectation, or where the label is worth the difference."""

    name = "hi-bayes"

    def __init__(self, costs: Costs, seed: int | None = None) -> None:
        self.costs = costs
        self._unit = costs.largest_error or costs.offload or 1.0
        self._relative = Costs(
            costs.binary,
            self._in_units(costs.false_positive),
            self._in_units(costs.false_negative),
            None if costs.offload is None else self._in_units(costs.offload),
        )
        self._random = random.Random(seed)
        self._curve = CurveModel()
        self._classes = ClassOffsets()
        self._scene = Scene()
        self._bursts = Bursts()
        self._watch = LabelWatch()
        self._price = PriceTracker()
        self._skill = ServerSkill(self._relative)
        self._pacer = Pacer()
        self._changes: deque[Change] = deque(maxlen=CHANGES_KEPT)
        self._block: list[int] = []
        self._round = self._changed_round = self._planned_round = self._unanswered = 0
        self._news = 0.0
        self._urgency = 1.0
        self._replan()

    def _in_units(self, cost: float) -> float:
        # Rounded, so that the user's choice of unit cannot tip a tie.
        return round(min(cost / self._unit, MOST_COST), 12)

    def decide(self, level: int, predicted: int = 0) -> Decision:
        self._round += 1
        self._block.append(level)
        if len(self._block) >= BLOCK:
            self._end_block()
        plan = self._plan
        risk, saving, lesson, offset = plan.risk[level], plan.saving[level], plan.lesson[level], 0.0
        if not self.costs.binary:
            offset, variance, share = self._classes.see(predicted)
            risk = 1 / (1 + math.exp(plan.log_odds[level] + offset))
            saving = self._relative.false_positive * risk - plan.outlook.price
            lesson += (
                CLASS_LESSON
                * plan.outlook.horizon
                * share
                * variance**2
                * (risk * (1 - risk)) ** 2
                * 0.1
            )
        novelty = self._bursts.novelty(self._round, level) if self._bursts.correlation else 1.0
        worth = saving + lesson * novelty
        if saving > 0:
            reason, chance = "uncertain", 1.0
        elif worth > 0 and self._unanswered < PATIENCE:
            reason, chance = "exploring", 1.0
        else:
            reason, chance = "audit", plan.audit[level] * self._urgency
            if chance > 1:
                chance = 1.0
        wanted = reason != "audit"
        if wanted:
            chance = self._pacer.admit(worth)
        offload = self._random.random() < chance
        if offload:
            self._bursts.asked(self._round, level)
            self._unanswered += reason == "exploring"
        else:
            reason = "budget" if wanted else "confident" if risk < 0.2 else "unprofitable"
        ticket = (novelty, offset, saving <= 0) if offload else None
        return Decision(
            offload, plan.positive[level], reason, level, predicted, chance, risk, ticket
        )

    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        if cost is not None and self.costs.offload is None:
            if self._price.add(self._in_units(cost)):
                self._changes.append(Change(self._round, "cost"))
                self._news = REFIT_NEWS
            self._news += 0.5 / self._price.count
        if label is not None:
            self._learn_label(decision, label)
        self._urgency = max(
            self._watch.suspicion,
            DOUBT if self.costs.offload is None and self._price.in_doubt else 1,
        )
        if self._news >= REFIT_NEWS:
            self._replan()

    def _learn_label(self, decision: Decision, value: float) -> None:
        self._unanswered = 0
        level = decision.level
        weight, offset, accepted = decision.ticket or (1.0, 0.0, True)
        label = Label(level, value, weight, offset)
        log_odds = self._plan.log_odds[level]
        chance = 1 / (1 + math.exp(-log_odds - offset))
        since_change = self._watch.add(label, chance, accepted)
        if since_change is None:
            self._curve.add(label)
        else:
            self._forget("labels", KEPT_AFTER_LABELS)
            for later in since_change:
                self._curve.add(later)
        if self.costs.binary:
            self._skill.add(level, decision.positive, value, weight)
        else:
            self._classes.add(decision.predicted, log_odds, value, weight)
        information = (chance * (1 - chance) + (value - chance) ** 2) / 2
        self._news += weight * information * self._plan.variance[level]

    def _end_block(self) -> None:
        block, self._block = self._block, []
        self._bursts.add(block)
        self._pacer.advance(len(block))
        if self._scene.add(block, self._bursts.correlation_time):
            self._forget("scene", KEPT_AFTER_SCENE)
            self._watch.reset()
        age = self._round - self._changed_round
        if self._news >= REFIT_NEWS or self._round - self._planned_round > min(age / 4, 2000):
            self._replan()

    def _forget(self, kind: str, labels_kept: float) -> None:
        factor = labels_kept / max(self._curve.evidence, labels_kept)
        self._curve.shrink(factor)
        self._skill.shrink(factor)
        self._classes.shrink(factor, seen_factor=0.1 if kind == "scene" else 1)
        self._changes.append(Change(self._round, kind))
        self._changed_round = self._round
        self._news = REFIT_NEWS

    def _known_price(self) -> float | None:
        return self._price.mean if self._relative.offload is None else self._relative.offload

    def _replan(self) -> None:
        self._curve.fit()
        self._classes.fit()
        age = self._round - self._changed_round
        outlook = Outlook(
            self._scene.traffic(),
            self._skill.removable(),
            self._known_price() or 0.0,
            min(LEAST_HORIZON + HORIZON_PER_ROUND * age, MOST_HORIZON),
            1.0,
        )
        self._plan = Plan(self._curve.posterior, outlook, self._relative)
        self._planned_round, self._news = self._round, 0.0

    def pace(self, share: float | None) -> None:
        self._pacer.limit(None if share is None or share >= 1 else max(share, 0.0))

    def report(self) -> Report:
        plan, price = self._plan, self._known_price()
        actions = [
            Action.OFFLOAD if saving > 0 and self._pacer.chance(saving) >= 0.5 else Action(positive)
            for saving, positive in zip(plan.saving, plan.positive, strict=True)
        ]
        curve = Curve(*self._curve.posterior.quantiles(np.array([0, -1.645, 1.645])).tolist())
        cost = None if price is None else price * self._unit
        return Report(actions, cost, curve, tuple(self._changes))

    def _parts(self) -> dict[str, Any]:
        return {
            "curve": self._curve,
            "classes": self._classes,
            "scene": self._scene,
            "watch": self._watch,
            "price": self._price,
            "skill": self._skill,
            "pacer": self._pacer,
        }

    def state(self) -> dict[str, Any]:
        return {
            **{name: part.state() for name, part in self._parts().items()},
            "costs": list(astuple(self.costs)),
            "bursts": self._bursts.state(),
            "outlook": self._plan.outlook.state(),
            "random": list(self._random.getstate()[1]),
            "changes": [[change.round, change.kind] for change in self._changes],
            "block": list(self._block),
            "rounds": [self._round, self._changed_round, self._planned_round, self._unanswered],
            "news": self._news,
            "urgency": self._urgency,
        }

    def restore(self, state: dict[str, Any]) -> None:
        same_prices = Costs(*state["costs"]) == self.costs
        for name, part in self._parts().items():
            if same_prices or name not in ("price", "skill", "pacer"):
                part.restore(state[name])
        self._round, self._changed_round, self._planned_round, self._unanswered = map(
            saved.whole, state["rounds"]
        )
        self._bursts.restore(state["bursts"], self._round)
        self._random.setstate(
            (3, tuple(saved.whole(w, 0, 2**32 - 1) for w in state["random"]), None)
        )
        self._changes.clear()
        self._changes.extend(Change(saved.whole(at), kind) for at, kind in state["changes"])
        self._block = [saved.whole(x, 0, LEVELS - 1) for x in saved.items(state["block"], BLOCK)]
        self._news, self._urgency = saved.number(state["news"]), saved.number(state["urgency"])
        self._plan = Plan(self._curve.posterior, Outlook.restored(state["outlook"]), self._relative)
        if not same_prices:
            self._replan()
