"""What Prometheus is told."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from stepwell.server.tables import Run

_SECONDS = (0.01, 0.05, 0.25, 1, 5, 15, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.running = Gauge("stepwell_runs_running", "Executing here.", registry=registry)
        self.unfinished = Gauge("stepwell_runs_unfinished", "In the database.", registry=registry)
        self._runs = Counter("stepwell_runs", "Ended here.", ["graph", "status"], registry=registry)
        self._seconds = Histogram(
            "stepwell_run_seconds",
            "Of a last attempt.",
            ["graph"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.requests = Counter(
            "stepwell_requests", "Answered.", ["method", "route", "status"], registry=registry
        )

    def ended(self, run: Run, seconds: float) -> None:
        self._runs.labels(run.graph_id, run.status).inc()
        self._seconds.labels(run.graph_id).observe(seconds)
