"""How a worker was asked to run."""

from dataclasses import dataclass
from enum import IntEnum

from artisan_py.queue.run.failures import Defaults


@dataclass(frozen=True)
class WorkerOptions:
    queues: tuple[str, ...] = ("default",)
    name: str = "default"
    processes: int = 1
    concurrency: int = 1
    once: bool = False
    """Stop when nothing is due, even if jobs wait for a key. The flag also sets `max_jobs` to 1."""
    stop_when_empty: bool = False
    sleep: float = 3.0
    rest: float = 0.0
    max_jobs: int | None = None
    max_time: float | None = None
    memory: int | None = None
    tries: int = Defaults.tries
    backoff: tuple[float, ...] = tuple(Defaults.backoff)
    timeout: float = Defaults.timeout

    @property
    def defaults(self) -> Defaults:
        return Defaults(self.tries, self.backoff, self.timeout)


class Stop(IntEnum):
    """Why a worker's loop ends."""

    EMPTY = 1
    MAX_JOBS = 2
    MAX_TIME = 3
    RESTART_SIGNAL = 4
    INTERRUPTED = 5
    MEMORY = 6
    TIMED_OUT = 7
    TAKEN_OVER = 8
    RELOAD = 9
