"""Laravel's events, listeners and database queue for Python applications.

Names load on first use, so that commands which need no database start without importing SQLAlchemy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_HOMES = {
    "application": ("Application",),
    "cache.rate_limiter": ("Limit",),
    "console.artisan": ("Artisan",),
    "container": ("Container",),
    "context": ("Context",),
    "orm.alembic_hooks": ("alembic_include_name", "alembic_include_object", "alembic_upgrade"),
    "model.job": ("Caught",),
    "errors": (
        "ArtisanError",
        "CacheError",
        "ClaimLostError",
        "ConfigurationError",
        "DatabaseUnavailableError",
        "DiscoveryError",
        "DispatchError",
        "JobCancelledError",
        "JobCrashedError",
        "JobExpiredError",
        "JobTimeoutError",
        "LockTimeoutError",
        "ManuallyFailedError",
        "ModelNotFoundError",
        "PayloadError",
        "ResolutionError",
    ),
    "events.dispatchable": ("Dispatchable", "ShouldDispatchAfterCommit", "ShouldHandleEventsAfterCommit"),
    "events.dispatcher": ("Dispatcher",),
    "facades": ("Bus", "Cache", "DB", "Event", "Queue", "RateLimiter", "Schedule"),
    "providers": ("ServiceProvider",),
    "queue.flows.batch": ("Batch",),
    "queue.middleware.exceptions": ("FailOnException", "ThrottlesExceptions"),
    "queue.function_arguments": ("INJECTED",),
    "queue.function_jobs": ("FunctionJob", "job"),
    "queue.job": ("Job", "ShouldBeEncrypted", "ShouldBeUnique", "ShouldBeUniqueUntilProcessing", "ShouldQueue"),
    "queue.lifecycle": (
        "JobExceptionOccurred",
        "JobFailed",
        "JobProcessed",
        "JobProcessing",
        "JobQueued",
        "JobReleased",
        "JobReleasedAfterException",
        "JobTimedOut",
        "QueueBusy",
        "UniqueJobSkipped",
        "WorkerStarting",
        "WorkerStopping",
    ),
    "queue.middleware.stack": ("Middleware", "Next"),
    "queue.observer": ("Change", "Changes", "Observer"),
    "queue.options": ("Exponential",),
    "queue.middleware.without_overlapping": ("WithoutOverlapping",),
    "queue.flows.pending": ("PendingBatch", "PendingChain"),
    "queue.middleware.rate_limited": ("RateLimited",),
    "queue.middleware.skip": ("Skip",),
    "queue.status": ("JobStatus", "Progress"),
}
_MODULE_OF = {name: module for module, names in _HOMES.items() for name in names}
# The project boots on first use, but a program flushes models and writes log records before that.
_HOOKS = ("events.model_events", "queue.run.log_records")
_FOR_COMMANDS = ("console.artisan", "orm.alembic_hooks", "errors")

if TYPE_CHECKING:
    from artisan_py.application import Application
    from artisan_py.cache.rate_limiter import Limit
    from artisan_py.console.artisan import Artisan
    from artisan_py.container import Container
    from artisan_py.context import Context
    from artisan_py.errors import (
        ArtisanError,
        CacheError,
        ClaimLostError,
        ConfigurationError,
        DatabaseUnavailableError,
        DiscoveryError,
        DispatchError,
        JobCancelledError,
        JobCrashedError,
        JobExpiredError,
        JobTimeoutError,
        LockTimeoutError,
        ManuallyFailedError,
        ModelNotFoundError,
        PayloadError,
        ResolutionError,
    )
    from artisan_py.events.dispatchable import Dispatchable, ShouldDispatchAfterCommit, ShouldHandleEventsAfterCommit
    from artisan_py.events.dispatcher import Dispatcher
    from artisan_py.facades import DB, Bus, Cache, Event, Queue, RateLimiter, Schedule
    from artisan_py.model.job import Caught
    from artisan_py.orm.alembic_hooks import alembic_include_name, alembic_include_object, alembic_upgrade
    from artisan_py.providers import ServiceProvider
    from artisan_py.queue.flows.batch import Batch
    from artisan_py.queue.flows.pending import PendingBatch, PendingChain
    from artisan_py.queue.function_arguments import INJECTED
    from artisan_py.queue.function_jobs import FunctionJob, job
    from artisan_py.queue.job import Job, ShouldBeEncrypted, ShouldBeUnique, ShouldBeUniqueUntilProcessing, ShouldQueue
    from artisan_py.queue.lifecycle import (
        JobExceptionOccurred,
        JobFailed,
        JobProcessed,
        JobProcessing,
        JobQueued,
        JobReleased,
        JobReleasedAfterException,
        JobTimedOut,
        QueueBusy,
        UniqueJobSkipped,
        WorkerStarting,
        WorkerStopping,
    )
    from artisan_py.queue.middleware.exceptions import FailOnException, ThrottlesExceptions
    from artisan_py.queue.middleware.rate_limited import RateLimited
    from artisan_py.queue.middleware.skip import Skip
    from artisan_py.queue.middleware.stack import Middleware, Next
    from artisan_py.queue.middleware.without_overlapping import WithoutOverlapping
    from artisan_py.queue.observer import Change, Changes, Observer
    from artisan_py.queue.options import Exponential
    from artisan_py.queue.status import JobStatus, Progress
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
        if _MODULE_OF[name] not in _FOR_COMMANDS:
            for module in _HOOKS:
                import_module(f"{__name__}.{module}")
        return value


__all__ = [
    "DB",
    "INJECTED",
    "Application",
    "Artisan",
    "ArtisanError",
    "Batch",
    "Bus",
    "Cache",
    "CacheError",
    "Caught",
    "Change",
    "Changes",
    "ClaimLostError",
    "ConfigurationError",
    "Container",
    "Context",
    "DatabaseUnavailableError",
    "DiscoveryError",
    "DispatchError",
    "Dispatchable",
    "Dispatcher",
    "Event",
    "Exponential",
    "FailOnException",
    "FunctionJob",
    "Job",
    "JobCancelledError",
    "JobCrashedError",
    "JobExceptionOccurred",
    "JobExpiredError",
    "JobFailed",
    "JobProcessed",
    "JobProcessing",
    "JobQueued",
    "JobReleased",
    "JobReleasedAfterException",
    "JobStatus",
    "JobTimedOut",
    "JobTimeoutError",
    "Limit",
    "LockTimeoutError",
    "ManuallyFailedError",
    "Middleware",
    "ModelNotFoundError",
    "Next",
    "Observer",
    "PayloadError",
    "PendingBatch",
    "PendingChain",
    "Progress",
    "Queue",
    "QueueBusy",
    "RateLimited",
    "RateLimiter",
    "ResolutionError",
    "Schedule",
    "ServiceProvider",
    "ShouldBeEncrypted",
    "ShouldBeUnique",
    "ShouldBeUniqueUntilProcessing",
    "ShouldDispatchAfterCommit",
    "ShouldHandleEventsAfterCommit",
    "ShouldQueue",
    "Skip",
    "ThrottlesExceptions",
    "UniqueJobSkipped",
    "WithoutOverlapping",
    "WorkerStarting",
    "WorkerStopping",
    "alembic_include_name",
    "alembic_include_object",
    "alembic_upgrade",
    "job",
]
