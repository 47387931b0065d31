"""Counting a batch's jobs, and queueing its callbacks.

Every member's settle needs the batch's row. So that row is the last lock a transaction takes, and none holds it while
a user's code runs: `add` leaves it alone, and notes its counts in `job_links` for the next settle to take over.

Each cancellation has an id. No member starts while its batch has one, unless a retry has spared it from that very one.
"""

import itertools
import logging
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import Boolean, Connection, Integer, Text, bindparam, case, func, insert, select, update

from artisan_py.errors import JobCancelledError
from artisan_py.model import records
from artisan_py.model.flows import (
    Addition,
    BatchOptions,
    Caught,
    LinkedBatch,
    Occasion,
    before_id,
    is_catch,
    members_id,
    new_id,
    spared_from,
)
from artisan_py.model.job import Claim, NewJob
from artisan_py.model.outcome import BATCH_CANCELLED
from artisan_py.storage.backends.statements import ForRows, Prepared
from artisan_py.storage.database import Database
from artisan_py.storage.flows.chains import Baton, Chains
from artisan_py.storage.flows.skipped import SkippedMembers

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions

logger = logging.getLogger("artisan_py.worker")

Chunks = Iterable[Sequence[NewJob]]

_CANCELLED = Caught(None, "Batch", JobCancelledError.__name__, "The batch was cancelled.")


@dataclass
class BatchChange:
    """What one transaction does to one batch."""

    total: int = 0
    pending: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0
    """How many of the failed members were cancelled."""
    passed: int = 0
    """Members that had their turn and did not fail."""
    failures: list[Caught] = field(default_factory=list)
    ended_before: list[int] = field(default_factory=list)
    """The `before` callbacks that have ended."""
    cancels: bool = False
    clears: bool = False
    has_skipped: bool = False
    """Whether there may be skipped members, which go back into the queue unless the batch is cancelled."""
    spared_from: set[str | None] = field(default_factory=set)
    """The cancellations that the members concerned were spared from, with None for the others."""
    requeued: int = 0
    """Set by `apply`."""


@dataclass
class _Row:
    id: str
    pending_jobs: int
    failed_jobs: int
    cancellation: str | None
    chain_id: str | None
    reports_progress: bool


class Batches:
    def __init__(self, database: Database, chains: Chains) -> None:
        self._database, self._chains, self._links = database, chains, chains.links
        self._batches = batches = database.tables.job_batches
        self.skipped = SkippedMembers(database, chains)
        this = batches.c.id == bindparam("batch", type_=Text)
        self._lock = Prepared(select(*batches.c[tuple(_Row.__annotations__)]).where(this).with_for_update(), "batch")
        self._options = select(batches.c.options).where(this)
        cancelled = select(batches.c.id, batches.c.cancellation).where(batches.c.cancellation.is_not(None))
        among = database.backend.among
        self._cancelled = ForRows(
            database.backend, lambda row: cancelled.where(among(batches.c.id, select(row.id))), id=Text
        )

        def since(column: Any, condition: str) -> Any:
            return case((bindparam(condition, type_=Boolean), func.coalesce(column, database.now)))

        self._update = Prepared(
            update(batches)
            .where(this)
            .values(
                total_jobs=batches.c.total_jobs + bindparam("added"),
                done_jobs=batches.c.done_jobs + bindparam("done"),
                cancelled_jobs=batches.c.cancelled_jobs + bindparam("called_off"),
                pending_jobs=bindparam("pending", type_=Integer),
                failed_jobs=bindparam("failed", type_=Integer),
                cancellation=bindparam("halt", type_=Text),
                chain_id=bindparam("chain", type_=Text),
                options=func.coalesce(bindparam("new_options", type_=Text), batches.c.options),
                cancelled_at=since(batches.c.cancelled_at, "cancelled"),
                finished_at=since(batches.c.finished_at, "finished"),
            ),
            *("batch", "added", "done", "called_off", "pending", "failed"),
            *("halt", "chain", "new_options", "cancelled", "finished"),
        )

    def create(self, transitions: "Transitions", batch_id: str, name: str, options: BatchOptions, jobs: Chunks) -> None:
        self._create(transitions, LinkedBatch(batch_id, name, options.dump()), jobs, None, 0.0)

    def insert(self, connection: Connection, batch_id: str, name: str, options: BatchOptions, **columns: Any) -> None:
        """Only the row."""
        row = {"id": batch_id, "name": name, "options": options.dump(), "created_at": self._database.now}
        inserting = insert(self._batches).values(reports_progress="progress" in options.callbacks, **columns)
        connection.execute(inserting.values(row))

    def begin_link(
        self, transitions: "Transitions", batch: LinkedBatch, chain_id: str, delay: float
    ) -> tuple[int | None, bool]:
        """Create the batch that a chain has reached. Returns its first job's id, and whether the chain is past it."""
        rows = self._links.take_members(transitions.connection, chain_id)
        return self._create(transitions, batch, _as_members(rows, batch.id), chain_id, delay)

    def add(self, transitions: "Transitions", batch_id: str, jobs: Chunks) -> None:
        total, pending, _ = self._chains.start(transitions, jobs)
        if total:
            counts = records.dump(Addition(total, pending))
            self._links.keep(transitions.connection, [(batch_id, secrets.randbits(63), counts)])
            while self.skip_some(transitions, batch_id):
                pass

    def cancel(self, transitions: "Transitions", batch_id: str) -> bool:
        """False if this connection sees no such batch. Follow it with `skip_some`, until that gives False."""
        connection, batches = transitions.connection, self._batches
        if not self._lock.ask(connection, batch_id)():
            return False
        is_open = connection.scalar(select(batches.c.finished_at.is_(None)).where(batches.c.id == batch_id))
        if is_open or self._links.positions(connection, [batch_id])[batch_id]:
            self.apply(transitions, {batch_id: BatchChange(cancels=True)})
        return True

    def skip_some(self, transitions: "Transitions", batch_id: str) -> bool:
        """Hurry a chunk of members out of the queue if the batch is cancelled, and say whether there may be more."""
        cancellation = self.cancellations(transitions.connection, [batch_id]).get(batch_id)
        return cancellation is not None and self.skipped.mark_some(transitions, batch_id, cancellation)

    def reopen(self, connection: Connection, batch_id: str) -> bool:
        """Lift the cancellation, if there is one. Follow it with `requeue_some`, until that gives 0."""
        batches = self._batches
        reopening = update(batches).where(batches.c.id == batch_id, batches.c.cancellation.is_not(None))
        return connection.execute(reopening.values(cancellation=None, cancelled_at=None, finished_at=None)).rowcount > 0

    def requeue_some(self, transitions: "Transitions", batch_id: str) -> int:
        self.apply(transitions, {batch_id: (change := BatchChange(has_skipped=True))})
        return change.requeued

    def options(self, connection: Connection, batch_id: str, waits_for: Sequence[int] = ()) -> BatchOptions | None:
        """Never raises, since that would undo a member's end. In place of corrupt ones, a last callback fails."""
        text = connection.scalar(self._options, {"batch": batch_id})
        try:
            return None if text is None else BatchOptions.load(text)
        except records.UNREADABLE:
            logger.error("The options of the batch %s are corrupt. It goes on without its callbacks.", batch_id)
            return BatchOptions(callbacks={"finally": [NewJob.corrupt(text)._asdict()]}, waits_for=list(waits_for))

    def cancellations(self, connection: Connection, batch_ids: Iterable[str | None]) -> dict[str | None, str]:
        return dict(self._cancelled.ask(connection, [(one,) for one in set(batch_ids) if one])())

    def with_halts(self, connection: Connection, claims: list[Claim]) -> list[Claim]:
        """The last word before members start. Marking takes a chunk at a time, and passes over rows that are locked."""
        cancelled = self.cancellations(connection, (claim.batch_id for claim in claims if not claim.verdict))
        return [
            claim._replace(verdict=BATCH_CANCELLED.dump())
            if not claim.verdict and claim.batch_id in cancelled and spared_from(claim) != cancelled[claim.batch_id]
            else claim
            for claim in claims
        ]

    def apply(self, transitions: "Transitions", changes: Mapping[str, BatchChange]) -> None:
        """Call it last in a transaction, and once. Nothing here waits for any lock but the batches', in order."""
        self._chains.advance(transitions, dict.fromkeys(self._count(transitions, changes), Baton()))

    def _create(
        self, transitions: "Transitions", batch: LinkedBatch, jobs: Chunks, chain_id: str | None, delay: float
    ) -> tuple[int | None, bool]:
        connection, options = transitions.connection, BatchOptions.load(batch.options)
        before = [
            job._replace(chain_id=before_id(batch.id), delay=max(job.delay, delay))
            for job in options.take("before", Occasion(batch.id))
        ]
        options.waits_for = list(filter(None, transitions.enqueue(before)))
        self.insert(connection, batch.id, batch.name, options, chain_id=chain_id)
        first_id: int | None
        if options.waits_for:
            total = pending = self._hold_back(connection, batch.id, jobs)
            first_id = options.waits_for[0]
        else:
            total, pending, first_id = self._chains.start(transitions, jobs, delay)
        return first_id, bool(self._count(transitions, {batch.id: BatchChange(total, pending)}))

    def _hold_back(self, connection: Connection, batch_id: str, chunks: Chunks) -> int:
        """Keep the members until the `before` callbacks have ended, and count them."""
        total, positions = 0, itertools.count()
        for jobs in chunks:
            self._links.keep(connection, [(members_id(batch_id), next(positions), records.dump(job)) for job in jobs])
            total += sum(not is_catch(job) for job in jobs)
        return total

    def _count(self, transitions: "Transitions", changes: Mapping[str, BatchChange]) -> list[str]:
        """Returns the chains that may go on, since the batch that was their link is over."""
        connection, ordered, going_on = transitions.connection, sorted(changes), []
        locked = [self._lock.ask(connection, batch_id) for batch_id in ordered]
        miscounted = set()
        for batch_id, _, text in self._links.take_all(connection, ordered)():
            change = changes[batch_id]
            try:
                added = records.load(Addition, text)
                change.total, change.pending = change.total + added.total, change.pending + added.pending
            except records.UNREADABLE:
                miscounted.add(batch_id)
            change.spared_from.add(None)
        for batch_id, answer in zip(ordered, locked, strict=True):
            if found := answer():
                batch = _Row(*found[0])
                if batch_id in miscounted:
                    self._recount(connection, batch, changes[batch_id])
                going_on += self._apply(transitions, batch, changes[batch_id])
            elif changes[batch_id].has_skipped:
                # The batch was pruned. Its jobs go on by themselves, but nothing can bring back those that are skipped.
                self.skipped.discard(connection, batch_id)
        return going_on

    def _recount(self, connection: Connection, batch: _Row, change: BatchChange) -> None:
        """Make up for an addition whose counts are corrupt, or the batch would end before its members do."""
        logger.error("An addition to the batch %s is corrupt. Its members are counted again.", batch.id)
        jobs, links = self._database.tables.jobs, self._database.tables.job_links
        is_member = jobs.c.batch_id == batch.id
        is_link = links.c.chain_id.in_(select(jobs.c.chain_id).where(is_member))
        members, behind = (select(func.count()).where(one).scalar_subquery() for one in (is_member, is_link))
        pending = connection.execute(select(members + behind)).scalar_one()
        uncounted = max(0, pending - batch.pending_jobs - change.pending)
        change.total, change.pending = change.total + uncounted, change.pending + uncounted

    def _apply(self, transitions: "Transitions", batch: _Row, change: BatchChange) -> list[str]:
        connection, options, going_on = transitions.connection, None, []
        batch.pending_jobs += change.pending
        batch.failed_jobs += change.failed
        is_eventful = change.failures or change.cancels or change.clears or change.ended_before
        if is_eventful or not batch.pending_jobs or (change.passed and batch.reports_progress):
            options = self.options(connection, batch.id, change.ended_before)
        if options:
            self._stop_or_start(transitions, batch, change, options)
        if not batch.cancellation and (change.has_skipped or not batch.pending_jobs):
            change.requeued = self.skipped.requeue_some(transitions, batch.id)
            batch.pending_jobs += change.requeued
        elif batch.cancellation and batch.pending_jobs and change.spared_from - {batch.cancellation}:
            # Each member that is marked here comes back here when it is skipped, and has the next chunk marked.
            self.skipped.mark_some(transitions, batch.id, batch.cancellation)
        is_over = bool(options and not batch.pending_jobs and not options.waits_for)
        if options:
            if is_over and options.has_lost_jobs:
                batch.cancellation = batch.cancellation or new_id()
            transitions.enqueue(_callbacks(batch, change, options, is_over))
            going_on = self._tell_chain(transitions, batch, change, options, is_over)
        self._update.ask(
            *(connection, batch.id, change.total, change.done, change.cancelled, batch.pending_jobs, batch.failed_jobs),
            *(batch.cancellation, batch.chain_id, options and options.dump(), bool(batch.cancellation), is_over),
        )
        return going_on

    def _stop_or_start(
        self, transitions: "Transitions", batch: _Row, change: BatchChange, options: BatchOptions
    ) -> None:
        options.has_lost_jobs |= change.clears
        fails = change.failures and not options.allow_failures and not batch.cancellation
        if change.cancels or change.clears or fails:
            if not batch.cancellation:
                options.cancelled_because, options.cancelled_by = _why_cancelled(change)
            batch.cancellation = new_id()
            change.spared_from.add(None)
        if options.waits_for:
            options.waits_for = [job_id for job_id in options.waits_for if job_id not in change.ended_before]
            if not options.waits_for:
                rows = self._links.take_members(transitions.connection, members_id(batch.id))
                total, pending, _ = self._chains.start(transitions, _as_members(rows, batch.id))
                batch.pending_jobs -= total - pending
                change.spared_from.add(None)

    def _tell_chain(
        self, transitions: "Transitions", batch: _Row, change: BatchChange, options: BatchOptions, is_over: bool
    ) -> list[str]:
        """For a batch that is a link. Returns its chain if that may go on."""
        if not (chain_id := batch.chain_id):
            return []
        if options.has_lost_jobs:
            batch.chain_id = None
            self._chains.end(transitions.connection, [chain_id])
        elif change.failures and not options.allow_failures:
            self._chains.catch(transitions, {chain_id: Occasion(batch.id, change.failures[0])})
        elif is_over and batch.cancellation:
            self._chains.catch(transitions, {chain_id: Occasion(batch.id, _CANCELLED)})
        elif is_over and (options.allow_failures or not batch.failed_jobs):
            batch.chain_id = None
            return [chain_id]
        return []


def _why_cancelled(change: BatchChange) -> tuple[str, int | None]:
    if change.clears:
        return "its jobs were cleared from the queue", None
    if change.cancels:
        return "an operator or its own code asked for it", None
    caught = change.failures[0]
    fate = "was cancelled" if caught.exception == _CANCELLED.exception else f"failed with {caught.exception}"
    return f"{caught.name} {fate}", caught.job_id


def _callbacks(batch: _Row, change: BatchChange, options: BatchOptions, is_over: bool) -> list[NewJob]:
    occasion, failures = Occasion(batch.id), [Occasion(batch.id, caught) for caught in change.failures]
    due = options.give("progress", occasion) * (change.passed + len(failures) * options.allow_failures)
    due += [job for failure in failures for job in options.give("failure", failure)]
    if failures:
        due += options.take("catch", failures[0])
    if is_over and not batch.failed_jobs and not batch.cancellation:
        due += options.take("then", occasion)
    return due + options.take("finally", occasion) if is_over else due


def _as_members(chunks: Chunks, batch_id: str) -> Chunks:
    """A row that is corrupt has lost its batch, which must still hear of its failure."""
    return (
        [job if job.batch_id or is_catch(job) else job._replace(batch_id=batch_id) for job in jobs] for jobs in chunks
    )
