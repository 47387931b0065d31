"""The dashboard's buttons. Each takes a form, and answers with a sentence for the next page."""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from artisan_py.dashboard import access, rendering
from artisan_py.dashboard.application import Source
from artisan_py.errors import DiscoveryError, DispatchError
from artisan_py.monitor import Control
from artisan_py.wording import counted, queues_named

Form = dict[str, str]

_OWN_PAGE = re.compile(r"(/|(/[\w-]+)+)(\?[\w%+=&.~-]*)?", re.ASCII)
_GONE = "Nothing was changed: there is no such failed job any more."


def routes(source: Source) -> list[Route]:
    return [_route(source, action) for action in (pause, resume, cancel, retry, forget)]


def pause(control: Control, form: Form) -> str:
    control.pause(queue := _field(form, "queue"))
    return f"Paused {queues_named(queue)}. Jobs that are running will finish."


def resume(control: Control, form: Form) -> str:
    control.resume(queue := _field(form, "queue"))
    return f"Resumed {queues_named(queue)}."


def cancel(control: Control, form: Form) -> str:
    job_id = _job_id(form)
    return {
        "cancelled": f"Cancelled job {job_id}. It is among the failures, and can be retried from there.",
        "stopping": f"Asked its worker to stop job {job_id}.",
        None: f"Nothing was changed: job {job_id} has already ended.",
    }[control.cancel(job_id)]


def retry(control: Control, form: Form) -> str:
    report = control.retry(**_chosen(form))
    sentences = [f"Queued {counted(report.retried, 'job')} again."] if report.retried else []
    if twins := len(report.duplicates):
        sentences.append(f"Left {counted(twins, 'job')} failed: a unique job's twin is already queued.")
    if reasons := list(report.refused.values()):
        sentences.append(f"Left {counted(len(reasons), 'job')} failed: {reasons[0]:.200}")
    return " ".join(sentences) or _GONE


def forget(control: Control, form: Form) -> str:
    count = control.forget(**_chosen(form))
    return f"Forgot {counted(count, 'job')}." if count else _GONE


def _route(source: Source, action: Callable[[Control, Form], str]) -> Route:
    async def endpoint(request: Request) -> Response:
        form = await access.trusted_form(request)
        try:
            notice = await run_in_threadpool(_perform, source, action, form)
        except DispatchError as error:
            raise HTTPException(400, str(error)) from None
        source.counts.expire()
        back = form.get("back", "/")
        response = RedirectResponse(rendering.root_of(request) + (back if _OWN_PAGE.fullmatch(back) else "/"), 303)
        rendering.set_cookie(request, response, rendering.NOTICE_COOKIE, quote(notice), max_age=30)
        return response

    return Route(f"/actions/{action.__name__}", endpoint, methods=["POST"])


def _perform(source: Source, action: Callable[[Control, Form], str], form: Form) -> str:
    """Cancelling and retrying raise events, so they boot the project. They must also work while that is broken."""
    if action not in (cancel, retry):
        return action(source.app.monitor.control, form)
    warning = ""
    try:
        source.booted()
    except DiscoveryError as error:
        warning = f" No listener will hear of this. {error!s:.200}"
    with source.app.surroundings():
        return action(source.app.monitor.control, form) + warning


def _field(form: Form, name: str) -> str:
    if name not in form:
        raise HTTPException(400, f"The form has no [{name}].")
    return form[name]


def _job_id(form: Form) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text := _field(form, "job")):
        raise HTTPException(400, "A job's id is a whole number.")
    return int(text)


def _chosen(form: Form) -> dict[str, Any]:
    """One job or one group. A form that names neither must never mean every job."""
    if "job" in form:
        return {"ids": [_job_id(form)]}
    return {"name": _field(form, "name"), "exception": _field(form, "exception")}
