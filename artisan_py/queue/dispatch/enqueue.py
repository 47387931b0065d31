"""The way into the queue's database. It alone decides whether jobs join a transaction, are held, or commit at once."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

from sqlalchemy import Connection

from artisan_py import tracing
from artisan_py.model.parcel import Parcel
from artisan_py.model.scope import job_scope
from artisan_py.orm import write_lock
from artisan_py.orm.caller import joining, requests, subtasks, tracking
from artisan_py.orm.caller.joining import Caller
from artisan_py.orm.caller.transactions import Work, work_of
from artisan_py.orm.job.sharing import hold_for_job
from artisan_py.payload import display_name
from artisan_py.queue.dispatch.holds import Hold, Holds
from artisan_py.queue.dispatch.receiver import Receipt, Receiver
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.queue.status import JobStatus
from artisan_py.queue.steps.events import ShouldWakeJobs, to_store
from artisan_py.storage.jobs.transitions import Transitions

T = TypeVar("T")


class DatabaseReceiver(Receiver):
    stores_jobs = True

    @cached_property
    def _holds(self) -> Holds:
        return Holds(self.queue.store, self.queue.lease)

    @tracing.as_dispatch
    def receive(self, submission: Submission) -> Receipt:
        return subtasks.as_owner(self._receive, submission)

    def _receive(self, submission: Submission) -> Receipt:
        composer = self.composer()
        parcel = composer.parcel(submission)
        if submission.session is None and not composer.references.sessions and joining.is_in_none():
            return self._commit(parcel)
        return self.queue.sessions.in_turn(self._place, parcel, submission.session, composer.references.sessions)

    def store_event(self, event: ShouldWakeJobs) -> None:
        subtasks.as_owner(self._store_event, event)

    def _store_event(self, event: ShouldWakeJobs) -> None:
        references = self.composer().references
        parcel = Parcel((), is_flow=True, event=to_store(event, references))
        self.queue.sessions.in_turn(self._place, parcel, None, references.sessions)

    def _place(self, parcel: Parcel, session: Any, carried: Any) -> Receipt:
        sessions, database, scope = self.queue.sessions, self.queue.store.database, job_scope.get()
        if caller := sessions.caller(session, carried):
            if caller.is_a_job:
                return self._hold_for_job(parcel)
            return (self._join if caller.is_on(database.identity) else self._follow)(parcel, caller)
        is_detached, before_response = joining.is_detached(session), None
        if not is_detached and scope and scope.held is not None:
            return self._hold_for_job(parcel)
        if not is_detached and not scope:
            before_response = requests.when_response_starts()
        for caller, work in joining.open_transactions(database.identity):
            if write_lock.is_open(work) and (
                receipt := self._slip_in(parcel, caller, work, is_detached, before_response)
            ):
                return receipt
            work.is_overtaken = True
        for caller, work in joining.open_transactions(sessions.source.identity) if before_response else ():
            if caller.session and not work.is_no_transaction():
                return self._hold_for_request(parcel, caller, work, before_response)
        return self._commit(parcel)

    def _commit(self, parcel: Parcel) -> Receipt:
        store, only = self.queue.store, parcel.only
        if only is None:
            return store.change(partial(self._insert, parcel))
        # Only short transactions of our own are exclusive, so producers may wait for each other there.
        write = store.database.write if only.guards else store.database.write_alone
        [job_id] = store.change(lambda transitions: transitions.enqueue([only], exclusive=True), write)
        return Receipt(int(job_id is not None), job_id)

    def _join(self, parcel: Parcel, caller: Caller) -> Receipt:
        store = self.queue.store

        def join(connection: Connection) -> tuple[Receipt, Transitions]:
            transitions, work = Transitions(store, connection), work_of(connection)
            receipt = self._insert(parcel, transitions)
            work.carries_jobs = True
            work.before_commit.add(store.ring)
            if transitions.undelivered:
                work.when_committed.append((work.depth, transitions.wake_workers))
            if caller.implicit:
                work.note_implicit_job(_describe(parcel))
            return receipt, transitions

        receipt, transitions = self.queue.sessions.on_queue(caller, join)
        transitions.announce()
        return receipt

    def _follow(self, parcel: Parcel, caller: Caller) -> Receipt:
        """For a transaction on the application's database, where that is not the queue's."""
        work, scope = caller.work(), job_scope.get()
        is_copied = not self.queue.store.database.in_memory and not (scope and scope.worker_id)
        ids = self._holds.reserve(parcel, work, copy=is_copied)
        self._holds.until_the_end(Hold(parcel, work, lambda: False, is_copied), work.depth)
        return self._promise(parcel, ids)

    def _hold_for_job(self, parcel: Parcel) -> Receipt:
        scope = job_scope.get()
        assert scope is not None
        ids = self._holds.reserve(parcel, scope)
        if scope.held is None:  # The job has ended meanwhile, and left this task behind.
            self.queue.store.change(lambda transitions: transitions.submit([parcel]))
        else:
            hold_for_job(scope, [parcel])
        return self._promise(parcel, ids)

    def _hold_for_request(self, parcel: Parcel, caller: Caller, work: Work, before_response: Any) -> Receipt:
        """The request's session has only read so far, and may yet write what the job is about."""
        is_copied, unwritten = not self.queue.store.database.in_memory, _Unwritten(caller, work)
        ids = self._holds.reserve(parcel, work, copy=is_copied)
        self._holds.until_the_end(hold := Hold(parcel, work, unwritten, is_copied))

        def start_unless_written() -> None:
            if unwritten.look() and not (work.depth and write_lock.is_open(work)):
                self._holds.decide(hold, True)
                # After a savepoint's rollback SQLite's lock is still the caller's, so the jobs went through it.
                if write_lock.is_held_by(work):
                    write_lock.commit_underneath(work)

        before_response(start_unless_written)
        work.when_awaited.append(lambda job_id: start_unless_written() if job_id in parcel.ids else None)
        return self._promise(parcel, ids)

    def _slip_in(
        self, parcel: Parcel, caller: Caller, work: Work, is_detached: bool, before_response: Any
    ) -> Receipt | None:
        """Past a transaction that is open in SQLite: a commit beside it would wait for it, or fail its next write."""
        was_locked = self.queue.store.database.is_locked_by_caller()
        # Committing underneath a savepoint would end it.
        if is_detached and (was_locked or work.depth):
            ids = self._holds.guess(parcel, work)
            self._holds.until_the_end(Hold(parcel, work, lambda: True, is_copied=False))
            return self._promise(parcel, ids)
        if not caller.run(lambda connection: write_lock.try_in_snapshot(work)):
            return None  # Its snapshot is out of date already.
        receipt = self._join(parcel, caller._replace(implicit=False))
        work.forget_writes()
        unwritten = _Unwritten(caller, work)

        def commit_unless_written() -> None:
            if unwritten.look() and not work.depth:
                write_lock.commit_underneath(work)

        if before_response or was_locked:
            work.is_borrowed = True
            work.before_rollback.append(commit_unless_written)
            work.when_awaited.append(lambda job_id: commit_unless_written())  # No job runs under its lock.
            if before_response:
                before_response(commit_unless_written)
        else:
            write_lock.commit_underneath(work)
        return receipt

    def _promise(self, parcel: Parcel, ids: list[int | None]) -> Receipt:
        if parcel.batch_id:
            return Receipt(batch=self.queue.batches.with_held(parcel))
        queued = list(filter(None, ids))
        return Receipt(len(queued), queued[0] if queued else None)

    def held(self, key: int | str) -> Parcel | None:
        return self._holds.find(key)

    def find(self, job_id: int) -> JobStatus | None:
        if (parcel := self.held(job_id)) is None or parcel.event:
            return super().find(job_id)
        job = next(iter(parcel.chunks))[0]
        state: Any = "cancelled" if parcel.is_cancelled else "waiting"
        return JobStatus(job_id, display_name(job.name), job.queue, state, 0, None, None, None)

    def cancel(self, job_id: int, session: Any) -> bool:
        return subtasks.as_owner(self._cancel, job_id, session)

    def _cancel(self, job_id: int, session: Any) -> bool:
        """In a transaction, a queued job is marked there, so that it cannot start. The rest follows the commit."""
        sessions, operations = self.queue.sessions, self.queue.operations
        caller = sessions.caller(session)
        if parcel := self.held(job_id):
            if caller and not parcel.is_cancelled:
                work = caller.work()
                work.when_undone.append((work.depth, partial(setattr, parcel, "is_cancelled", False)))
            parcel.is_cancelled = True
            return True
        if caller is None:
            return super().cancel(job_id, session)
        if caller.is_on(self.queue.store.database.identity):
            exists = sessions.on_queue(caller, lambda connection: operations.mark_cancelled(connection, job_id))
        else:
            exists = operations.unclaimed(job_id) is not None
        if exists:
            work = caller.work()
            work.when_committed.append((work.depth, partial(operations.cancel, job_id)))
        return exists

    def in_callers(self, operation: Callable[[Connection], T], session: Any = None) -> T | None:
        return subtasks.as_owner(self._in_callers, operation, session)

    def _in_callers(self, operation: Callable[[Connection], T], session: Any) -> T | None:
        caller = self.queue.sessions.caller(session)
        is_joinable = caller and caller.is_on(self.queue.store.database.identity)
        return self.queue.sessions.on_queue(caller, operation) if caller and is_joinable else None


class _Unwritten:
    """Whether a transaction has written nothing of its own, as last seen while that could still be asked."""

    def __init__(self, caller: Caller, work: Work) -> None:
        self._work, self._is_so = work, True
        self._record = tracking.session_work.get(caller.session) if caller.session else None
        work.before_rollback.append(self.look)
        work.before_commit.add(self.look)

    def __call__(self) -> bool:
        return self._is_so and not (self._work.seen_to_write or self._work.has_tried_to_write)

    def look(self) -> bool:
        if self._work.live_connection():
            session = self._record and self._record.session()
            is_pending = session and ((self._record and self._record.has_added) or joining.has_pending_changes(session))
            self._is_so = not (is_pending or self._work.has_writes_off_loop())
        return self()


def _describe(parcel: Parcel) -> str:
    if parcel.event:
        return "an event that wakes jobs"
    if parcel.batch_id:
        return "a batch" if parcel.batch_options else "jobs for a batch"
    return "a chain" if parcel.is_flow else display_name(parcel.only.name) if parcel.only else "a bulk of jobs"
