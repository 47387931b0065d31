"""The pages that list jobs, and the page of one."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from artisan_py.dashboard import parameters
from artisan_py.dashboard.application import Source
from artisan_py.errors import PayloadError
from artisan_py.model.guards import Guards
from artisan_py.model.returned import NOTHING, Returned
from artisan_py.model.states import LISTED
from artisan_py.monitor import PAGE_SIZE, Filter
from artisan_py.queue.options import Options

_SEARCH_PATIENCE = 2.0
_TABS = ["all", "queued", *LISTED]


class JobPages:
    def __init__(self, source: Source) -> None:
        self._source = source

    def routes(self) -> list[Route]:
        return [
            Route("/jobs", self.jobs),
            Route("/jobs/{id}", self.job),
            Route("/failures", self.failures),
            Route("/failures/group", self.failure_group),
        ]

    def jobs(self, request: Request) -> Response:
        monitor = self._source.app.monitor
        after, tab = parameters.position(request), parameters.choice(request, "state", _TABS)
        state, search = "" if tab == "queued" else tab, parameters.text(request, "search")
        wanted = Filter(state, parameters.text(request, "queue"), parameters.text(request, "name"), text=search)
        job_id = parameters.number(search.removeprefix("#"))
        return self._source.render(
            request,
            "jobs.html",
            page=monitor.jobs.page(wanted, after, _SEARCH_PATIENCE) if search else monitor.jobs.page(wanted, after),
            wanted=wanted,
            after=after,
            tab=tab,
            tabs=_TABS,
            queues=monitor.jobs.listed_queues(state),
            by_id=monitor.jobs.find(job_id) if job_id else None,
            orphans={job.id for worker in monitor.workers() if worker.condition == "dead" for job in worker.jobs},
        )

    def job(self, request: Request) -> Response:
        monitor, job_id = self._source.app.monitor, parameters.number(request.path_params["id"])
        if job_id is None:
            raise HTTPException(404, "A job's id is a whole number.")
        if not (job := monitor.jobs.find(job_id)):
            return self._source.render(request, "job_gone.html", 404, job_id=job_id)
        try:
            options = Options.load(job.options)
        except PayloadError:
            options = Options(encrypted=True)  # There is no telling, so its payload stays hidden.
        workers, result = monitor.workers(), Returned.for_showing(job.result)
        worker = next((worker for worker in workers if worker.row.id == job.worker_id), None)
        return self._source.render(
            request,
            "job.html",
            job=job,
            options=options,
            keys=Guards.load(job.guards).keys,
            reasons=monitor.explain(job, workers),
            is_orphan=job.state == "running" and (worker is None or worker.condition == "dead"),
            result=None if result.encrypted or result.value == NOTHING.value else result.value,
            steps=monitor.jobs.steps(job),
            attempts=monitor.jobs.attempts(job),
            tree=monitor.jobs.tree(job),
        )

    def failures(self, request: Request) -> Response:
        monitor, skipped = self._source.app.monitor, parameters.number(parameters.text(request, "skip")) or 0
        groups, end = monitor.jobs.failures(), skipped + PAGE_SIZE
        return self._source.render(
            request,
            "failures.html",
            groups=[(group, monitor.jobs.last_message(group.latest)) for group in groups[skipped:end]],
            total=sum(group.size for group in groups),
            skipped=skipped,
            next_skip=end if end < len(groups) else None,
            now=monitor.now(),
        )

    def failure_group(self, request: Request) -> Response:
        name, exception = parameters.text(request, "name"), parameters.text(request, "exception")
        if not name or not exception:
            raise HTTPException(400, "A group of failures needs a [name] and an [exception].")
        wanted, after = Filter("failed", name=name, exception=exception), parameters.position(request)
        page = self._source.app.monitor.jobs.page(wanted, after)
        return self._source.render(request, "failure_group.html", page=page, wanted=wanted, after=after, orphans=())
