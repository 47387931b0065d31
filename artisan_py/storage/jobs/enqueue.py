"""Putting jobs into the table."""

import itertools
import json
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import BigInteger, Connection, Double, Insert, Text, bindparam, cast, func, insert, select
from sqlalchemy import literal_column as sql

from artisan_py.model.job import Guards, NewJob
from artisan_py.orm.joining import Caller
from artisan_py.orm.transactions import refuse_own_lock, work_of
from artisan_py.payload import display_name
from artisan_py.storage.backends.engines import SpareConnection
from artisan_py.storage.backends.sqlite.write_lock import execute_when_free, off_the_clock
from artisan_py.storage.backends.statements import Positional, positional
from artisan_py.storage.backends.wakeups import Bell, channel
from artisan_py.storage.database import Database
from artisan_py.storage.keys import unique
from artisan_py.storage.keys.lines import Keys

_CHUNK = 2000
_TEXT_FIELDS = ("queue", "name", "payload", "options", "context", "guards", "batch_id", "chain_id")


class JobStore:
    def __init__(self, database: Database) -> None:
        self.database = database
        self.bell = Bell(database)

    @cached_property
    def keys(self) -> Keys:
        return Keys(self.database)

    def push(self, job: NewJob, caller: Caller | None) -> int | None:
        """Insert a job in the caller's transaction, or commit it at once. None means a duplicate was skipped."""
        if caller is not None:
            return self.insert(self.join(caller, display_name(job.name)), job)
        if job.guards is None and not self.database.in_memory:
            return self.database.off_loop(self._commit_plain, job)
        job_id = self.database.write(lambda connection: self._insert_exclusively(connection, job))
        self.bell.ring()
        return job_id

    def join(self, caller: Caller, what: str) -> Connection:
        """The caller's connection, ready for jobs. `what` names them, should the session be closed by mistake."""
        connection = self.database.adopt(caller.connection())
        work = work_of(connection)
        work.before_commit.add(self.bell.ring)
        if caller.implicit:
            work.note_implicit_job(what)
        return connection

    def insert(self, connection: Connection, job: NewJob, job_id: int | None = None) -> int | None:
        """Insert in an open transaction, without waiting for any other. `job_id` is the id of a job that is retried."""
        guards = Guards.load(job.guards)
        if guards.unique and unique.has_twin(connection, self.database, guards.unique):
            return None
        values: dict[str, object] = _parameters(job) | {"id": job_id} if job_id else _parameters(job)
        if guards.unique:
            values |= {"unique_key": guards.unique.number, "unique_for": guards.unique.seconds}
        inserted: int = connection.execute(self._insert, values).scalar_one()
        if guards.keys:
            self.keys.join_lines(connection, [(inserted, guards.keys)])
        return inserted

    def insert_many(self, connection: Connection, jobs: Iterable[NewJob]) -> int:
        """Insert in order, a chunk at a time, and return how many were not skipped as duplicates."""
        inserted = 0
        for guarded, group in itertools.groupby(jobs, key=lambda job: job.guards is not None):
            while chunk := list(itertools.islice(group, _CHUNK)):
                if guarded:
                    inserted += sum(self.insert(connection, job) is not None for job in chunk)
                else:
                    self._insert_plain(connection, chunk)
                    inserted += len(chunk)
        return inserted

    def _insert_exclusively(self, connection: Connection, job: NewJob) -> int | None:
        if guard := Guards.load(job.guards).unique:
            # Only short transactions of our own take this lock, so producers may wait for each other here.
            self.keys.lock(connection, [guard.number])
        return self.insert(connection, job)

    def _insert_plain(self, connection: Connection, jobs: Sequence[NewJob]) -> None:
        if self.database.is_postgres:
            connection.execute(self._insert_from_json, {"jobs": json.dumps(jobs)})
        else:
            text, arrange = self._plain[False]
            connection.exec_driver_sql(text, list(map(arrange, jobs)))

    def _commit_plain(self, job: NewJob) -> int:
        database, kept = self.database, None
        database.require_tables()
        try:
            _, cursor = kept = self._spare.take()
            text, arrange = self._plain[database.is_postgres and self.bell.is_due()]
            if database.is_postgres:
                job_id: int = cursor.execute(text, arrange(job)).fetchone()[0]
            else:
                with off_the_clock():
                    execute_when_free(cursor, text, self._refuse_own_lock, arrange(job))
                job_id = cursor.lastrowid
        except BaseException as error:
            if kept is not None:
                kept[0].invalidate()
            if isinstance(error, Exception) and (translated := database.translate(error)):
                raise translated from None
            raise
        self._spare.keep(kept)
        return job_id

    @cached_property
    def _spare(self) -> SpareConnection:
        return SpareConnection(self.database.engine)

    def _refuse_own_lock(self) -> None:
        refuse_own_lock(self.database.identity)

    def _statement(self) -> Insert:
        now = self.database.now
        return insert(self.database.tables.jobs).values(
            **{name: bindparam(f"new_{name}", type_=Text) for name in _TEXT_FIELDS},
            created_at=now,
            available_at=now + cast(bindparam("new_delay"), Double),
            retry_until=now + cast(bindparam("new_retry_for"), Double),
        )

    @cached_property
    def _insert(self) -> Any:
        until = self.database.now + cast(bindparam("unique_for", None), Double)
        return self._statement().values(unique_until=until).returning(self.database.tables.jobs.c.id)

    @cached_property
    def _plain(self) -> dict[bool, Positional]:
        """By whether the statement also rings the bell."""
        job_id, statement = self.database.tables.jobs.c.id, self._statement().inline()
        statements = {False: statement}
        if self.database.is_postgres:
            ring = func.pg_notify(sql(f"'{channel(self.database)}'"), sql("''"))
            statements = {False: statement.returning(job_id), True: statement.returning(job_id, ring)}
        dialect = self.database.engine.dialect
        return {rings: positional(statement, dialect, _PARAMETER_NAMES) for rings, statement in statements.items()}

    @cached_property
    def _insert_from_json(self) -> Any:
        from sqlalchemy.dialects.postgresql import JSONB

        job = func.jsonb_array_elements(cast(bindparam("jobs", type_=Text), JSONB)).column_valued("job")

        def field(name: str) -> Any:
            return job.op("->>")(sql(str(NewJob._fields.index(name)), BigInteger))

        now = self.database.now
        times = [now, now + cast(field("delay"), Double), now + cast(field("retry_for"), Double)]
        return insert(self.database.tables.jobs).from_select(
            [*_TEXT_FIELDS, "created_at", "available_at", "retry_until"],
            select(*map(field, _TEXT_FIELDS), *times),
            include_defaults=False,
        )


_PARAMETER_NAMES = tuple(f"new_{name}" for name in NewJob._fields)


def _parameters(job: NewJob) -> dict[str, object]:
    return dict(zip(_PARAMETER_NAMES, job, strict=False))
