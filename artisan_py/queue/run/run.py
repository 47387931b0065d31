"""One run of a job: what it has asked for so far, its session, and how it ended."""

import asyncio
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy.orm import Session

from artisan_py.errors import DispatchError, ManuallyFailedError
from artisan_py.model.flows import Link, Occasion
from artisan_py.model.job import Claim, Queued
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.model.parcel import Parcel
from artisan_py.model.steps import Step
from artisan_py.orm.blocks import allow_closing, keep_open
from artisan_py.orm.job.sharing import Sharing
from artisan_py.payload import display_name

if TYPE_CHECKING:
    from artisan_py.orm.job.grouping import Fetched
    from artisan_py.queue.run.handler import Handler
    from artisan_py.queue.steps.stretch import Stretch

T = TypeVar("T")

_opening = threading.RLock()


class Suspended(BaseException):
    """Leaves `handle` at a step. It is no `Exception`, so that the job's own `except` clauses let it pass."""


class Run:
    """What a job sees of its run. Where it runs, in a worker or in its dispatcher, is a subclass's business."""

    handler: "Handler"
    settlement: Settlement
    # Class-level defaults: most runs never set them, and a run is made for every job.
    worker_id: int | None = None
    job: Any = None
    arguments: Sequence[Any] = ()
    entered = False
    result: object = None
    outcome: Outcome | None = None
    delay: float | None = None
    reason: str | None = None
    error: BaseException | None = None
    """What the job gave to `fail`."""
    exception: BaseException | None = None
    """What the run ended with."""
    hopeless = False
    """Whether another try would end the same way."""
    has_secrets = False
    """Whether its payload has been decrypted, so that an error may quote it."""
    keeps_writes = True
    may_add_links = True
    progress_written_at: float | None = None
    progress_message = ""
    links: Sequence[Link] = ()
    queued: Sequence[Queued] = ()
    """The links and callbacks that were queued with the outcome."""
    opened_session: Session | None = None
    fetched: "Fetched | None" = None
    """Rows that were loaded for it as it was claimed."""
    stretch: "Stretch | None" = None
    open_step: str | None = None
    suspension: Step | None = None
    held: list[Parcel] | None = None
    databases: Collection[object] = ()
    loop: asyncio.AbstractEventLoop | None = None
    lost_connections: frozenset[object] = frozenset()
    _turns: Sharing | None = None

    def __init__(self, claim: Claim) -> None:
        self.claim = claim

    @property
    def job_id(self) -> int | None:
        return self.claim.id or None

    @property
    def parent_id(self) -> int | None:
        return self.job_id

    @property
    def name(self) -> str:
        return display_name(self.claim.name)

    @property
    def occasion(self) -> Occasion:
        return Occasion.load(self.claim.options)

    @property
    def batch_id(self) -> str | None:
        """The batch of a member or a callback."""
        return self.claim.batch_id or self.occasion.batch_id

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
            with _opening:  # Two of the job's threads may come first.
                if self.opened_session is None:
                    session = self.new_session()
                    keep_open(session)
                    self._shared_turns().share(session, self.loop)
                    self.opened_session = session
        return self.opened_session

    def in_turn(self, operation: Callable[..., T], *arguments: Any) -> T:
        return self._shared_turns().call(operation, *arguments)

    def _shared_turns(self) -> Sharing:
        with _opening:
            self._turns = self._turns or Sharing()
            return self._turns

    def note_lost_connection(self, database: object) -> None:
        self.lost_connections |= {database}

    # What the attempt asks of the place where it runs.

    def new_session(self) -> Session:
        raise DispatchError(f"{self.name} is called directly, so it has no session of its own. Pass it one.")

    def surroundings(self) -> AbstractContextManager[object] | None:
        """What must be entered around the job's code."""
        return None

    def off_the_clock(self) -> AbstractContextManager[None]:
        return nullcontext()

    def now(self) -> float:
        """On the database's clock, and never ahead of it."""
        return self.claim.started_at

    def is_stopping(self) -> bool:
        return False

    def finish(self) -> None:
        """The job's own code has returned. Raises if that must not count."""

    def commit(self) -> None:
        """Commit the session's writes, with the settlement if that is possible."""

    def conclude(self, error: BaseException) -> None:
        """Set the settlement of a run that raised, or pass the error on."""
        raise error

    def clean_up(self) -> None:
        """Roll back what is not committed."""
        if session := self.opened_session:
            self._turns = self.opened_session = None
            allow_closing(session)
            if sharing := Sharing.of(session):
                sharing.end()


# By the job's id(), since a frozen or slotted job cannot hold its run, and its threads may lack its context.
active_runs: dict[int, Run] = {}


def run_of(job: object) -> Run:
    if run := active_runs.get(id(job)):
        return run
    raise DispatchError(f"This {type(job).__name__} is not running. Use dispatch_sync to run it with its middleware.")
