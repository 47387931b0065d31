"""Laravel's facades: each forwards to a part of the running application, and boots the project on first use."""

from typing import TYPE_CHECKING, Any, cast

from artisan_py import laravel, runtime
from artisan_py.orm.caller import requests

if TYPE_CHECKING:
    from artisan_py.cache import cache, rate_limiter
    from artisan_py.events.dispatcher import Dispatcher
    from artisan_py.orm.sessions import Sessions
    from artisan_py.queue.flows import bus
    from artisan_py.queue.manager import QueueManager
    from artisan_py.schedule import schedule


class _Facade:
    def __init__(self, name: str, part: str, *at_import: str) -> None:
        """`at_import` are the members that modules use while they are imported, and that need no booted project."""
        self._name, self._part = name, part
        self._at_import = at_import

    def __getattr__(self, name: str) -> Any:
        # Tools that inspect a module's globals ask for such names, and must not boot the project by it.
        if name.startswith("_"):
            raise AttributeError(name)
        app = runtime.unbooted() if name in self._at_import else runtime.application()
        part = getattr(app, self._part)
        try:
            return getattr(part, name)
        except AttributeError:
            if hasattr(type(part), name):
                raise
        raise laravel.no_attribute(type(part), name, self._name)

    def __dir__(self) -> list[str]:
        return [name for name in dir(getattr(runtime.application(), self._part)) if not name.startswith("_")]

    def __repr__(self) -> str:
        return f"<facade of the application's {self._part}>"


class _DB(_Facade):
    # Named while the web application's modules are imported, when nothing may be loaded for it yet.
    request_scope = requests.request_scope


Bus = cast("bus.Bus", _Facade("Bus", "bus"))
Cache = cast("cache.Cache", _Facade("Cache", "cache"))
DB = cast("Sessions", _DB("DB", "sessions"))
Event = cast("Dispatcher", _Facade("Event", "events", "listen"))
Queue = cast("QueueManager", _Facade("Queue", "queue"))
RateLimiter = cast("rate_limiter.RateLimiter", _Facade("RateLimiter", "rate_limiter"))
Schedule = cast("schedule.Schedule", _Facade("Schedule", "schedule"))
