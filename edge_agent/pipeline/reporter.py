"""Gathers the status document from the parts of a running agent."""

import time
from pathlib import Path

import numpy as np

from edge_agent.learning.student import Student
from edge_agent.link.budget import Budget
from edge_agent.outputs.chronicle import Chronicle
from edge_agent.pipeline.lookout import Lookout
from edge_agent.pipeline.router import Router
from edge_agent.policy.base import LEVELS, Curve, Report
from edge_agent.status.document import CostStatus, Disagreement, Learning, Levels, Status, Stretch
from edge_agent.status.estimate import CONFIDENCE, describe_saving, total
from edge_agent.status.ledger import COUNTS, LEVELS_PER_RISK, Ledger, Snapshot, Totals


class Reporter:
    """Builds the status from a snapshot, on any thread, so that no decision waits for it."""

    def __init__(
        self, model_name: str, router: Router, budget: Budget, recent: Chronicle, lookout: Lookout
    ) -> None:
        self._model_name = Path(model_name).name
        self._lookout = lookout
        self._router, self._budget, self._recent = router, budget, recent
        self._estimated: tuple[int, Totals] = (-1, Totals())

    def progress(self) -> tuple[int, int]:
        """It changes whenever a saved status would be out of date."""
        return self._router.decider.samples, self._recent.history.status()[0]

    def status(self, snapshot: Snapshot | None = None, *, thumbnails: bool = False) -> Status:
        link, delivery = self._router.link, self._router.delivery
        ledger, report, _ = snapshot or self._router.decider.snapshot()
        estimated_at, totals = self._estimated
        if ledger.samples != estimated_at:
            totals = ledger.settled + total(ledger.period)
            self._estimated = ledger.samples, totals
        costs = ledger.period.costs
        prices = {"error": costs.false_positive}
        errors = {"errors": totals.false_alarms}
        if costs.binary:
            prices = {"miss": costs.false_negative, "false_alarm": costs.false_positive}
            errors = {"misses": totals.misses, "false_alarms": totals.false_alarms}
        offload_price = report.offload_cost if costs.offload is None else costs.offload
        always_offload, student = _always_offload(ledger, totals), self._router.local_model.student
        saving = describe_saving(totals, always_offload)
        outputs = [output for output in delivery.outputs if output is not self._recent]
        source, problems = self._lookout.look()
        waiting, history = self._recent.history.status()
        return Status(
            as_of=round(time.time(), 3),
            problems=problems,
            source=source,
            policy=ledger.period.policy,
            **{name: getattr(ledger, name) for name in ("samples", *COUNTS, "channel_cost")},
            offload_share=ledger.offloads / max(ledger.samples, 1),
            fallback_reasons=ledger.fallback_reasons,
            binary=costs.binary,
            prices={**prices, "offload": offload_price},
            cost=CostStatus(totals.cost, totals.always_local, always_offload, saving),
            disagreement=Disagreement(totals.answers, totals.unchecked, CONFIDENCE, errors),
            model=self._model_name,
            cost_source=self._router.local_model.pricing.source,
            link=link.status() if link else None,
            link_bytes=self._budget.bytes_sent,
            budget=self._budget.status(),
            kept_local_by_budget=ledger.paced + ledger.fallback_reasons.get("budget", 0),
            dropped_frames=delivery.source.dropped if delivery.source else 0,
            dropped_results={output.name: output.dropped for output in outputs},
            unmatched_labels=self._router.local_model.task.unmatched_labels(),
            learning=_learning(student),
            offloads_over_time=[
                Stretch(span.samples, round(span.offloads / span.samples, 4))
                for span in ledger.period.spans
                if span.samples
            ],
            waiting=waiting,
            history=history if self._recent.stores else None,
            changes=list(report.changes),
            recent=self._recent.results(thumbnails),
            levels=_levels(ledger, report, has_learner=student is not None),
        )


def _levels(ledger: Ledger, report: Report, *, has_learner: bool) -> Levels:
    rows, period, groups = np.arange(LEVELS), ledger.period, np.flatnonzero(ledger.risks)
    is_shifted = period.policy == "hi-bayes" and not (period.costs.binary or has_learner)
    if is_shifted and report.curve and len(groups):
        # It shifts each sample's level by its class. The risks that it gave show where to.
        risks = np.interp(rows, (groups + 0.5) * LEVELS_PER_RISK, np.take(ledger.risks, groups))
        rows = np.abs(np.subtract.outer(1 - risks, report.curve.mean)).argmin(axis=1)
    lines = report.curve and np.round([*vars(report.curve).values()], 4)[:, rows].tolist()
    actions = [report.actions[row].name.lower() for row in rows]
    return Levels(ledger.traffic, ledger.offloaded, actions, Curve(*lines) if lines else None)


def _learning(student: Student | None) -> Learning | None:
    if student is None:
        return None
    known = student.learner.knowledge
    return Learning(known.answers, len(known.head.answers), student.answers_by_class())


def _always_offload(ledger: Ledger, totals: Totals) -> float | None:
    """Samples from before any price was known count at the mean price paid since."""
    if not totals.unpriced:
        return totals.always_offload
    if not ledger.offloads:
        return None
    return totals.always_offload + totals.unpriced * ledger.channel_cost / ledger.offloads
