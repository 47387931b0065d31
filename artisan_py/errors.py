"""Everything artisan-py raises on purpose. The console prints these as one message, without a traceback."""


class ArtisanError(Exception):
    """A mistake that the user can mend. The message says how."""


class ConfigurationError(ArtisanError):
    """A setting, a project's layout or a database cannot be used."""


class DiscoveryError(ArtisanError):
    """One of the project's modules cannot be loaded or understood."""


class ResolutionError(ArtisanError):
    """The container cannot build a dependency."""


class DispatchError(ArtisanError):
    """An event or job cannot be dispatched, or a listener registered, as asked."""


class PayloadError(ArtisanError):
    """A value cannot be stored, or a stored one cannot be rebuilt."""


class UnknownCodeError(PayloadError):
    """A stored class, field or enum member does not fit this process's code. Another version's may run it."""


class StepError(ArtisanError):
    """A job uses its steps in a way that cannot work, so another try would not help."""


class ModelNotFoundError(ArtisanError):
    """The row of a model that a job carries is gone."""


class DatabaseUnavailableError(ArtisanError):
    """The queue's database cannot be reached or stays locked."""


class DatabaseBusyError(DatabaseUnavailableError):
    """The queue's database is up, but a lock, a connection or room on its disk was not to be had."""


class CacheError(ArtisanError):
    """A cache operation does not fit the key, the stored value or the store."""


class LockTimeoutError(ArtisanError):
    """A lock or throttle did not become free in time."""


class JobTimeoutError(ArtisanError):
    """A job ran for longer than its timeout."""


class JobCrashedError(ArtisanError):
    """A job's process died under it too often."""


class JobCancelledError(ArtisanError):
    """A job was cancelled."""


class JobExpiredError(ArtisanError):
    """A job's `retry_until` passed before it could run."""


class ManuallyFailedError(ArtisanError):
    """A job called `fail` with a text or with nothing."""


class JobFailedError(ArtisanError):
    """Stands for the exception of a job that failed in another process. Its text is "Type: message"."""


class ClaimLostError(ArtisanError):
    """A job no longer belongs to the worker that runs it, so its writes are refused."""
