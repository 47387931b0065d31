"""One run of a job: what it has asked for so far, and its session."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from sqlalchemy.orm import Session

from artisan_py.errors import DispatchError, ManuallyFailedError
from artisan_py.model.job import Claim, Link, Occasion, Outcome, Verdict
from artisan_py.model.scope import allow_closing, keep_open
from artisan_py.orm.job_session import ClaimGuard
from artisan_py.payload import display_name


class Clock:
    """Watches a run's time. This one never runs out; a worker's slot does."""

    __slots__ = ()

    def restart(self) -> None:
        """Give the time anew, for what follows a failure."""

    def finish(self) -> Verdict | None:
        """The job's own code is over. Says why the run must not count, if it overran or was cancelled."""
        return None

    def paused(self) -> AbstractContextManager[None]:
        return nullcontext()


class Run:
    # Class-level defaults: most runs never set them, and a run is made for every job.
    job: Any = None
    arguments: Sequence[Any] = ()
    entered = False
    result: object = None
    outcome: Outcome | None = None
    delay: float | None = None
    reason: str | None = None
    error: BaseException | None = None
    keeps_writes = True
    progress_written_at: float | None = None
    progress_message = ""
    links: Sequence[Link] = ()
    opened_session: Session | None = None
    guard: ClaimGuard | None = None
    lost_connections: frozenset[object] = frozenset()

    def __init__(self, claim: Claim, worker_id: int | None, clock: Clock, opener: Callable[["Run"], Session]) -> None:
        self.claim = claim
        self.worker_id = worker_id
        self.clock = clock
        self.opener = opener

    @property
    def job_id(self) -> int | None:
        return self.claim.id or None

    @property
    def name(self) -> str:
        return display_name(self.claim.name)

    @property
    def occasion(self) -> Occasion | None:
        return Occasion.load(self.claim.options)

    @property
    def batch_id(self) -> str | None:
        """The batch of a member or a callback."""
        return self.claim.batch_id or (self.occasion or Occasion(None, None)).batch_id

    def add_link(self, link: Link) -> None:
        if not isinstance(self.links, list):
            self.links = []
        self.links.append(link)

    def release(self, delay: float, reason: str | None = None) -> None:
        if self.outcome is None:
            if reason is None and self.claim.exceptions:
                # With no reason on its row, a delayed job that has ever raised is taken to be backing off.
                reason = "at its own request"
            self.outcome, self.delay, self.reason = Outcome.RELEASED, delay, reason

    def skip(self, reason: str | None = None) -> None:
        if self.outcome is None:
            self.outcome, self.reason = Outcome.DONE if self.entered else Outcome.SKIPPED, reason

    def fail(self, error: BaseException | str | None) -> None:
        if self.outcome is not Outcome.FAIL:
            if not isinstance(error, BaseException):
                error = ManuallyFailedError(error or f"{self.name} failed itself.")
            self.outcome, self.error = Outcome.FAIL, error

    def discard_writes(self) -> None:
        """For middleware that swallows an exception: roll the job's session back all the same."""
        self.keeps_writes = False

    def session(self) -> Session:
        if self.opened_session is None:
            self.opened_session = self.opener(self)
            keep_open(self.opened_session)
        return self.opened_session

    def close_session(self) -> None:
        """Roll back what is not committed. A session on a broken connection has nothing left to lose."""
        if session := self.opened_session:
            if self.guard:
                self.guard.remove()
            self.opened_session = self.guard = None
            allow_closing(session)
            with suppress(Exception):
                session.rollback()
            with suppress(Exception):
                session.close()

    def note_lost_connection(self, database: object) -> None:
        self.lost_connections |= {database}

    def off_the_clock(self) -> AbstractContextManager[None]:
        return self.clock.paused()


# By the job's id(), since a frozen or slotted job cannot hold its run, and its threads may lack its context.
active_runs: dict[int, Run] = {}


def run_of(job: object) -> Run:
    if run := active_runs.get(id(job)):
        return run
    raise DispatchError(f"This {type(job).__name__} is not running. Use dispatch_sync to run it with its middleware.")
