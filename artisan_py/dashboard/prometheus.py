"""`/metrics`."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from artisan_py.model.states import QUEUED
from artisan_py.monitor import Sums
from artisan_py.monitor.queues import Overview

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_COUNTERS = {
    "artisan_queue_runs": "Runs that have ended.",
    "artisan_queue_wait_seconds": "How long those runs had been due when they started.",
    "artisan_queue_run_seconds": "How long those runs took.",
}


def exposition(overview: Overview, totals: Mapping[tuple[str, str, str], Sums]) -> bytes:
    class Exposed(Collector):
        def collect(self) -> list[Metric]:
            return [*_gauges(overview), *_counters(totals)]

    return generate_latest(Exposed())


def _gauges(overview: Overview) -> Iterator[Metric]:
    jobs = GaugeMetricFamily("artisan_queue_jobs", "Jobs by state.", labels=["queue", "state"])
    oldest = GaugeMetricFamily(
        "artisan_queue_oldest_wait_seconds", "How long the oldest ready or waiting job has been due.", labels=["queue"]
    )
    paused = GaugeMetricFamily("artisan_queue_paused", "1 if the queue is paused.", labels=["queue"])
    takers = GaugeMetricFamily("artisan_queue_workers", "Live workers that take the queue's jobs.", labels=["queue"])
    for queue in overview.queues:
        backlog = queue.backlog
        for state in QUEUED:
            jobs.add_metric([backlog.name, state], getattr(backlog, state))
        jobs.add_metric([backlog.name, "failed"], queue.failed)
        oldest.add_metric([backlog.name], backlog.oldest_wait or 0)
        paused.add_metric([backlog.name], backlog.paused)
        takers.add_metric([backlog.name], queue.workers)
    workers = GaugeMetricFamily("artisan_workers", "Worker processes by condition.", labels=["condition"])
    conditions = Counter({"working": 0, "idle": 0})
    conditions.update(worker.condition for worker in overview.workers)
    for condition, count in conditions.items():
        workers.add_metric([condition], count)
    yield from (jobs, oldest, paused, takers, workers)


def _counters(totals: Mapping[tuple[str, str, str], Sums]) -> Iterator[Metric]:
    for index, (name, description) in enumerate(_COUNTERS.items()):
        counter = CounterMetricFamily(name, description, labels=["queue", "class", "outcome"])
        for (queue, job, outcome), sums in sorted(totals.items()):
            counter.add_metric([queue, job or "other", outcome.lower()], sums[index])
        yield counter
