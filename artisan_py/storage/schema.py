"""The tables as the code sees them. The migrations build the same ones, and a test compares the two."""

from enum import IntEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
    quoted_name,
    text,
)

from artisan_py.model.outcome import CANCELLATION
from artisan_py.storage.backends import ddl

REVISION = "0002"
VERSION_TABLE = "artisan_migrations"
DESCRIPTION = (
    "queue",
    "name",
    "payload",
    "options",
    "context",
    "guards",
    "batch_id",
    "chain_id",
    "parent_id",
    "cause",
    "priority",
    "fair_group",
)
"""The columns that say what a job is. It keeps them when it fails and is retried."""


class State(IntEnum):
    """Running sorts right before ready, so that a claim on SQLite rewrites one index page, not two."""

    RUNNING = 0
    READY = 1  # delayed, while `available_at` lies ahead
    WAITING = 2  # for a key
    RANKED = 3  # ready and due, with a place by its priority and group
    LIMITED = 4  # waiting for a rate limit


CLAIMABLE = (State.READY, State.RANKED)
PARKED = (State.WAITING, State.LIMITED)


class Standing(IntEnum):
    """Where a job stands with one of its keys."""

    IN_LINE = 0
    HOLDING = 1
    EXPIRED = 2  # The row stays, since the job may run again and rejoin the line.


def _time(name: str, *, nullable: bool = False) -> Column[Any]:
    """Seconds since 1970 on the database's clock."""
    return Column(name, Double, nullable=nullable, info={"time": True})


def _count(name: str) -> Column[int]:
    return Column(name, Integer, nullable=False, server_default=text("0"))


def _origin() -> list[Column[Any]]:
    return [Column("parent_id", BigInteger), Column("cause", Text)]


def _rank() -> list[Column[Any]]:
    """A plain job has neither. Any other has both, with an empty group if it names none."""
    return [Column("priority", Integer), Column("fair_group", Text)]


def _job_description() -> list[Column[Any]]:
    return [
        *(Column(name, Text, nullable=name not in DESCRIPTION[:3]) for name in DESCRIPTION[:8]),
        _time("created_at"),
        _time("retry_until", nullable=True),
        _count("attempts"),
    ]


class Tables:
    def __init__(self, prefix: str = "", dialect: str | None = None) -> None:
        self.prefix, self._dialect = prefix, dialect
        self.schema: str | None = None
        self.metadata = MetaData()
        self.version_table = prefix + VERSION_TABLE

        self.jobs = self._table(
            "jobs",
            Column("id", ddl.JOB_ID, primary_key=True),
            Column("state", SmallInteger, nullable=False, server_default=text("1")),
            _time("available_at"),
            Column("worker_id", BigInteger),
            _time("started_at", nullable=True),
            _count("exceptions"),
            _count("crashes"),
            Column("verdict", Text),
            Column("waiting_for", Text),
            Column("unique_key", BigInteger),
            _time("unique_until", nullable=True),
            Column("unique_owner", Boolean),
            Column("last_error", Text),
            Column("last_traceback", Text),
            *_job_description(),
            _time("due_before_skip", nullable=True),
            _count("interruptions"),
            _time("refused_at", nullable=True),
            *_origin(),
            *_rank(),
            Column("fair_round", BigInteger),
            Column("limit_line", BigInteger),
            **ddl.NEVER_REUSE_IDS,
        )
        self._order(self.jobs, "order", "state", "queue", "available_at", "id")
        # With `state + 0`, a statement can ask for one of these indexes, and not tempt the planner with the one above.
        is_unranked, is_ranked = "state + 0 = 1 AND priority IS NOT NULL", "state + 0 = 3"
        self._index(self.jobs, "unranked", "queue", "available_at", "id", where=is_unranked)
        self._index(self.jobs, "rank", "queue", self.jobs.c.priority.desc(), "fair_round", "id", where=is_ranked)
        self._index(self.jobs, "group", "queue", "priority", "fair_group", "fair_round", where=is_ranked)
        self._index(self.jobs, "limit", "limit_line", "state", "id", where="limit_line IS NOT NULL")
        self._index(self.jobs, "unique", "unique_key", where="unique_key IS NOT NULL")
        # Without the members that are marked as skipped, so that finding the next chunk does not read them all again.
        self._index(self.jobs, "batch", "batch_id", where="batch_id IS NOT NULL AND verdict IS NULL")

        self.failed_jobs = self._table(
            "failed_jobs",
            Column("id", ddl.JOB_ID, primary_key=True, autoincrement=False),
            _time("failed_at"),
            Column("exception", Text, nullable=False),
            Column("message", Text, nullable=False),
            *_job_description(),
            Column("traceback", Text, nullable=False),
            Column("hook_worker_id", BigInteger),  # until that worker has called the job's `failed`
            *_origin(),
            *_rank(),
        )
        self._index(self.failed_jobs, "hook", "hook_worker_id", where="hook_worker_id IS NOT NULL")
        self._index(self.failed_jobs, "batch", "batch_id", where="batch_id IS NOT NULL")
        self._index(self.failed_jobs, "time", "failed_at", "id")
        self._index(self.failed_jobs, "kind", "name", "exception", "queue", "failed_at")
        self._index(self.failed_jobs, "cancelled", "failed_at", "id", where=f"exception = '{CANCELLATION}'")

        self.job_history = self._table(
            "job_history",
            Column("position", ddl.JOB_ID, primary_key=True),  # in the order in which the jobs ended
            Column("id", BigInteger, nullable=False),
            *(Column(name, Text, nullable=False) for name in ("state", "queue", "name")),
            *(Column(name, Text) for name in ("arguments", "reason", "batch_id", "chain_id", "cause", "worker")),
            Column("parent_id", BigInteger),
            _time("created_at"),
            _time("available_at"),
            _time("started_at", nullable=True),
            _time("ended_at"),
            Column("attempts", Integer, nullable=False),
            Column("progress", Text),
            Column("result", Text),
        )
        self._index(self.job_history, "job", "id")
        for table in (self.jobs, self.failed_jobs, self.job_history):
            self._index(table, "parent", "parent_id", "id", where="parent_id IS NOT NULL")
        self.job_attempts = self._table(
            "job_attempts",
            Column("position", ddl.JOB_ID, primary_key=True),
            Column("job_id", BigInteger, nullable=False),
            _time("started_at"),
            _time("ended_at"),
            Column("outcome", Text, nullable=False),
            *(Column(name, Text) for name in ("worker", "error", "traceback", "reason")),
        )
        self._index(self.job_attempts, "job", "job_id", "position")

        self.job_keys = self._table(
            "job_keys",
            Column("job_id", BigInteger, primary_key=True, autoincrement=False),
            Column("key", BigInteger, primary_key=True, autoincrement=False),
            Column("label", Text, nullable=False),
            Column("queue", Text, nullable=False),
            _time("due_at"),
            Column("waits", Boolean, nullable=False),
            Column("held", SmallInteger, nullable=False, server_default=text("0")),
            _time("expires_at", nullable=True),
        )
        self._order(self.job_keys, "line", "key", "held", "queue", "due_at", "job_id")
        self._index(self.job_keys, "expiry", "expires_at", where="expires_at IS NOT NULL")

        self.job_statuses = self._table(
            "job_statuses",
            Column("job_id", BigInteger, primary_key=True, autoincrement=False),
            Column("progress", Text),
            Column("name", Text),
            Column("queue", Text),
            Column("result", Text),
            _time("expires_at", nullable=True),
        )
        self._index(self.job_statuses, "expiry", "expires_at")

        self.held_jobs = self._table(
            "held_jobs",
            Column("id", BigInteger, primary_key=True, autoincrement=False),
            Column("position", Integer, primary_key=True, autoincrement=False),
            Column("owner_id", BigInteger, nullable=False),
            _time("expires_at"),
            Column("record", Text, nullable=False),
        )

        self.job_links = self._table(
            "job_links",
            Column("chain_id", Text, primary_key=True),
            Column("position", BigInteger, primary_key=True, autoincrement=False),
            Column("job", Text, nullable=False),
        )
        self.job_batches = self._table(
            "job_batches",
            Column("id", Text, primary_key=True),
            Column("name", Text, nullable=False),
            _count("total_jobs"),
            _count("pending_jobs"),
            _count("failed_jobs"),
            Column("options", Text, nullable=False),
            _time("created_at"),
            _time("cancelled_at", nullable=True),
            _time("finished_at", nullable=True),
            _count("done_jobs"),
            _count("cancelled_jobs"),  # They are among `failed_jobs`, since they keep a batch from succeeding too.
            Column("cancellation", Text),
            Column("chain_id", Text),
            Column("reports_progress", Boolean),
        )
        self._index(self.job_batches, "time", "created_at")
        self.skipped_jobs = self._table(
            "skipped_jobs",
            Column("id", ddl.JOB_ID, primary_key=True, autoincrement=False),
            _time("available_at"),
            *_job_description(),
            *_origin(),
            *_rank(),
        )
        self._index(self.skipped_jobs, "batch", "batch_id", "id")

        self.job_steps = self._table(
            "job_steps",
            Column("job_id", BigInteger, primary_key=True, autoincrement=False),
            Column("position", Integer, primary_key=True, autoincrement=False),
            Column("name", Text, nullable=False),
            Column("kind", Text, nullable=False),
            _time("started_at"),
            _time("finished_at", nullable=True),
            _time("due_at", nullable=True),
            _time("woken_at", nullable=True),
            Column("wake_key", BigInteger),  # while it waits for an event or for jobs
            Column("awaits", Text),
            Column("event_token", BigInteger),
            Column("result", Text),
            Column("error", Text),
        )
        self._index(self.job_steps, "waiting", "wake_key", where="wake_key IS NOT NULL")
        self.gathered_jobs = self._table(
            "gathered_jobs",
            Column("child_id", BigInteger, primary_key=True, autoincrement=False),
            Column("job_id", BigInteger, nullable=False),
            Column("step", Integer, nullable=False),
            Column("position", Integer, nullable=False),
            Column("state", SmallInteger, nullable=False),
            Column("result", Text),
            Column("error", Text),
        )
        self._index(self.gathered_jobs, "parent", "job_id", "step", "state")
        self.wake_events = self._table(
            "wake_events",
            Column("id", ddl.JOB_ID, primary_key=True),
            Column("wake_key", BigInteger, nullable=False),
            Column("token", BigInteger),
            Column("payload", Text),
            _time("expires_at"),
            Column("is_new", Boolean),  # until its waiters have been woken
        )
        self._index(self.wake_events, "key", "wake_key", "id")
        self._index(self.wake_events, "expiry", "expires_at")
        self._index(self.wake_events, "new", "id", where="is_new IS NOT NULL")

        self.queue_workers = self._table(
            "queue_workers",
            Column("id", BigInteger, primary_key=True, autoincrement=False),
            Column("name", Text, nullable=False),
            Column("host", Text, nullable=False),
            Column("pid", Integer, nullable=False),
            Column("queues", Text, nullable=False),
            Column("concurrency", Integer, nullable=False),
            Column("lease", Double, nullable=False),
            _time("started_at"),
            _time("heartbeat_at"),
            Column("consuming", Boolean, nullable=False),
            Column("stopping", Boolean, nullable=False),
            Column("failing_step", Text),
        )
        self.dead_workers = self._table(
            "dead_workers",
            Column("id", BigInteger, primary_key=True, autoincrement=False),
            *(Column(name, Text, nullable=False) for name in ("name", "host", "queues", "cause", "jobs")),
            Column("pid", Integer, nullable=False),
            _time("died_at"),
        )
        self.queue_pauses = self._table("queue_pauses", Column("queue", Text, primary_key=True), _time("paused_at"))
        self.queue_metrics = self._table(
            "queue_metrics",
            Column("minutes", Integer, primary_key=True, autoincrement=False),  # the period's length, or 0 for all time
            Column("minute", BigInteger, primary_key=True, autoincrement=False),
            Column("queue", Text, primary_key=True),
            Column("name", Text, primary_key=True),
            Column("outcome", Text, primary_key=True),
            Column("runs", BigInteger, nullable=False),
            Column("wait_seconds", Double, nullable=False),
            Column("run_seconds", Double, nullable=False),
            Column("waits", Text, nullable=False),
            Column("run_times", Text, nullable=False),
        )
        self.scheduled_tasks = self._table(
            "scheduled_tasks",
            Column("task", Text, primary_key=True),
            _time("last_tick"),
            Column("last_job_id", BigInteger),
            _time("absent_since", nullable=True),
            Column("last_runs", Text),
        )

        self.cache = self._table(
            "cache",
            Column("key", Text, primary_key=True),
            Column("value", Text, nullable=False),
            _time("expires_at", nullable=True),
        )
        self._index(self.cache, "expiry", "expires_at", where="expires_at IS NOT NULL")
        self.cache_locks = self._table(
            "cache_locks",
            Column("key", Text, primary_key=True),
            Column("owner", Text, nullable=False),
            _time("expires_at"),
        )
        self.rate_limits = self._table(
            "rate_limits",
            Column("key", Text, primary_key=True),
            Column("hits", BigInteger, nullable=False),
            _time("expires_at"),
        )

        self.belongings = [self.job_attempts, self.job_steps, self.gathered_jobs]
        """Their rows, by `job_id`, go with a job's record."""

    def place_in(self, schema: str) -> None:
        """Only the database can tell, so this follows the building of statements, but comes before any is compiled."""
        self.schema = schema
        for table in self.metadata.tables.values():
            table.schema = quoted_name(schema, None)

    def _table(self, name: str, *columns: Column[Any], **options: Any) -> Table:
        return Table(self.prefix + name, self.metadata, *columns, **options)

    def _index(self, table: Table, purpose: str, *columns: Any, where: str | None = None) -> None:
        options = ddl.only_where(where, self._dialect) if where else {}
        parts = (table.c[one] if isinstance(one, str) else one for one in columns)
        Index(f"{table.name}_{purpose}_index", *parts, **options)

    def _order(self, table: Table, purpose: str, *columns: str) -> None:
        Index(f"{table.name}_{purpose}_index", *table.c[columns], **ddl.only_with(columns[0], self._dialect))
