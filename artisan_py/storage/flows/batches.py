"""Counting a batch's jobs, and queueing its callbacks.

Every member's settle needs the batch's row. So that row is the last lock a transaction takes, and none holds it while
a user's code runs: `add` leaves it alone, and notes its counts in `job_links` for the next settle to take over.
"""

import json
import secrets
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    ColumnElement,
    Connection,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    update,
)

from artisan_py.model.job import Caught, NewJob, Occasion, Verdict
from artisan_py.storage.backends.statements import Prepared
from artisan_py.storage.flows.chains import Chains
from artisan_py.storage.jobs.enqueue import JobStore
from artisan_py.storage.schema import State

BATCH_CANCELLED = Verdict("skip", "its batch was cancelled").dump()

FailedRows = Sequence[tuple[int, str | None, str | None]]
"""Failed jobs as (job id, batch id, chain id)."""


@dataclass
class BatchOptions:
    allow_failures: bool = False
    queue: str | None = None
    callbacks: dict[str, Sequence[Sequence[Any]]] = field(default_factory=dict)
    """By "then", "catch" and "finally". Queueing them takes them out, so that none is queued twice."""
    halted: bool = False
    """Whether the batch was cancelled, so that it takes no jobs and only members that are retried since may start."""
    stragglers: list[int] | None = None
    """Once a member of a halted batch is retried: the few others that were not marked as skipped by then."""

    @property
    def halts_all(self) -> bool:
        return self.halted and self.stragglers is None

    def dump(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def load(cls, text: str) -> "BatchOptions":
        return cls(**json.loads(text))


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
    def __init__(self, store: JobStore) -> None:
        self._store, self._database = store, store.database
        self.chains = Chains(store)
        tables, now = store.database.tables, store.database.now
        batches, links, self._jobs = tables.job_batches, tables.job_links, tables.jobs
        self._batches, self._links = batches, links

        batch_id = bindparam("batch", type_=Text)
        this = batches.c.id == batch_id
        self._lock = select(batches.c.pending_jobs, batches.c.failed_jobs, batches.c.cancelled_at).where(this)
        self._lock = self._lock.with_for_update()
        self._options = select(batches.c.options).where(this)
        # A retry queues a job anew, so a member that is older than the cancellation has not been retried since.
        created_at = select(self._jobs.c.created_at).where(self._jobs.c.id == bindparam("job", type_=BigInteger))
        halt = self._options.add_columns(created_at.scalar_subquery() < batches.c.cancelled_at)
        self._halt = Prepared(halt.where(batches.c.cancelled_at.is_not(None)))
        self._take_additions = delete(links).where(links.c.chain_id == batch_id).returning(links.c.job)

        def since(column: Any, condition: str) -> Any:
            return case((bindparam(condition, type_=Boolean), func.coalesce(column, now)))

        self._update = (
            update(batches)
            .where(this)
            .values(
                total_jobs=batches.c.total_jobs + bindparam("added"),
                pending_jobs=bindparam("pending"),
                failed_jobs=bindparam("failed"),
                options=func.coalesce(bindparam("new_options", type_=Text), batches.c.options),
                cancelled_at=since(batches.c.cancelled_at, "cancelled"),
                finished_at=since(batches.c.finished_at, "finished"),
            )
        )

    def create(
        self, connection: Connection, batch_id: str, name: str, options: BatchOptions, jobs: Iterable[NewJob]
    ) -> None:
        row = {"id": batch_id, "name": name, "options": options.dump(), "created_at": self._database.now}
        connection.execute(insert(self._batches).values(row))
        total, pending, _ = self.chains.insert(connection, jobs)
        self.apply(connection, {batch_id: BatchChange(total, pending)})

    def add(self, connection: Connection, batch_id: str, jobs: Iterable[NewJob]) -> None:
        total, pending, _ = self.chains.insert(connection, jobs)
        if total:
            addition = {"chain_id": batch_id, "position": secrets.randbits(63), "job": json.dumps([total, pending])}
            connection.execute(insert(self._links), addition)

    def cancel(self, connection: Connection, batch_id: str) -> bool:
        """False if this connection sees no such batch."""
        row = connection.execute(self._lock, {"batch": batch_id}).first()
        if row is None:
            return False
        has_additions = select(self._links.c.position).where(self._links.c.chain_id == batch_id).limit(1)
        if row.pending_jobs or connection.scalar(has_additions) is not None:
            self.apply(connection, {batch_id: BatchChange(cancels=True)})
        return True

    def options(self, connection: Connection, batch_id: str) -> BatchOptions | None:
        text = connection.scalar(self._options, {"batch": batch_id})
        return BatchOptions.load(text) if text else None

    def halts(self, batch_id: str, job_id: int) -> bool:
        """The last word before a member starts. Cancelling passes over the rows that others are moving just then."""
        member = {"batch": batch_id, "job": job_id}
        for text, predates in self._database.read(lambda connection: self._halt.run(connection, member).fetchall()):
            options = BatchOptions.load(text)
            return options.halted and (options.stragglers is None or job_id in options.stragglers or bool(predates))
        return False

    def apply(self, connection: Connection, changes: Mapping[str, BatchChange]) -> None:
        """Call it last in a transaction, and once. Nothing here waits for any lock but the batches', in order."""
        rows = {batch_id: connection.execute(self._lock, {"batch": batch_id}).first() for batch_id in sorted(changes)}
        for batch_id, row in rows.items():
            if row is not None:  # Otherwise it was pruned, and its jobs go on by themselves.
                self._apply(connection, batch_id, changes[batch_id], row[0], row[1], row[2] is not None)

    def _apply(
        self, connection: Connection, batch_id: str, change: BatchChange, pending: int, failed: int, cancelled: bool
    ) -> None:
        additions = [json.loads(text) for text in connection.scalars(self._take_additions, {"batch": batch_id})]
        added = change.total + sum(total for total, _ in additions)
        pending += change.pending + sum(count for _, count in additions)
        failed += change.failed
        options = None
        may_escape = cancelled and bool(change.ran or additions)
        if change.caught or change.cancels or change.retried or may_escape or not pending:
            options = self.options(connection, batch_id)
        stops = bool(options and change.caught and not options.allow_failures and not cancelled)
        cancelled = cancelled or stops or change.cancels
        if options:
            if (stops or change.cancels) and not options.halts_all:
                options.halted, options.stragglers, may_escape = True, None, True
            if options.halted and pending and (may_escape or change.retried):
                self._enforce_halt(connection, batch_id, options, change)
            for moment in moments(bool(change.caught), pending, failed, cancelled):
                occasion = Occasion(batch_id, change.caught if moment == "catch" else None)
                for callback in options.callbacks.pop(moment, ()):
                    self._store.insert(connection, occasion.given_to(NewJob(*callback)))
        counts = {"added": added, "pending": pending, "failed": failed, "cancelled": cancelled, "finished": not pending}
        connection.execute(self._update, {"batch": batch_id, "new_options": options and options.dump(), **counts})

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
        skipped = {"verdict": BATCH_CANCELLED, "state": State.READY, "waiting_for": None, "unique_key": None}
        connection.execute(update(jobs).where(jobs.c.id.in_(unstarted)).values(available_at=due, **skipped))


def moments(has_just_failed: bool, pending: int, failed: int, cancelled: bool) -> list[str]:
    """Which callbacks are due, in order."""
    due = {"catch": has_just_failed, "then": not (pending or failed or cancelled), "finally": not pending}
    return [moment for moment, is_due in due.items() if is_due]


def after_retry(connection: Connection, store: JobStore, rows: FailedRows) -> None:
    """These jobs are queued again, and the links behind them pending again. Call it last in the transaction."""
    batches = Batches(store)
    changes: defaultdict[str, BatchChange] = defaultdict(BatchChange)
    for job_id, batch_id, chain_id in rows:
        if batch_id:
            changes[batch_id].retried.append(job_id)
            changes[batch_id].failed -= 1
            changes[batch_id].pending += 1 + (batches.chains.remaining(connection, chain_id) if chain_id else 0)
    batches.apply(connection, changes)


def after_forget(connection: Connection, store: JobStore, rows: FailedRows) -> None:
    """These jobs are gone for good, and so are the links behind them. Their batches still count them as failed."""
    chains = Chains(store)
    for _, _, chain_id in rows:
        if chain_id:
            chains.end(connection, chain_id)
