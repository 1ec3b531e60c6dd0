"""The status document for Prometheus. No label takes a class name or a sample's id."""

from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any, cast

from msgspec.structs import asdict
from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from edge_agent.status.document import HistoryStatus, Status
from edge_agent.status.ledger import Estimate

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_DECIDED_BY = {"local": "local", "server": "offloads", "fallback": "fallbacks", "repeat": "repeats"}
_LINK_STATES = ("untried", "up", "failing", "down")


def render_metrics(status: Status) -> bytes:
    metrics = [*_counters(status), *_gauges(status), *ProcessCollector(registry=None).collect()]
    return generate_latest(cast(Collector, SimpleNamespace(collect=lambda: metrics)))


def _gauges(status: Status) -> Iterator[Metric]:
    yield _gauge("info", "The policy in use", {status.policy: 1}, "policy")
    yield _gauge("problems", "How many things are wrong now", len(status.problems))
    ages = {each.problem: each.age_s for each in status.problems}
    yield _gauge("problem_age_seconds", "How long each has lasted", ages, "problem")
    if source := status.source:
        yield _gauge("source_up", "0 while no samples come that should", source.state == "up")
        yield _gauge("last_sample_age_seconds", "Since the last sample", source.last_sample_s)
    yield _gauge("waiting_samples", "Samples that wait for a late answer", status.waiting)
    costs = _nested({"agent": status.cost.so_far, "always-local": status.cost.always_local})
    costs["always-offload", "estimate"] = status.cost.always_offload
    meaning = "Channel cost plus estimated disagreement, beside the two simple policies"
    yield _gauge("cost", meaning, costs, "policy", "bound")
    meaning = "Local answers that the server would have changed"
    yield _gauge("disagreements", meaning, _nested(status.disagreement.kinds), "kind", "bound")
    for figure, meaning in {
        "cap": "The most that a period may use",
        "left": "What may still be used",
        "projected": "A period's use at the present rate",
    }.items():
        caps = {(cap.unit, cap.period): getattr(cap, figure) for cap in status.budget}
        yield _gauge(f"budget_{figure}", meaning, caps, "unit", "period")
    waits = {(cap.unit, cap.period): cap.resumes_in_s for cap in status.budget}
    yield _gauge("budget_wait_seconds", "Until the cap allows an offload", waits, "unit", "period")
    if learning := status.learning:
        yield _gauge("learned_answers", "Answers that the device has learned", learning.answers)
    if link := status.link:
        states = {state: state == link.state for state in _LINK_STATES}
        yield _gauge("link_state", "1 for the link's present state", states, "state")
        yield _gauge("link_state_age_seconds", "Since an exchange last showed it", link.age_s)
        yield _gauge("offloads_in_flight", "Offloads under way", link.in_flight)
        yield _gauge("round_trip_seconds", "Of recent offloads", link.round_trip_s)


def _counters(status: Status) -> Iterator[Metric]:
    answers = {who: getattr(status, key) for who, key in _DECIDED_BY.items()}
    unmatched = sum(status.unmatched_labels.values())
    history = status.history or HistoryStatus()
    for name, meaning, values, *labels in (
        ("late_answers", "Samples answered after a wait", history.answered_late),
        ("dropped_waiting", "Waiting samples that will get no answer", history.dropped),
        ("samples", "Samples taken", status.samples),
        ("offloads", "Samples that the server answered", status.offloads),
        ("unreadable", "Samples that could not be read", status.errors),
        ("answers", "Answers, by who gave them", answers, "decided_by"),
        ("fallbacks", "Offloads that gave no answer", status.fallback_reasons, "reason"),
        ("kept_local", "Samples that the budget kept local", status.kept_local_by_budget),
        ("channel_cost", "Paid for offloads", status.channel_cost),
        ("unmatched_labels", "Answers in this run with a class that the model lacks", unmatched),
        ("dropped_frames", "Frames missed in this run", status.dropped_frames),
        ("dropped_results", "Results lost in this run", status.dropped_results, "output"),
    ):
        yield _filled(CounterMetricFamily(f"edge_agent_{name}", meaning, labels=labels), values)


def _gauge(name: str, meaning: str, values: Any, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"edge_agent_{name}", meaning, labels=labels), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Any) -> Metric:
    """`values` is one number, or numbers by their label values. None leaves a series out."""
    for key, value in (values if isinstance(values, dict) else {(): values}).items():
        if value is not None:
            family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family


def _nested(figures: Mapping[str, Estimate]) -> dict[tuple[str, str], float | None]:
    return {(name, bound): n for name, each in figures.items() for bound, n in asdict(each).items()}
