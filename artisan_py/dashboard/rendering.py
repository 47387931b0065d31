"""From a template and its values to a response."""

import json
from typing import Any
from urllib.parse import quote, unquote, urlencode

import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from artisan_py import payload
from artisan_py.dashboard import access
from artisan_py.dashboard.charts import sparkline
from artisan_py.model.histogram import roughly
from artisan_py.model.states import QUEUED
from artisan_py.model.steps import is_never
from artisan_py.queue.status import Progress
from artisan_py.wording import counted, duration, moment

NOTICE_COOKIE = "artisan_notice"
_LONGEST_TEXT = 50_000


def render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    root, token = root_of(request), access.token_of(request)

    def url(path: str, **query: object) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return f"{root}{path}?{given}" if given else root + path

    # The page's own refresh must not use up a notice that is meant for another tab.
    notice = "" if "x-refresh" in request.headers else unquote(request.cookies.get(NOTICE_COOKIE, ""))
    path = quote(request.scope["path"]).removeprefix(root)
    here = f"{path}?{urlencode(request.query_params.multi_items())}".rstrip("?")
    page = _templates.get_template(template).render(url=url, token=token, notice=notice, here=here, **values)
    response = HTMLResponse(page.encode(errors="backslashreplace"), status)
    if token != request.cookies.get(access.TOKEN_COOKIE):
        set_cookie(request, response, access.TOKEN_COOKIE, token)
    if notice:
        set_cookie(request, response, NOTICE_COOKIE, "", max_age=0)
    return response


def problem(request: Request, error: Exception) -> Response:
    status, message = (error.status_code, error.detail) if isinstance(error, HTTPException) else (503, str(error))
    return render(
        request, "problem.html", status, message=message, code=status, live=status == 503 and request.method == "GET"
    )


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def root_of(request: Request) -> str:
    """The prefix under which the dashboard is mounted."""
    return quote(request.scope[access.ROOT].rstrip("/"))


def set_cookie(request: Request, response: Response, name: str, value: str, max_age: int | None = None) -> None:
    secure = request.scope["scheme"] == "https"
    response.set_cookie(name, value, max_age, path=root_of(request) or "/", secure=secure, httponly=True)


def _readable(stored: str) -> str:
    """A payload, indented. One too long to read is cut, and not parsed at all."""
    if len(stored) > _LONGEST_TEXT:
        return f"{stored[:_LONGEST_TEXT]}\n… and {len(stored) - _LONGEST_TEXT:,} more characters"
    described = payload.describe(stored)
    return stored if described is stored else json.dumps(described, indent=2, ensure_ascii=False)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("artisan_py.dashboard"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "number": "{:,.15g}".format,
    "counted": counted,
    "duration": duration,
    "roughly": roughly,
    "sparkline": sparkline,
    "moment": moment,
    "class_name": payload.display_name,
    "readable": _readable,
    "progress": Progress.load,
}
_templates.tests.update(queued=QUEUED.__contains__, never=is_never)
