"""The way into the queue's database. It alone decides whether jobs join the caller's transaction or commit at once."""

from typing import Any

from sqlalchemy import Connection

from artisan_py.orm.joining import Caller
from artisan_py.orm.transactions import work_of
from artisan_py.payload import display_name
from artisan_py.queue.dispatch.receiver import Receipt, Receiver
from artisan_py.queue.dispatch.spool import Spool
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.storage.jobs.transitions import Transitions


class DatabaseReceiver(Receiver):
    stores_jobs = True

    def receive(self, submission: Submission) -> Receipt:
        store, composer = self.queue.store, self.composer()
        options = composer.batch_options(submission)
        with Spool(composer.rows(submission)) as spool:
            only = None if submission.is_flow else spool.only
            caller = self._caller(submission.session, composer.references.sessions)

            def insert(transitions: Transitions) -> Receipt:
                if only is None:
                    return self._insert(transitions, submission, options, spool)
                # Only short transactions of our own are exclusive, so producers may wait for each other there.
                [job_id] = transitions.enqueue([only], exclusive=caller is None)
                return Receipt(int(job_id is not None), job_id)

            if caller is None:
                return store.change(insert, store.database.write_alone if only and not only.guards else None)
            transitions = Transitions(store, self.queue.sessions.queue_connection(caller))
            receipt = insert(transitions)
        work = work_of(transitions.connection)
        work.before_commit.add(store.ring)
        if caller.implicit:
            work.note_implicit_job(display_name(only.name) if only else _describe(submission))
        transitions.announce()
        return receipt

    def joined(self, session: Any = None) -> Connection | None:
        caller = self._caller(session)
        return caller and self.queue.sessions.queue_connection(caller)

    def _caller(self, session: Any, carried: Any = ()) -> Caller | None:
        """A connection that commits each statement is no transaction: a worker would see a job before its keys."""
        caller = self.queue.sessions.caller(session, carried)
        return None if caller is None or caller.commits_each_statement() else caller


def _describe(submission: Submission) -> str:
    if submission.batch_id:
        return "a batch" if submission.flow else "jobs for a batch"
    return "a chain" if submission.flow else "a bulk of jobs"
