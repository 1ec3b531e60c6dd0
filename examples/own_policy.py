"""Try it: edge-agent replay day.csv --policy examples/own_policy.py:Greedy,hi-bayes"""

from edge_agent import LEVELS, Action, Costs, Decision, SimplePolicy


class Greedy(SimplePolicy):
    """Takes the cheapest action by the labels seen at nearby levels, and never explores."""

    def __init__(self, costs: Costs) -> None:
        super().__init__(costs)
        self.labels = [[(n + 0.5) / 16, 1.0] for n in range(16)]  # A sum and a count for each bin.
        self.price = costs.offload or 0.0

    def action(self, level: int) -> Action:
        positives, count = self.labels[level * 16 // LEVELS]
        miss = self.costs.false_negative * positives / count if self.costs.binary else float("inf")
        false_alarm = self.costs.false_positive * (1 - positives / count)
        cost = {Action.NEGATIVE: miss, Action.POSITIVE: false_alarm, Action.OFFLOAD: self.price}
        return min(cost, key=cost.__getitem__)

    def learn(self, decision: Decision, label: float | None, cost: float | None) -> None:
        if label is not None:
            self.labels[decision.level * 16 // LEVELS][0] += label
            self.labels[decision.level * 16 // LEVELS][1] += 1
        if cost is not None:
            self.price = cost
