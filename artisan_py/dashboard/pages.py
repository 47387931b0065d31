"""The dashboard's pages: each reads its query, asks the monitor, and renders."""

import json
import math
import re
from collections import Counter

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from artisan_py.dashboard import prometheus
from artisan_py.dashboard.application import Source
from artisan_py.dashboard.charts import SPANS, charts
from artisan_py.dashboard.rendering import render
from artisan_py.errors import PayloadError
from artisan_py.model.guards import Guards
from artisan_py.model.records import storable
from artisan_py.model.states import LISTED, QUEUED
from artisan_py.monitor import LARGEST_ID, Filter, Position
from artisan_py.monitor.activity import Series
from artisan_py.monitor.queues import Counts
from artisan_py.queue.options import Options
from artisan_py.schedule.scheduler import Scheduler

_LONGEST_PARAMETER = 1000
_ROWS_A_PAGE = 50
_MOST_DEAD = 10


class Pages:
    def __init__(self, source: Source) -> None:
        self._source = source

    def routes(self) -> list[Route]:
        return [
            Route("/", self.overview),
            Route("/activity", self.activity),
            Route("/jobs", self.jobs),
            Route("/jobs/{id}", self.job),
            Route("/failures", self.failures),
            Route("/failures/group", self.failure_group),
            Route("/batches", self.batches),
            Route("/schedule", self.schedule),
            Route("/events", self.events),
            Route("/metrics", self.metrics),
        ]

    def overview(self, request: Request) -> Response:
        monitor, span = self._source.app.monitor, _choice(request, "span", list(SPANS))
        counts, age = self._source.counts.at_hand() or (Counts({}, Counter()), None)
        activity = monitor.queues.activity(SPANS[span])
        return render(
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
        span, queue, name = _choice(request, "span", list(SPANS)), _text(request, "queue"), _text(request, "name")
        activity = self._source.app.monitor.queues.activity(SPANS[span], queue, name)

        def notable_first(series: Series) -> tuple[bool, bool, float]:
            return not series.is_worse, not series.changes, -series.whole.run_seconds

        return render(
            request,
            "activity.html",
            span=span,
            periods=SPANS[span].periods,
            narrowed={"queue": queue, "name": name},
            charts=charts(activity.all, SPANS[span]),
            classes=sorted(activity.by("name"), key=notable_first),
            queues=sorted(activity.by("queue"), key=notable_first),
        )

    def jobs(self, request: Request) -> Response:
        jobs, after = self._source.app.monitor.jobs, _position(request)
        state = _choice(request, "state", ["", *LISTED])
        wanted = Filter(state, _text(request, "queue"), _text(request, "name"), text=_text(request, "search"))
        job_id = _number(wanted.text.removeprefix("#"))
        return render(
            request,
            "jobs.html",
            page=jobs.page(wanted, after),
            wanted=wanted,
            after=after,
            states=LISTED,
            queues=jobs.listed_queues(state),
            by_id=jobs.find(job_id) if job_id else None,
        )

    def job(self, request: Request) -> Response:
        monitor, job_id = self._source.app.monitor, _number(request.path_params["id"])
        if job_id is None:
            raise HTTPException(404, "A job's id is a whole number.")
        if not (job := monitor.jobs.find(job_id)):
            return render(request, "job_gone.html", 404, job_id=job_id)
        try:
            options = Options.load(job.options)
        except PayloadError:
            options = Options(encrypted=True)  # There is no telling, so its payload stays hidden.
        workers = monitor.workers()
        return render(
            request,
            "job.html",
            job=job,
            options=options,
            keys=Guards.load(job.guards).keys,
            reasons=monitor.explain(job, workers),
            worker=next((worker.row for worker in workers if worker.row.id == job.worker_id), None),
        )

    def failures(self, request: Request) -> Response:
        monitor, skipped = self._source.app.monitor, _number(_text(request, "skip")) or 0
        groups, end = monitor.jobs.failures(), skipped + _ROWS_A_PAGE
        return render(
            request,
            "failures.html",
            groups=[(group, monitor.jobs.last_message(group.latest)) for group in groups[skipped:end]],
            total=sum(group.size for group in groups),
            skipped=skipped,
            next_skip=end if end < len(groups) else None,
            now=monitor.now(),
        )

    def failure_group(self, request: Request) -> Response:
        wanted = Filter("failed", name=_text(request, "name"), exception=_text(request, "exception"))
        if not wanted.name or not wanted.exception:
            raise HTTPException(400, "A group of failures needs a [name] and an [exception].")
        after = _position(request)
        page = self._source.app.monitor.jobs.page(wanted, after)
        return render(request, "failure_group.html", page=page, wanted=wanted, after=after)

    def batches(self, request: Request) -> Response:
        jobs, only, before = self._source.app.monitor.jobs, _text(request, "id"), _text(request, "before")
        rows = list(filter(None, [jobs.batch(only)])) if only else jobs.batches(_ROWS_A_PAGE + 1, before or None)
        return render(
            request,
            "batches.html",
            batches=rows[:_ROWS_A_PAGE],
            is_part=bool(only or before),
            next_before=rows[_ROWS_A_PAGE - 1].id if len(rows) > _ROWS_A_PAGE else None,
            now=self._source.app.monitor.now(),
        )

    def schedule(self, request: Request) -> Response:
        app = self._source.booted()
        tasks = sorted(Scheduler(app).listing(), key=lambda task: task.due_in)
        return render(request, "schedule.html", tasks=tasks, now=app.monitor.now())

    def events(self, request: Request) -> Response:
        return render(request, "events.html", events=self._source.booted().events.listing())

    def metrics(self, request: Request) -> Response:
        queues = self._source.app.monitor.queues
        text = prometheus.exposition(queues.overview(self._source.counts.get()), queues.totals())
        return Response(text, media_type=prometheus.CONTENT_TYPE)


def _text(request: Request, name: str) -> str:
    text = request.query_params.get(name, "").strip()
    if len(text) > _LONGEST_PARAMETER:
        raise HTTPException(400, f"[{name}] may be at most {_LONGEST_PARAMETER:,} characters long.")
    return storable(text, _LONGEST_PARAMETER)


def _choice(request: Request, name: str, choices: list[str]) -> str:
    """The first choice is the default."""
    chosen = _text(request, name).lower() or choices[0]
    if chosen not in choices:
        raise HTTPException(400, f"[{name}] must be one of {', '.join(filter(None, choices))}.")
    return chosen


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"[0-9]{1,19}", text) else None


def _position(request: Request) -> Position | None:
    if not (text := request.query_params.get("after")):
        return None
    try:
        state, queue, time, job_id = json.loads(text)
        if state in LISTED and math.isfinite(time) and 0 <= job_id <= LARGEST_ID:
            return Position(state, storable(str(queue), _LONGEST_PARAMETER), float(time), int(job_id))
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    raise HTTPException(400, "The link to this page is damaged. Start again from the first page.")
