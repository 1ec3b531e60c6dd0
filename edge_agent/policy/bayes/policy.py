"""`hi-bayes`: joins the curve, the exploration rule and the change detectors."""

import math
import random
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from edge_agent.policy import saved
from edge_agent.policy.base import (
    LEVELS,
    Action,
    Advice,
    Certainty,
    Change,
    Costs,
    Curve,
    Decision,
    Policy,
    Report,
)
from edge_agent.policy.bayes.change import LabelWatch
from edge_agent.policy.bayes.classes import ClassOffsets
from edge_agent.policy.bayes.curve import PRIOR, Label, Posterior
from edge_agent.policy.bayes.explore import coin_toss_cost
from edge_agent.policy.bayes.pacing import Pacer
from edge_agent.policy.bayes.plan import Outlook, Plan
from edge_agent.policy.bayes.price import PriceTracker, ServerSkill
from edge_agent.policy.bayes.recall import PAST_SCENES, RETURN_LEAD, Scene
from edge_agent.policy.bayes.scale import BAND_OF, shifted

BLOCK = 64
"""Rounds between looks at the scene."""
REFIT_NEWS = 0.6
"""Replan once feedback has removed this share of variance, summed over the curve's unknowns."""
MAX_ROUNDS_A_PLAN = 2000
MIN_HORIZON = 500
MAX_HORIZON = 200_000
"""Within these limits, a scene that has lasted n rounds is expected to last as many more."""
LABELS_KEPT = 10
"""How many labels the old evidence is still worth after a change."""
PATIENCE = 16
"""After this many offloads without a label, exploration waits for one."""
DOUBT_WATCHFULNESS = 30
SETTLED_ROUNDS = 5000
"""A price that has held for less than this is checked more often."""
LARGE_OFFSET = 2.0
MIN_SURPRISE = 0.002
"""However sure a learner is, a label has at least this chance of contradicting it."""
MAX_COST = 1e9
CHANGES_KEPT = 8
CHANGE_KINDS = ("scene", "labels", "cost")
_PARTS = ("classes", "watch", "price", "skill", "pacer")
_BOUNDS = np.array([0, -1.645, 1.645])
_decision = partial(tuple.__new__, Decision)
"""This skips the constructor's handling of keywords, which shows in the time of a decision."""


class HiBayes(Policy):
    """Offloads where that is cheaper in expectation, or where the label is worth the difference.

    >>> policy = HiBayes(Costs.for_binary(), seed=1)
    >>> for level in [40, 230] * 1000:
    ...     if (decision := policy.decide(level)).offload:
    ...         policy.learn(decision, label=level > 200, cost=0.3)
    >>> policy.report().actions[40].name
    'NEGATIVE'
    """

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
        self._scene, self._posterior = Scene(), PRIOR
        self._past_scenes: list[Scene] = []
        self._classes = ClassOffsets()
        self._watch = LabelWatch()
        self._price = PriceTracker()
        self._skill = ServerSkill(self._relative)
        self._pacer = Pacer()
        self._changes: deque[Change] = deque(maxlen=CHANGES_KEPT)
        self._block: list[int] = []
        self._round = self._repriced_round = self._planned_round = self._unanswered = 0
        self._entered_round = 0
        self._news = 0.0
        """How much has been learned since the last plan."""
        self._replan()

    def _in_units(self, cost: float) -> float:
        # Rounded, so that the user's choice of unit cannot tip a tie.
        share = cost / self._unit
        return round(share * 1e12) / 1e12 if share < MAX_COST else MAX_COST

    def decide(self, level: int, predicted: int = 0) -> Decision:
        plan, novelty = self._begin_round(level)
        # With many classes, a sample takes the row of the level that its class makes it worth.
        if self.costs.binary:
            row, offset, lesson = level, 0.0, plan.lesson[level]
        else:
            offset, variance, share = self._classes.see(predicted)
            row = shifted(level, offset)
            spread = plan.chance[row] * (1 - plan.chance[row]) * variance
            lesson = plan.lesson[row] + plan.class_lesson * share * spread**2
        self._scene.traffic.counts[row] += 1
        saving, positive, risk = plan.saving[row], plan.positive[row], plan.risk[row]
        asks, reason, chance = self._choose(
            saving, lesson, plan.audit[row], plan.unsure[row], novelty
        )
        ticket = (self._round, row, novelty, offset, saving <= 0, None) if asks else None
        return _decision((asks, positive, reason, level, predicted, chance, risk, ticket))

    def decide_on_advice(self, level: int, predicted: int, advice: Advice) -> Decision:
        """A learner's levels move as it learns, so its own calibration stands in for the curve."""
        plan, novelty = self._begin_round(advice.model_level)
        self._scene.traffic.counts[level] += 1
        positive, risk, unsure, saving, lesson, audit = plan.advice_scale.weigh(
            advice, plan.removable[level]
        )
        asks, reason, chance = self._choose(
            saving, lesson, audit + plan.audit[level], unsure, novelty
        )
        ticket = (self._round, level, novelty, 0.0, saving <= 0, advice) if asks else None
        return _decision((asks, positive, reason, level, predicted, chance, risk, ticket))

    def _begin_round(self, model_level: int) -> tuple[Plan, float]:
        """Return the plan, and the chance that this sample's subject was never offloaded."""
        self._round += 1
        for past in self._past_scenes:
            lead = past.lead + past.evidence[BAND_OF[model_level]]
            past.lead = lead if lead > 0 else 0.0
            if lead > RETURN_LEAD:
                self._enter(past)
                self._replan()
                break
        self._block.append(model_level)
        if len(self._block) >= BLOCK:
            self._end_block()
        return self._plan, self._scene.bursts.novelty(model_level)

    def _choose(
        self, saving: float, lesson: float, audit: float, unsure: bool, novelty: float
    ) -> tuple[bool, str, float]:
        """Whether to offload, the reason, and the chance that it had."""
        worth = saving + lesson * novelty
        if saving > 0:
            chance, if_sent, if_kept = self._pacer.admit(worth), "uncertain", "budget"
        elif worth > 0 and self._unanswered < PATIENCE:
            chance, if_sent, if_kept = self._pacer.admit(worth), "exploring", "budget"
        else:
            chance = audit * self._watch.suspicion * novelty * self._pacer.audit_factor
            chance, if_sent = chance if chance < 1 else 1.0, "audit"
            if_kept = "unprofitable" if unsure else "confident"
        if self._random.random() >= chance:
            return False, if_kept, chance
        self._scene.bursts.mark_asked()
        self._unanswered += 1
        return True, if_sent, chance

    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        if cost is not None and cost >= 0 and self.costs.offload is None:
            self._learn_cost(cost, decision.reason == "audit")
        if label is not None and 0 <= label <= 1:
            self._learn_label(decision, label)
        if self._news >= REFIT_NEWS:
            self._replan()

    def weigh_server(self, decision: Decision, label: float, certainty: Certainty) -> None:
        _, row, weight, _, _, advice = self._ticket(decision)
        if not label:
            self._skill.add_costs(row, 1, 1 - certainty.lead, weight)
        elif advice:
            # A learner takes on the doubt of a server that agrees with it. No offload removes that.
            doubt = min(1 - certainty.confidence, 1 - advice.chance)
            self._skill.add_costs(row, doubt, doubt, weight)

    def _ticket(self, decision: Decision) -> tuple[int, int, float, float, bool, Advice | None]:
        """Its round, row, novelty and class offset; whether accepting was cheaper; its advice."""
        return decision.ticket or (self._round, decision.level, 1, 0, True, None)

    def _learn_cost(self, cost: float, audited: bool) -> None:
        if self._price.add(self._in_units(cost)):
            self._changes.append(Change(self._round, "cost"))
            self._repriced_round, self._news = self._round, REFIT_NEWS
        elif audited and self._price.in_doubt != (
            self._plan.outlook.watchfulness == DOUBT_WATCHFULNESS
        ):
            self._news = REFIT_NEWS
        self._news += 0.5 / self._price.count

    def _learn_label(self, decision: Decision, value: float) -> None:
        self._unanswered = 0
        asked_round, row, weight, offset, accepted, advice = self._ticket(decision)
        if asked_round < self._entered_round:
            return  # It describes a scene that has ended.
        scene, label = self._scene, Label(row, value, weight)
        foreseen = chance = self._plan.chance[row]
        if advice:
            slip = max(advice.server_error, MIN_SURPRISE)
            foreseen = advice.chance + slip * (1 - 2 * advice.chance)
        since_change = self._watch.add(label, foreseen, accepted)
        if since_change is None:
            scene.counts.add(label)
        else:
            self._changes.append(Change(self._round, "labels"))
            self._forget()
            for later in since_change:
                scene.counts.add(later)
        if self.costs.binary:
            self._skill.add(row, decision.positive, value, weight)
        elif not advice:
            self._classes.add(decision.predicted, offset, chance, value, weight)
        information = (chance * (1 - chance) + (value - chance) ** 2) / 2
        self._news += weight * information * self._plan.variance[row]

    def _end_block(self) -> None:
        scene, block, self._block = self._scene, np.array(self._block), []
        self._pacer.advance(len(block))
        # The step from one scene to the next would pass for a long burst, so scenes come first.
        if scene.watch.add(block, scene.bursts.correlation_time):
            self._enter(scene.successor())
            self._forget(seen_factor=0.1)
            self._watch.reset()
        else:
            scene.bursts.add(block)
        if self._round == BLOCK and scene.bursts.correlation:
            # These first labels were counted before the stream was known to repeat itself.
            scene.counts.shrink(1 - scene.bursts.correlation)
            self._watch.reset()
        # Histograms move no faster than plans. Waiting for a block also keeps a mixture of two
        # scenes from flipping between them before it is seen to be a third.
        if self._round - self._planned_round <= BLOCK:
            for past in self._past_scenes:
                past.compare_with(self._scene)
        stale = False
        # If an outage lengthened the horizon, a flood of exploration would follow it.
        if self._unanswered < PATIENCE:
            self._scene.age += len(block)
            settled = min(self._scene.age, self._round - self._repriced_round)
            stale = self._round - self._planned_round > min(settled / 4, MAX_ROUNDS_A_PLAN)
        if stale or self._news >= REFIT_NEWS:
            self._replan()

    def _enter(self, scene: Scene) -> None:
        """Put the present scene aside. If there is no room, the briefest of the others goes."""
        others = sorted((s for s in self._past_scenes if s is not scene), key=lambda s: -s.age)
        self._scene.counts.shrink(1, decimals=2)
        self._scene, self._past_scenes = scene, [self._scene, *others][:PAST_SCENES]
        for past in self._past_scenes:
            past.stop_test()
        self._pacer.advance(len(self._block))
        self._block, self._entered_round = [], self._round
        self._changes.append(Change(self._round, "scene"))

    def _forget(self, seen_factor: float = 1) -> None:
        factor = LABELS_KEPT / max(self._scene.counts.evidence, LABELS_KEPT)
        self._scene.counts.shrink(factor)
        self._skill.shrink(factor)
        self._classes.shrink(factor, seen_factor)
        self._scene.age, self._news = 0, REFIT_NEWS

    def _known_price(self) -> float | None:
        return self._price.mean if self._relative.offload is None else self._relative.offload

    def _watchfulness(self) -> float:
        if self._price.in_doubt:
            return DOUBT_WATCHFULNESS
        if not self._repriced_round:
            return 1.0
        return max(math.sqrt(SETTLED_ROUNDS / (self._round - self._repriced_round + BLOCK)), 1.0)

    def _replan(self) -> None:
        # Early labels were filed under rougher class offsets. Where those are large, let them fade.
        if misfiled := min(self._classes.fit() / LARGE_OFFSET**2, 1) ** 2:
            growth = (self._round - self._planned_round) / (self._scene.age + MIN_HORIZON)
            self._scene.counts.shrink(math.exp(-misfiled * min(growth, 0.5)))
        self._posterior = self._scene.counts.fit(self._posterior)
        price = self._known_price()
        outlook = Outlook(
            self._scene.traffic.shares(),
            self._skill.removable(),
            coin_toss_cost(self._relative) / 2 if price is None else price,
            min(MIN_HORIZON + self._scene.age, MAX_HORIZON),
            self._watchfulness(),
        )
        self._plan = Plan(self._posterior, outlook, self._relative)
        self._planned_round, self._news = self._round, 0.0

    def pace(self, share: float | None) -> None:
        self._pacer.limit(None if share is None or share >= 1 else max(share, 0.0))

    def report(self) -> Report:
        plan, price = self._plan, self._known_price()
        actions = [
            Action.OFFLOAD if saving > 0 and self._pacer.grants(saving) else Action(positive)
            for saving, positive in zip(plan.saving, plan.positive, strict=True)
        ]
        curve = Curve(*self._posterior.quantiles(_BOUNDS).tolist())
        cost = None if price is None else price * self._unit
        return Report(actions, cost, curve, tuple(self._changes))

    def _prices(self) -> list[float | None]:
        return [self.costs.false_positive, self.costs.false_negative, self.costs.offload]

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in _PARTS}

    def state(self) -> dict[str, Any]:
        scene, past = self._scene.state(), [each.past_state() for each in self._past_scenes]
        scene["curve"] |= self._posterior.state()
        return {
            **scene,
            **({"past_scenes": past} if past else {}),
            **{name: part.state() for name, part in self._parts().items()},
            **saved.header(self),
            "prices": self._prices(),
            "outlook": self._plan.outlook.state(),
            "random": list(self._random.getstate()[1]),
            "changes": [[change.round, change.kind] for change in self._changes],
            "block": list(self._block),
            "round": self._round,
            "marks": [self._scene.age, self._repriced_round, self._planned_round],
            "unanswered": self._unanswered,
            "news": self._news,
        }

    def restore(self, state: dict[str, Any]) -> None:
        # Load into a spare, so that a refused state leaves this policy as it was.
        spare = HiBayes(self.costs)
        spare._load(state)
        vars(self).update(vars(spare))

    def _load(self, state: dict[str, Any]) -> None:
        saved.check_header(self, state)
        prices = [None if x is None else saved.number(x, 0, math.inf) for x in state["prices"]]
        same_prices = prices == self._prices()
        for name, part in self._parts().items():
            if same_prices or name not in ("price", "skill", "pacer"):
                part.restore(state[name])
        self._scene.restore(state)
        self._posterior = Posterior.restored(state["curve"])
        past = saved.items(state.get("past_scenes", []), PAST_SCENES)
        self._past_scenes = [Scene.restored_past(each) for each in past]
        self._round = saved.whole(state["round"])
        self._scene.age, self._repriced_round, self._planned_round = (
            saved.whole(mark, 0, self._round) for mark in state["marks"]
        )
        self._random = saved.generator(state["random"])
        for at, kind in saved.items(state["changes"], CHANGES_KEPT):
            if kind not in CHANGE_KINDS:
                raise ValueError("unknown kind of change")
            self._changes.append(Change(saved.whole(at, 0, self._round), kind))
        self._block = [saved.whole(x, 0, LEVELS - 1) for x in saved.items(state["block"], BLOCK)]
        self._unanswered = saved.whole(state["unanswered"])
        self._news = saved.number(state["news"])
        self._plan = Plan(self._posterior, Outlook.restored(state["outlook"]), self._relative)
        if not same_prices:
            self._replan()
