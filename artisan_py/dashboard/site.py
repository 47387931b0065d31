"""Puts the dashboard together, as an ASGI application or as a server of its own."""

import socket
from collections.abc import Callable
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from artisan_py.dashboard import access, actions, rendering
from artisan_py.dashboard.application import Source
from artisan_py.dashboard.job_pages import JobPages
from artisan_py.dashboard.pages import Pages
from artisan_py.errors import ArtisanError, ConfigurationError
from artisan_py.settings import variable


def dashboard(*, password: str | None = None, authorize: access.Authorize | None = None) -> ASGIApp:
    """The dashboard, to mount in an ASGI application. It needs a password, or `authorize`, or both.

    `authorize` takes each request, and lets it through by returning True. It may be async.
    With neither argument the password is QUEUE_DASHBOARD_PASSWORD.
    """
    source = Source()
    if not password and not authorize and not (password := _configured_password(source)):
        raise ConfigurationError(
            "A mounted dashboard would let anyone read and delete jobs. Pass `password` or `authorize`, "
            f"or set {access.PASSWORD_VARIABLE} in the environment or in .env."
        )
    return build(source, password, authorize)


def build(source: Source, password: str | None = None, authorize: access.Authorize | None = None) -> Starlette:
    static = Mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return Starlette(
        routes=[*Pages(source).routes(), *JobPages(source).routes(), *actions.routes(source), static],
        middleware=[Middleware(access.Guard, password, authorize)],
        exception_handlers={HTTPException: rendering.problem, ArtisanError: rendering.problem},
    )


def serve(source: Source, host: str, port: int, announce: Callable[[str], None]) -> None:
    """Run until a signal comes. `announce` gets the address once it can be reached."""
    import uvicorn

    host, password = host.strip().strip("[]"), _configured_password(source)
    if not password and not access.is_loopback(host):
        raise ConfigurationError(
            f"On [{host}] anyone who reaches this machine could read and delete jobs. "
            f"Set {access.PASSWORD_VARIABLE} in the environment or in .env."
        )
    is_ipv6 = ":" in host
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if is_ipv6 else socket.AF_INET)
    except OSError as error:
        raise ConfigurationError(
            f"The dashboard cannot listen on [{host}], port {port}: {error.strerror}. Pass another --host or --port."
        ) from None
    with listener:
        rendering.compile_templates()
        config = uvicorn.Config(build(source, password), log_level="warning", ws="none", timeout_graceful_shutdown=5)
        announce(f"http://{f'[{host}]' if is_ipv6 else host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _configured_password(source: Source) -> str | None:
    return variable(source.app.settings, access.PASSWORD_VARIABLE)
