"""Counting a batch's jobs, and queueing its callbacks.

Every member's settle needs the batch's row. So that row is the last lock a transaction takes, and none holds it while
a user's code runs: `add` leaves it alone, and notes its counts in `job_links` for the next settle to take over.
"""

import json
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Integer,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from artisan_py.model.flows import BatchOptions, Caught, Occasion
from artisan_py.model.job import Claim, NewJob
from artisan_py.model.outcome import BATCH_CANCELLED
from artisan_py.storage.backends.statements import ForRows, Prepared
from artisan_py.storage.database import Database
from artisan_py.storage.flows.chains import Chains
from artisan_py.storage.schema import State

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions

Chunks = Iterable[Sequence[NewJob]]


@dataclass
class BatchChange:
    """What one transaction does to one batch."""

    total: int = 0
    pending: int = 0
    failed: int = 0
    caught: Caught | None = None
    cancels: bool = False
    retried: list[int] = field(default_factory=list)
    ran: dict[int, str | None] = field(default_factory=dict)
    """The members, with their chains, that may have queued what an earlier cancellation did not see."""


class Batches:
    def __init__(self, database: Database, chains: Chains) -> None:
        self._database, self._chains = database, chains
        batches, links, self._jobs = database.tables.job_batches, database.tables.job_links, database.tables.jobs
        self._batches, self._links = batches, links
        batch_id = bindparam("batch", type_=Text)
        this, counts = batches.c.id == batch_id, (batches.c.pending_jobs, batches.c.failed_jobs, batches.c.cancelled_at)
        self._lock = Prepared(select(*counts).where(this).with_for_update(), "batch")
        self._options = select(batches.c.options).where(this)
        self._take_additions = Prepared(
            delete(links).where(links.c.chain_id == batch_id).returning(links.c.job), "batch"
        )
        cancelled = select(batches.c.id, batches.c.options, batches.c.cancelled_at).where(counts[2].is_not(None))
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
                pending_jobs=bindparam("pending", type_=Integer),
                failed_jobs=bindparam("failed", type_=Integer),
                options=func.coalesce(bindparam("new_options", type_=Text), batches.c.options),
                cancelled_at=since(batches.c.cancelled_at, "cancelled"),
                finished_at=since(batches.c.finished_at, "finished"),
            ),
            *("batch", "added", "pending", "failed", "new_options", "cancelled", "finished"),
        )

    def create(self, transitions: "Transitions", batch_id: str, name: str, options: BatchOptions, jobs: Chunks) -> None:
        row = {"id": batch_id, "name": name, "options": options.dump(), "created_at": self._database.now}
        transitions.connection.execute(insert(self._batches).values(row))
        total, pending, _ = self._chains.start(transitions, jobs)
        self.apply(transitions, {batch_id: BatchChange(total, pending)})

    def add(self, transitions: "Transitions", batch_id: str, jobs: Chunks) -> None:
        # What is added after a cancellation would pass for retried.
        if (self.options(transitions.connection, batch_id) or BatchOptions()).halted:
            return
        total, pending, _ = self._chains.start(transitions, jobs)
        if total:
            counts = json.dumps({"total": total, "pending": pending})
            addition = {"chain_id": batch_id, "position": secrets.randbits(63), "job": counts}
            transitions.connection.execute(insert(self._links), addition)

    def cancel(self, transitions: "Transitions", batch_id: str) -> bool:
        """False if this connection sees no such batch."""
        has_additions = select(self._links.c.position).where(self._links.c.chain_id == batch_id).limit(1)
        for pending, *_ in self._lock.ask(transitions.connection, batch_id)():
            if pending or transitions.connection.scalar(has_additions) is not None:
                self.apply(transitions, {batch_id: BatchChange(cancels=True)})
            return True
        return False

    def options(self, connection: Connection, batch_id: str) -> BatchOptions | None:
        text = connection.scalar(self._options, {"batch": batch_id})
        return BatchOptions.load(text) if text else None

    def with_halts(self, connection: Connection, claims: list[Claim]) -> list[Claim]:
        """The last word before members start. Cancelling passes over the rows that others are moving just then."""
        jobs, halted = self._jobs, set[int]()
        batch_ids = {(claim.batch_id,) for claim in claims if claim.batch_id and not claim.verdict}
        for batch_id, text, cancelled_at in self._cancelled.ask(connection, list(batch_ids))():
            options = BatchOptions.load(text)
            members = {claim.id for claim in claims if claim.batch_id == batch_id and not claim.verdict}
            if options.halted and options.stragglers is None:
                halted |= members
            elif options.halted:
                # A retry queues a job anew, so a member that is older than the cancellation has not been retried since.
                older = select(jobs.c.id).where(jobs.c.id.in_(members), jobs.c.created_at < cancelled_at)
                halted.update(connection.scalars(older), members.intersection(options.stragglers or ()))
        return [claim._replace(verdict=BATCH_CANCELLED.dump()) if claim.id in halted else claim for claim in claims]

    def apply(self, transitions: "Transitions", changes: Mapping[str, BatchChange]) -> None:
        """Call it last in a transaction, and once. Nothing here waits for any lock but the batches', in order."""
        connection, ordered = transitions.connection, sorted(changes)
        rows = [self._lock.ask(connection, batch) for batch in ordered]
        additions = [self._take_additions.ask(connection, batch) for batch in ordered]
        for batch_id, row, added in zip(ordered, rows, additions, strict=True):
            # A batch that has no row was pruned, and its jobs go on by themselves.
            for pending, failed, cancelled_at in row():
                change = changes[batch_id]
                for (text,) in added():
                    counts = json.loads(text)
                    change.total, change.pending = change.total + counts["total"], change.pending + counts["pending"]
                pending, failed = pending + change.pending, failed + change.failed
                self._apply(transitions, batch_id, change, pending, failed, cancelled_at is not None, bool(added()))

    def _apply(
        self,
        transitions: "Transitions",
        batch_id: str,
        change: BatchChange,
        pending: int,
        failed: int,
        cancelled: bool,
        has_grown: bool,
    ) -> None:
        connection, options = transitions.connection, None
        may_escape = cancelled and (bool(change.ran) or has_grown)
        if change.caught or change.cancels or change.retried or may_escape or not pending:
            options = self.options(connection, batch_id)
        if options:
            if change.cancels or (change.caught and not options.allow_failures and not cancelled):
                cancelled = True
                if not options.halted or options.stragglers is not None:
                    options.halted, options.stragglers, may_escape = True, None, True
            if options.halted and pending and (may_escape or change.retried):
                self._enforce_halt(connection, batch_id, options, change)
                transitions.has_readied = True
            due = {"catch": change.caught, "then": not (pending or failed or cancelled), "finally": not pending}
            callbacks = [
                Occasion(batch_id, change.caught if moment == "catch" else None).given_to(NewJob.load(json.dumps(job)))
                for moment, is_due in due.items()
                for job in (options.callbacks.pop(moment, ()) if is_due else ())
            ]
            transitions.enqueue(callbacks)
        self._update.ask(
            connection, batch_id, change.total, pending, failed, options and options.dump(), cancelled, not pending
        )

    def _enforce_halt(self, connection: Connection, batch_id: str, options: BatchOptions, change: BatchChange) -> None:
        jobs = self._jobs
        if change.retried:
            if options.stragglers is None:
                unmarked = select(jobs.c.id).where(jobs.c.batch_id == batch_id, jobs.c.verdict.is_(None))
                options.stragglers = list(connection.scalars(unmarked))
            options.stragglers = sorted(set(options.stragglers).difference(change.retried))
        if options.stragglers is None:
            self._skip_unstarted(connection, batch_id)
        elif change.retried or not change.ran.keys().isdisjoint(options.stragglers):
            chains = [chain_id for job_id in options.stragglers if (chain_id := change.ran.get(job_id))]
            self._skip_unstarted(connection, batch_id, jobs.c.id.in_(options.stragglers) | jobs.c.chain_id.in_(chains))

    def _skip_unstarted(self, connection: Connection, batch_id: str, *only: ColumnElement[bool]) -> None:
        """Make them due, with a verdict. Deleting them here would need their keys' locks, which come before ours."""
        jobs, now = self._jobs, self._database.now
        unstarted = select(jobs.c.id).where(
            jobs.c.batch_id == batch_id, jobs.c.worker_id.is_(None), jobs.c.verdict.is_(None), *only
        )
        unstarted = unstarted.with_for_update(key_share=True, skip_locked=True).correlate(None)
        due = case((jobs.c.available_at > now, now), else_=jobs.c.available_at)
        skipped = {"verdict": BATCH_CANCELLED.dump(), "state": State.READY, "waiting_for": None, "unique_key": None}
        connection.execute(update(jobs).where(jobs.c.id.in_(unstarted)).values(available_at=due, **skipped))
