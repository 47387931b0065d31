"""Laravel's events, listeners and database queue for Python applications.

Names load on first use, so that commands which need no database start without importing SQLAlchemy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "application": "Application",
    "console.artisan": "Artisan",
    "container": "Container",
    "context": "Context",
    "errors": "ArtisanError CacheError ClaimLostError ConfigurationError DatabaseUnavailableError DiscoveryError "
    "DispatchError JobCancelledError JobCrashedError JobExpiredError JobTimeoutError LockTimeoutError "
    "ManuallyFailedError ModelNotFoundError PayloadError ResolutionError",
    "events.dispatchable": "Dispatchable ShouldDispatchAfterCommit ShouldHandleEventsAfterCommit",
    "events.dispatcher": "Dispatcher",
    "facades": "Bus Cache DB Event Queue RateLimiter Schedule",
    "providers": "ServiceProvider",
    "queue.job": "Job ShouldBeEncrypted ShouldBeUnique ShouldBeUniqueUntilProcessing ShouldQueue",
    "queue.middleware": "Middleware Next",
    "queue.options": "Exponential",
    "queue.overlapping": "WithoutOverlapping",
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = sorted(_MODULE_OF)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        return value
