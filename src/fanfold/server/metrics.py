"""What a server tells Prometheus."""

from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import choose_encoder
from starlette.requests import Request
from starlette.responses import Response

from fanfold.errors import FanfoldError
from fanfold.server.service import Service

ITEM_STATES = ("success", "failed", "skipped", "cancelled", "pending")
BUCKET_SECONDS = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 24 * 3600)


class Metrics:
    """Counters cover this process's life. Gauges are read at each scrape."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._registry = CollectorRegistry()
        own: dict[str, Any] = {"namespace": "fanfold", "registry": self._registry}
        self._runs = Counter("runs", "Runs that ended or were interrupted.", ["workflow", "state"], **own)
        self._items = Counter("items", "Items of those runs.", ["workflow", "state"], **own)
        self._seconds = Histogram(
            "run_duration_seconds", "From a run's start to its end.", ["workflow"], buckets=BUCKET_SECONDS, **own
        )
        self._success = Gauge("last_success_timestamp_seconds", "When a run last succeeded.", ["workflow"], **own)
        self.responses = Counter("http_responses", "Replies of this server.", ["status"], **own)
        ProcessCollector(registry=self._registry)
        self._registry.register(self)
        service.active_runs.on_end.append(self._count)

    def scrape(self, request: Request) -> Response:
        """In Prometheus' text format, or OpenMetrics if that is asked for."""
        encode, media_type = choose_encoder(request.headers.get("accept", ""))
        return Response(encode(self._registry), media_type=media_type)

    def collect(self) -> Iterator[Metric]:
        service = self._service
        workflows = [served.describe() for served in service.registry.workflows.values()]
        runs = Tally({(each["workflow"],): 0 for each in workflows})
        items: Tally[tuple[str, str]] = Tally()
        for run in service.active_runs.runs():
            with suppress(FanfoldError):  # it may have been pruned just now
                status = run.status(live=True)
                runs[status["workflow"],] += 1
                items.update(_item_counts(status))
        firings = {
            (each["workflow"], trigger["id"]): trigger["next"]
            for each in workflows
            for trigger in each["triggers"]
            if trigger["next"]
        }
        yield _gauge("active_runs", "Runs that are going.", ["workflow"], runs)
        yield _gauge("active_items", "Items of the runs that are going.", ["workflow", "state"], items)
        yield _gauge("max_runs", "How many runs may go at once.", [], {(): service.limits.runs})
        yield _gauge("problems", "Files, triggers and runs that need attention.", [], {(): len(service.problems())})
        yield _gauge("next_firing_timestamp_seconds", "When a schedule fires next.", ["workflow", "trigger"], firings)

    def _count(self, status: Any) -> None:
        workflow = status["workflow"]
        for labels, count in _item_counts(status).items():
            self._items.labels(*labels).inc(count)
        if status["ended"]:
            self._seconds.labels(workflow).observe(status["ended"] - status["started"])
        if status["state"] == "success":
            self._success.labels(workflow).set(status["ended"])
        self._runs.labels(workflow, status["state"]).inc()


def _item_counts(status: Any) -> dict[tuple[str, str], int]:
    return {(status["workflow"], state): sum(each[state] for each in status["fanouts"]) for state in ITEM_STATES}


def _gauge(name: str, meaning: str, labels: list[str], samples: dict[Any, Any]) -> Metric:
    gauge = GaugeMetricFamily(f"fanfold_{name}", meaning, labels=labels)
    for values, sample in samples.items():
        gauge.add_metric(values, sample)
    return gauge
