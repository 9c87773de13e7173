"""What /metrics reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_REQUESTS = (1, 2, 4, 8, 16, 32, 64, 128)


class Metrics:
    """A label is never a client's text: a request for an unknown model counts under ""."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, label: str) -> Counter:
            return Counter(name, about, ["model", label], "ferrule", registry=registry)

        def histogram(name: str, about: str, buckets: tuple[float, ...] = _SECONDS) -> Histogram:
            return Histogram(name, about, ["model"], "ferrule", registry=registry, buckets=buckets)

        self.requests = counter("requests", "Inference requests that have ended", "status")
        self.loads = counter("loads", "Loads of a model's files", "result")
        self.in_flight = Gauge(
            "requests_in_flight", "Requests under way", ["model"], "ferrule", registry=registry
        )
        self.request_seconds = histogram("request_seconds", "From admission to the answer's end")
        self.queue_seconds = histogram("queue_seconds", "A request's wait for its run")
        self.run_seconds = histogram("run_seconds", "The time of a run")
        self.batch_requests = histogram("batch_requests", "The requests in a run", _REQUESTS)


class ModelMetrics:
    """Those that one model's threads write."""

    def __init__(self, metrics: Metrics, model: str) -> None:
        self.queue_seconds = metrics.queue_seconds.labels(model)
        self.run_seconds = metrics.run_seconds.labels(model)
        self.batch_requests = metrics.batch_requests.labels(model)
