"""What `/metrics` counts, in Prometheus's terms."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """One server's figures. No label holds anything that a client chose."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        shared: dict[str, Any] = {"namespace": "msmrc", "registry": self.registry}
        self.requests = Counter("requests", "Requests to /answer", ["status"], **shared)
        self.seconds = Histogram("request_seconds", "The time to respond to /answer", **shared)
        self.questions = Counter("questions", "Questions, by outcome", ["outcome"], **shared)
        self.waiting = Gauge("waiting_questions", "Questions in the queue", **shared)
        sizes = [2**power for power in range(11)]
        self.batch_questions = Histogram("batch_questions", "Batch sizes", buckets=sizes, **shared)
