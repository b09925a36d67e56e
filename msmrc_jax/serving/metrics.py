"""What `/metrics` counts, in Prometheus's terms."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """One server's figures. No label holds anything that a client chose."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.requests = Counter(
            "msmrc_requests", "Requests to /answer", ["status"], registry=self.registry
        )
        self.seconds = Histogram(
            "msmrc_request_seconds", "The time to respond to /answer", registry=self.registry
        )
        self.questions = Counter(
            "msmrc_questions", "Questions, by outcome", ["outcome"], registry=self.registry
        )
        self.batch_questions = Histogram(
            "msmrc_batch_questions",
            "The questions that shared a batch",
            buckets=[2**power for power in range(11)],
            registry=self.registry,
        )
        self.waiting = Gauge(
            "msmrc_waiting_questions", "Questions in the queue", registry=self.registry
        )
