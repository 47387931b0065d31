"""Who may see the dashboard, and which requests may change something."""

import base64
import inspect
import ipaddress
import re
import secrets
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qsl, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from artisan_py.dashboard.password_guesses import PAUSE, Guesses

Authorize = Callable[[Request], bool | Awaitable[bool]]

PASSWORD_VARIABLE = "QUEUE_DASHBOARD_PASSWORD"
TOKEN_COOKIE = "artisan_csrf"
ROOT = "artisan_py.dashboard.root"
_LARGEST_FORM = 64 * 1024
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Every check that is given must pass. With none, only requests from this machine and for it do."""

    def __init__(self, app: ASGIApp, password: str | None, authorize: Authorize | None) -> None:
        self._app, self._password, self._authorize = app, password, authorize
        self._guesses = Guesses()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        # Noted here, because the mount of the static files adds to it.
        scope[ROOT] = scope.get("root_path", "")
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_headers)

    async def _refusal(self, request: Request) -> Response | None:
        if not self._password and not self._authorize and not _is_local(request):
            advice = f"Without a password the dashboard answers only at localhost. Set {PASSWORD_VARIABLE}."
            return PlainTextResponse(advice, 403)
        if self._password and (refusal := self._check_password(request, self._password)):
            return refusal
        if self._authorize:
            answer = await run_in_threadpool(self._authorize, request)
            # Only True counts: a callback that returns a redirect or an error page means no.
            if (await answer if inspect.isawaitable(answer) else answer) is not True:
                return PlainTextResponse("You may not use this dashboard.", 403)
        return None

    def _check_password(self, request: Request, password: str) -> Response | None:
        if given := _given_password(request):
            address, browser = request.client.host if request.client else "", request.cookies.get(TOKEN_COOKIE, "")[:32]
            # Unread, or a quick answer would give the right one away.
            if self._guesses.must_wait(address, browser):
                advice = f"Too many wrong passwords came from this address. Try again in {PAUSE} s."
                return PlainTextResponse(advice, 429, {"Retry-After": str(PAUSE)})
            if secrets.compare_digest(given, password.encode()):
                self._guesses.note_right(browser)
                return None
            self._guesses.note_wrong(address, browser)
        challenge = {"WWW-Authenticate": 'Basic realm="Queue dashboard", charset="UTF-8"'}
        return PlainTextResponse("Give the dashboard's password, with any user name.", 401, challenge)


def token_of(request: Request) -> str:
    """The browser's CSRF token, or a new one. It lives in a cookie, so that any of several processes can check it."""
    token = request.cookies.get(TOKEN_COOKIE, "")
    return token if re.fullmatch(r"[0-9a-f]{32}", token) else secrets.token_hex(16)


async def trusted_form(request: Request) -> dict[str, str]:
    """The fields of a form that one of our own pages sent."""
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise HTTPException(413, "The form is too large.")
    form = dict(parse_qsl(body.decode(errors="replace")))
    has_token = secrets.compare_digest(form.get("token", "").encode(), token_of(request).encode())
    if not has_token or not _is_same_origin(request):
        raise HTTPException(403, "The form did not come from this dashboard, or is too old. Reload the page.")
    return form


def _is_same_origin(request: Request) -> bool:
    # Another port or subdomain can set our cookie, so the token alone would not do.
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    origin = request.headers.get("origin")
    return origin is None or origin.partition("://")[2] == request.headers.get("host")


def _is_local(request: Request) -> bool:
    """The Host header gives away a page on the web that has pointed its own name at 127.0.0.1."""
    try:
        host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
    except ValueError:
        return False
    is_proxied = any(name in request.headers for name in _PROXY_HEADERS)
    return is_loopback(host) and not is_proxied and request.client is not None and is_loopback(request.client.host)


def _given_password(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(credentials).partition(b":")[2] if scheme.lower() == "basic" else b""
    except ValueError:
        return b""
