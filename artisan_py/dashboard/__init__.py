"""The web dashboard: `app.mount("/queue", dashboard(password=...))`."""

from importlib.util import find_spec

from artisan_py.errors import ConfigurationError

if not all(map(find_spec, ("starlette", "uvicorn", "prometheus_client"))):
    raise ConfigurationError(
        "The dashboard needs `pip install starlette uvicorn prometheus-client` (extra [dashboard])."
    )

from artisan_py.dashboard.site import dashboard

__all__ = ["dashboard"]
