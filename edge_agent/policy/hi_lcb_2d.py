"""HI-LCB-2D: answer locally only where confidence bounds prove that to be cheapest.

From "Learning to Offload with Low Regret under Asymmetric Misclassification Costs", section 4.
Line 8 of its listing averages "the local answer was right"; its equations need the mean label.
"""

from math import log, sqrt
from typing import Any

from edge_agent.policy import saved
from edge_agent.policy.base import LEVELS, Action, Costs, Decision, Policy, Report
from edge_agent.policy.evidence import Evidence


class HiLcb2d(Policy):
    """Each level learns alone, and is offloaded until equation 11 or 12 holds for it.

    >>> policy = HiLcb2d(Costs.for_binary(0.7, 1, offload=0.3), alpha=0.52)
    >>> while (decision := policy.decide(level=3)).offload:
    ...     policy.learn(decision, label=0, cost=0.3)
    >>> decision.positive, decision.reason
    (False, 'confident')
    """

    name = "hi-lcb-2d"

    def __init__(self, costs: Costs, alpha: float) -> None:
        if not alpha > 0:
            raise ValueError("hi-lcb-2d needs --alpha above 0; its proof holds above 0.5")
        self.costs = costs
        self._alpha = alpha
        self._round = 0
        self._evidence = Evidence(costs)

    def decide(self, level: int, predicted: int = 0) -> Decision:
        self._round += 1
        chance = self._evidence.chance(level)
        positive = self._proven_answer(level)
        offload, reason = False, "confident"
        if positive is None:
            offload, positive = True, chance >= self.costs.break_even
            reason = "uncertain" if self._offload_pays(chance) else "exploring"
        risk = 1 - chance if positive else chance
        return Decision(offload, positive, reason, level, predicted, float(offload), risk)

    def _proven_answer(self, level: int) -> bool | None:
        evidence = self._evidence
        labels, offloads = evidence.labels[level], evidence.priced_offloads
        if not labels or not offloads:
            return None
        width = self._alpha * log(self._round or 1)
        mean, radius = evidence.positives[level] / labels, sqrt(width / labels)
        low, high = max(0.0, mean - radius), min(1.0, mean + radius)
        cheapest_offload = evidence.offload_loss - sqrt(width / offloads)
        fp, fn = evidence.false_positive, evidence.false_negative
        if not self.costs.binary:
            return True if fp * (1 - low) < cheapest_offload else None
        # The second halves are multiplied out, so that they also hold for a price of 0.
        negative = fn * high < cheapest_offload and fn * high <= fp * (1 - high)
        positive = fp * (1 - low) < cheapest_offload and fp * (1 - low) <= fn * low
        if negative and positive:
            return evidence.leans_positive(level)
        return positive if negative or positive else None

    def _offload_pays(self, chance: float) -> bool:
        evidence = self._evidence
        local_loss = evidence.false_positive * (1 - chance)
        if self.costs.binary:
            local_loss = min(local_loss, evidence.false_negative * chance)
        return local_loss > evidence.offload_loss

    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        self._evidence.add(decision.level, label, cost)

    def report(self) -> Report:
        answers = (self._proven_answer(level) for level in range(LEVELS))
        actions = [Action.OFFLOAD if answer is None else Action(answer) for answer in answers]
        return Report(actions, self._evidence.offload_cost, self._evidence.curve())

    def state(self) -> dict[str, Any]:
        return saved.header(self) | {"round": self._round, "evidence": self._evidence.state()}

    def restore(self, state: dict[str, Any]) -> None:
        saved.check_header(self, state)
        evidence = Evidence.restored(self.costs, state["evidence"])
        self._round, self._evidence = saved.whole(state["round"]), evidence
