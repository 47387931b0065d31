"""Ending a run. Everything that follows from it happens in the one transaction that the caller holds."""

from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from sqlalchemy import Connection, Double, Integer, Text, bindparam, case, cast, delete, func, insert, select, update

from artisan_py.model.job import CANCELLED, Claim, Guards, Outcome, Settlement
from artisan_py.storage.backends.statements import Answer, Prepared
from artisan_py.storage.flows import advancing
from artisan_py.storage.flows.batches import Batches
from artisan_py.storage.jobs.enqueue import JobStore
from artisan_py.storage.schema import State

_KEPT_ON_FAILURE = ("queue", "name", "payload", "options", "context", "guards", "batch_id", "chain_id")
_NO_CHANGE = SimpleNamespace(rowcount=0)


class Settler:
    def __init__(self, store: JobStore) -> None:
        self.store = store
        self._database = database = store.database
        jobs, failed, now = database.tables.jobs, database.tables.failed_jobs, database.now

        # The claim token. A job that was taken over, cleared or claimed anew no longer matches it.
        is_ours = (
            (jobs.c.id == bindparam("job"))
            & jobs.c.worker_id.is_not_distinct_from(bindparam("worker", type_=jobs.c.worker_id.type))
            & jobs.c.started_at.is_not_distinct_from(bindparam("started", type_=Double))
        )
        self._confirm = select(jobs.c.id).where(is_ours).with_for_update()
        self._delete = Prepared(delete(jobs).where(is_ours))

        attempts = jobs.c.attempts - bindparam("unentered", type_=Integer)
        cancelled = jobs.c.verdict == CANCELLED
        delay = cast(bindparam("delay"), Double)
        self._requeue = (
            update(jobs)
            .where(is_ours)
            .values(
                state=State.READY,
                worker_id=None,
                available_at=case((cancelled | delay.is_(None), jobs.c.available_at), else_=now + delay),
                attempts=attempts,
                exceptions=jobs.c.exceptions + bindparam("tried", type_=Integer),
                crashes=jobs.c.crashes + bindparam("crashed", type_=Integer),
                verdict=case((cancelled, jobs.c.verdict), else_=bindparam("new_verdict", type_=Text)),
                waiting_for=bindparam("reason", type_=Text),
                last_error=func.coalesce(bindparam("text", type_=Text), jobs.c.last_error),
                last_traceback=func.coalesce(bindparam("trace", type_=Text), jobs.c.last_traceback),
                unique_key=func.coalesce(bindparam("unique", type_=jobs.c.unique_key.type), jobs.c.unique_key),
            )
        )
        kept = [jobs.c[name] for name in (*_KEPT_ON_FAILURE, "id", "created_at", "retry_until")]
        texts = [bindparam(name, type_=Text) for name in ("kind", "text", "trace")]
        self._fail = insert(failed).from_select(
            [*(column.name for column in kept), "attempts", "failed_at", "exception", "message", "traceback"],
            select(*kept, attempts, now, *texts).where(is_ours),
        )

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.store)

    def confirm(self, connection: Connection, claim: Claim, worker_id: int | None) -> bool:
        """Whether the job is still this worker's. If so it stays so until the transaction ends."""
        return connection.scalar(self._confirm, _token(claim, worker_id)) is not None

    def settle(self, connection: Connection, settlements: Sequence[Settlement], worker_id: int | None) -> list[int]:
        """Store the outcomes, and return the ids of the jobs that were no longer this worker's.

        Locks come in one order: keys, jobs, batches. After settling a batch's member, wait for no other lock.
        """
        return self.start_settling(connection, settlements, worker_id)()

    def start_settling(
        self, connection: Connection, settlements: Sequence[Settlement], worker_id: int | None
    ) -> Answer:
        """`settle`, without waiting for a pipeline unless it has to."""
        keys = {settlement.claim.id: Guards.load(settlement.claim.guards).keys for settlement in settlements}
        blindness = self.store.keys.lock(connection, (key.number for own in keys.values() for key in own))
        changes, tied = [], []
        for settlement in settlements:
            claim = settlement.claim
            requeued = settlement.outcome in (Outcome.RETRY, Outcome.RELEASED)
            store = self._store_requeued if requeued else self._store_ended
            changes.append(change := store(connection, settlement, _token(claim, worker_id)))
            # Leaving for good checks by itself that the job is gone.
            if not requeued or change.rowcount:
                settlement.woken = self.store.keys.leave(connection, claim.id, keys[claim.id], for_good=not requeued)
            if (claim.batch_id or claim.chain_id or settlement.links) and change.rowcount:
                tied.append(settlement)
        if tied:
            advancing.follow(connection, self.batches, tied)

        def lost() -> list[int]:
            is_blind = any(blindness())
            for settlement in settlements:
                settlement.may_have_missed_waiters = is_blind
            return [one.claim.id for one, change in zip(settlements, changes, strict=True) if not change.rowcount]

        return lost

    def _store_requeued(self, connection: Connection, settlement: Settlement, token: dict[str, Any]) -> Any:
        unique, failure = Guards.load(settlement.claim.guards).unique, settlement.failure
        values = {
            "delay": settlement.delay,
            "unentered": int(not settlement.entered),
            "tried": int(settlement.outcome is Outcome.RETRY and not settlement.crashed),
            "crashed": int(settlement.crashed),
            "new_verdict": settlement.verdict,
            "reason": settlement.reason,
            "text": failure and f"{failure.exception}: {failure.message}",
            "trace": failure and failure.traceback,
            # A job that is unique until processing, and was held back before `handle`, is unique again.
            "unique": unique.number if unique and not (settlement.entered or settlement.claim.verdict) else None,
        }
        return connection.execute(self._requeue, token | values)

    def _store_ended(self, connection: Connection, settlement: Settlement, token: dict[str, Any]) -> Any:
        claim, statuses = settlement.claim, self._database.tables.job_statuses
        if settlement.outcome is Outcome.FAIL:
            if connection.scalar(self._confirm, token) is None:
                return _NO_CHANGE
            assert settlement.failure is not None
            kind, text, trace = settlement.failure
            values = {"unentered": int(not settlement.entered), "kind": kind, "text": text, "trace": trace}
            connection.execute(self._fail, token | values)
        deletion = self._delete.run(connection, token)
        may_have_status = settlement.outcome is not Outcome.FAIL and (settlement.has_status or claim.attempts > 1)
        if settlement.result is not None and deletion.rowcount:
            result, seconds = settlement.result
            row = {
                "name": claim.name,
                "queue": claim.queue,
                "result": result,
                "expires_at": self._database.now + seconds,
            }
            upsert = self._database.upsert(statuses).values(job_id=claim.id, **row)
            connection.execute(upsert.on_conflict_do_update(index_elements=["job_id"], set_=row))
        elif may_have_status and deletion.rowcount:
            connection.execute(delete(statuses).where(statuses.c.job_id == claim.id))
        return deletion


def _token(claim: Claim, worker_id: int | None) -> dict[str, Any]:
    return {"job": claim.id, "worker": worker_id, "started": claim.started_at}
