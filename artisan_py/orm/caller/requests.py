"""The web request that the calling code serves, if any: Flask's, or one under `DB.request_scope`."""

import inspect
import sys
from collections.abc import AsyncIterator, Callable
from functools import cached_property, partial
from typing import Any

from artisan_py import bridge
from artisan_py.orm.caller import tracking


def when_response_starts() -> Callable[[Callable[[], object]], object] | None:
    """How to ask for a call at that moment. None outside a request."""
    if (request := tracking.current_request()) and not request.has_responded:
        return request.before_response.append
    flask = sys.modules.get("flask")
    if flask and flask.has_request_context():
        return lambda callback: flask.after_this_request(lambda response: (callback(), response)[1])
    return None


async def _until_the_response() -> AsyncIterator[None]:
    request = tracking.enter_request()
    try:
        yield
    finally:
        request.has_responded = True
        for callback in request.before_response:
            await bridge.run_async(callback)


class _RequestScope:
    """A FastAPI dependency: a request's dependencies and endpoint count as one caller, in whatever threads."""

    async def __call__(self, artisan_request: Any = None, artisan_connection: Any = None) -> None:
        request = tracking.enter_request()
        if artisan_connection and artisan_connection.scope["type"] == "websocket":
            request.has_responded = True  # It has no response to wait for, and may stay open for hours.

    @cached_property
    def __signature__(self) -> inspect.Signature:
        from fastapi import Depends
        from fastapi.requests import HTTPConnection

        # FastAPI has had this choice since it began to end dependencies only after the response.
        early: Any = {"scope": "function"} if "scope" in inspect.signature(Depends).parameters else {}
        wanted = Depends(_until_the_response, **early)
        named = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        return inspect.Signature(
            [named("artisan_request", default=wanted), named("artisan_connection", annotation=HTTPConnection)]
        )


request_scope = _RequestScope()
