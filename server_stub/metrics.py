from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    """What /metrics shows. The only label is a status code, so no client can add a series."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._refusals = self._counter("refusals", "Error replies", "status")
        self._answers = self._counter("answers", "Samples classified")
        self._bytes = self._counter("uploaded_bytes", "Bodies of the samples classified")
        self._cost = self._counter("channel_cost", "Channel cost reported")
        self._seconds = Histogram(
            "edge_server_answer_seconds",
            "From a request's headers to its answer",
            buckets=_SECONDS_BUCKETS,
            registry=self.registry,
        )

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"edge_server_{name}", meaning, labels, registry=self.registry)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"edge_server_{name}", meaning, registry=self.registry).set_function(read)

    def count_answer(self, uploaded_bytes: int, elapsed_s: float, cost: float) -> None:
        self._answers.inc()
        self._bytes.inc(uploaded_bytes)
        self._cost.inc(cost)
        self._seconds.observe(elapsed_s)

    def count_refusal(self, status: int) -> None:
        self._refusals.labels(status).inc()
