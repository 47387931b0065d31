"""The dashboard's buttons. Each takes a form, and answers with a sentence for the next page."""

import re
from collections.abc import Callable
from functools import partial
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from artisan_py.dashboard import access, confirmations, rendering
from artisan_py.dashboard.application import Source
from artisan_py.dashboard.confirmations import Form, chosen, field
from artisan_py.errors import DiscoveryError, DispatchError
from artisan_py.model.records import storable
from artisan_py.monitor import Monitor, RetryReport, WriteLockError
from artisan_py.monitor.write_lock import HELD_ELSEWHERE
from artisan_py.wording import counted, queues_named

Action = Callable[[Monitor, Form], str]

_OWN_PAGE = re.compile(r"(/|(/[\w-]+)+)(\?[\w%+=&.~-]*)?", re.ASCII)
_GONE = "Nothing was changed: there is no such failed job any more."
_PATIENCE, _PATIENCE_WITH_THE_HOLDER = 2.0, 15.0
_SUBJECTS = ("job", "batch", "name", "exception")


def routes(source: Source) -> list[Route]:
    actions = (pause, resume, cancel, retry, forget, cancel_batch, retry_batch)
    return [*(_route(source, action) for action in actions), Route("/confirm/{action}", partial(_ask, source))]


def pause(monitor: Monitor, form: Form) -> str:
    monitor.control.pause(queue := field(form, "queue"))
    return f"Paused {queues_named(queue)}. Jobs that are running will finish."


def resume(monitor: Monitor, form: Form) -> str:
    monitor.control.resume(queue := field(form, "queue"))
    return f"Resumed {queues_named(queue)}."


def cancel(monitor: Monitor, form: Form) -> str:
    job_id = confirmations.job_id(form)
    return {
        "cancelled": f"Cancelled job {job_id}.",
        "stopping": f"Asked its worker to stop job {job_id}.",
        None: f"Nothing was changed: job {job_id} has already ended.",
    }[monitor.control.cancel(job_id)]


def retry(monitor: Monitor, form: Form) -> str:
    ids, selectors = chosen(form)
    return _retried(monitor.control.retry(ids, **selectors)) or _GONE


def forget(monitor: Monitor, form: Form) -> str:
    ids, selectors = chosen(form)
    links = monitor.impact.of_forgetting(ids, **selectors).links
    count = monitor.control.forget(ids, older_than=0, **selectors)
    behind = f" and {counted(links, 'later link')}" if links else ""
    return f"Forgot {counted(count, 'job')}{behind}." if count else _GONE


def retry_batch(monitor: Monitor, form: Form) -> str:
    report = monitor.control.retry_batch(field(form, "batch"))
    return _retried(report) or ("The batch goes on." if report.reopened else "The batch has nothing to retry.")


def cancel_batch(monitor: Monitor, form: Form) -> str:
    if monitor.control.cancel_batch(field(form, "batch")):
        return "Cancelled the batch. Jobs that are running will finish."
    return "Nothing was changed: the batch has already ended."


def _retried(report: RetryReport) -> str:
    queued = report.retried + report.skipped
    sentences = [f"Queued {counted(queued, 'job')} again."] if queued else []
    if twins := len(report.duplicates):
        sentences.append(f"Left {counted(twins, 'job')} failed: a unique job's twin is already queued.")
    if reasons := list(report.refused.values()):
        sentences.append(f"Left {counted(len(reasons), 'job')} failed: {reasons[0]:.200}")
    return " ".join(sentences)


def _ask(source: Source, request: Request) -> Response:
    if (action := request.path_params["action"]) not in confirmations.BY_ACTION:
        raise HTTPException(404)
    given = {name: storable(text, 10_000) for name, text in request.query_params.items()}
    form = {name: given[name] for name in _SUBJECTS if name in given}
    question = confirmations.BY_ACTION[action](source.app.monitor, form)
    if question and question.impact.until and "job" not in form:
        form["until"] = repr(question.impact.until)
    back, then = _back(given), _back(given, "then")
    return rendering.render(
        request, "question.html", question=question, action=action, fields=form, back=back, then=then
    )


def _route(source: Source, action: Action) -> Route:
    async def endpoint(request: Request) -> Response:
        form = await access.trusted_form(request)
        try:
            notice = await run_in_threadpool(_perform, source, action, form)
        except DispatchError as error:
            raise HTTPException(400, str(error)) from None
        source.counts.expire()
        response = RedirectResponse(rendering.root_of(request) + _back(form), 303)
        rendering.set_cookie(request, response, rendering.NOTICE_COOKIE, quote(notice), max_age=30)
        return response

    return Route(f"/actions/{action.__name__}", endpoint, methods=["POST"])


def _back(form: Form, name: str = "back") -> str:
    page = form.get(name) or form.get("back", "/")
    return page if _OWN_PAGE.fullmatch(page) else "/"


def _perform(source: Source, action: Action, form: Form) -> str:
    monitor = source.app.monitor
    if "at_most" in form and (ask := confirmations.BY_ACTION.get(action.__name__)):
        question = ask(monitor, form)
        if question and question.impact.total > confirmations.number(form, "at_most"):
            return f"Nothing was changed: by now this would touch {counted(question.impact.total, 'job')}. Ask again."
    lock = monitor.write_lock()
    stops_holder = action is cancel and lock is not None and lock.job_id == confirmations.job_id(form)
    try:
        with monitor.control.waiting_at_most(_PATIENCE_WITH_THE_HOLDER if stops_holder else _PATIENCE):
            return _with_listeners(source, action, form)
    except WriteLockError:
        return (
            f"This could not be completed. {(monitor.write_lock() or HELD_ELSEWHERE).text} Try again once it is free."
        )


def _with_listeners(source: Source, action: Action, form: Form) -> str:
    """Cancelling and retrying raise events, so they boot the project. They must also work while that is broken."""
    if action in (pause, resume, forget):
        return action(source.app.monitor, form)
    warning = ""
    try:
        source.booted()
    except DiscoveryError as error:
        warning = f" No listener will hear of this. {error!s:.200}"
    with source.app.surroundings():
        return action(source.app.monitor, form) + warning
