"""The pages about queues, batches, the schedule and events: each reads its query, asks the monitor, and renders."""

from collections import Counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from artisan_py.dashboard import parameters, prometheus
from artisan_py.dashboard.application import Source
from artisan_py.dashboard.charts import SPANS, charts
from artisan_py.dashboard.task_runs import outcome_of
from artisan_py.model.states import QUEUED
from artisan_py.monitor import PAGE_SIZE
from artisan_py.monitor.activity import Series
from artisan_py.monitor.queues import Counts
from artisan_py.schedule.scheduler import Scheduler

_MOST_DEAD = 10


class Pages:
    def __init__(self, source: Source) -> None:
        self._source = source

    def routes(self) -> list[Route]:
        return [
            Route("/", self.overview),
            Route("/activity", self.activity),
            Route("/batches", self.batches),
            Route("/batches/{id}", self.batch),
            Route("/schedule", self.schedule),
            Route("/events", self.events),
            Route("/metrics", self.metrics),
        ]

    def overview(self, request: Request) -> Response:
        monitor, span = self._source.app.monitor, parameters.choice(request, "span", list(SPANS))
        counts, age = self._source.counts.at_hand() or (Counts({}, Counter()), None)
        activity = monitor.queues.activity(SPANS[span])
        return self._source.render(
            request,
            "overview.html",
            overview=monitor.queues.overview(counts),
            dead=monitor.dead_workers(_MOST_DEAD),
            states=(*QUEUED, "failed"),
            counts_age=age,
            span=span,
            charts=charts(activity.all, SPANS[span]),
            worse=[series for series in activity.by("name") if series.is_worse],
            now=monitor.now(),
        )

    def activity(self, request: Request) -> Response:
        span = parameters.choice(request, "span", list(SPANS))
        queue, name = parameters.text(request, "queue"), parameters.text(request, "name")
        activity = self._source.app.monitor.queues.activity(SPANS[span], queue, name)

        def notable_first(series: Series) -> tuple[bool, bool, float]:
            return not series.is_worse, not series.changes, -series.whole.run_seconds

        return self._source.render(
            request,
            "activity.html",
            span=span,
            periods=SPANS[span].periods,
            narrowed={"queue": queue, "name": name},
            charts=charts(activity.all, SPANS[span]),
            classes=sorted(activity.by("name"), key=notable_first),
            queues=sorted(activity.by("queue"), key=notable_first),
        )

    def batches(self, request: Request) -> Response:
        monitor, before = self._source.app.monitor, parameters.text(request, "before")
        rows = monitor.jobs.batches(PAGE_SIZE + 1, before or None)
        return self._source.render(
            request,
            "batches.html",
            batches=rows[:PAGE_SIZE],
            is_part=bool(before),
            next_before=rows[PAGE_SIZE - 1].id if len(rows) > PAGE_SIZE else None,
            now=monitor.now(),
        )

    def batch(self, request: Request) -> Response:
        monitor = self._source.app.monitor
        if not (details := monitor.batch_details(request.path_params["id"])):
            raise HTTPException(404, "No batch has this id. It may have been pruned.")
        return self._source.render(request, "batch.html", details=details, batch=details.row, now=monitor.now())

    def schedule(self, request: Request) -> Response:
        app = self._source.booted()
        scheduler, workers = Scheduler(app), app.monitor.workers()
        listed = sorted(zip(scheduler.listing(), scheduler.last_runs(), strict=True), key=lambda pair: pair[0].due_in)
        fates = app.monitor.fates([run.job_id for _, runs in listed for run in runs if run.job_id])
        tasks = [(task, [outcome_of(run, fates, workers) for run in runs]) for task, runs in listed]
        return self._source.render(
            request, "schedule.html", tasks=tasks, silent_for=scheduler.silent_for(), now=app.monitor.now()
        )

    def events(self, request: Request) -> Response:
        return self._source.render(request, "events.html", events=self._source.booted().events.listing())

    def metrics(self, request: Request) -> Response:
        queues = self._source.app.monitor.queues
        text = prometheus.exposition(queues.overview(self._source.counts.get()), queues.totals())
        return Response(text, media_type=prometheus.CONTENT_TYPE)
