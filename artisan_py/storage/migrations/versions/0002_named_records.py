"""Stored JSON gets names, where 0.1.0 wrote positional arrays.

The schedule notes which tasks have left it, and batches keep their skipped members.
"""

import json
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from alembic import op

from artisan_py.storage.backends import ddl

revision = "0002"
down_revision = "0001"

Rewrite = Callable[[Any], Any]

_CHUNK = 200


def upgrade(prefix: str) -> None:
    op.create_table(
        f"{prefix}held_jobs",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("owner_id", sa.BigInteger, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.Column("record", sa.Text, nullable=False),
    )

    key = _named("number label limit release_after expires_after drop")
    guards = _in_text(_named("keys unique", keys=_each(key), unique=_named("number until_processing seconds")))
    occasion = _named("batch_id caught", caught=_named("job_id name exception message"))
    options = _in_text(_inside(occasion=occasion))
    job = _named(
        "queue name payload options context guards delay retry_for batch_id chain_id", options=options, guards=guards
    )
    addition = _named("total pending")
    callbacks = _inside(**dict.fromkeys(("then", "catch", "finally"), _each(job)))
    progress, result = _in_text(_named("done total message")), _in_text(_named("encrypted value"))

    _rewrite(f"{prefix}jobs", "id", guards=guards, options=options, verdict=_in_text(_named("kind message stack")))
    _rewrite(f"{prefix}failed_jobs", "id", guards=guards, options=options)
    _rewrite(f"{prefix}job_links", "chain_id", "position", job=_in_text(lambda link: addition(job(link))))
    _rewrite(f"{prefix}job_batches", "id", options=_in_text(_inside(callbacks=callbacks)))
    _rewrite(f"{prefix}job_statuses", "job_id", progress=progress, result=result)
    _upgrade_schedule(f"{prefix}scheduled_tasks")
    _keep_skipped_members(prefix)
    _narrow_long_indexes(prefix)
    _close_gaps_in_chains(prefix)
    _add_what_the_dashboard_shows(prefix)
    _count_by_class(f"{prefix}queue_metrics")
    _add_what_workers_survive_by(prefix)
    _add_history(prefix)
    _add_steps(prefix)
    _add_who_goes_first(prefix)


def _upgrade_schedule(name: str) -> None:
    op.add_column(name, sa.Column("absent_since", sa.Double()))
    connection, tasks = op.get_bind(), sa.table(name, sa.column("task"))
    # A zone of dateutil was called by its file, which differs from host to host.
    known = set(connection.scalars(sa.select(tasks)))
    for old in list(known):
        if (new := re.sub(r"tzfile\('(?:[^']*zoneinfo/)?([^']*)'\)(?=( #\w+)?$)", r"\1", old)) not in known:
            connection.execute(sa.update(tasks).where(tasks.c.task == old).values(task=new))
            known.add(new)


def _narrow_long_indexes(prefix: str) -> None:
    for table, purpose, columns in (
        (f"{prefix}jobs", "order", ["state", "queue", "available_at", "id"]),
        (f"{prefix}job_keys", "line", ["key", "held", "queue", "due_at", "job_id"]),
    ):
        op.drop_index(f"{table}_{purpose}_index", table)
        op.create_index(f"{table}_{purpose}_index", table, columns, **ddl.only_with(columns[0]))


def _keep_skipped_members(prefix: str) -> None:
    jobs, batches, skipped = f"{prefix}jobs", f"{prefix}job_batches", f"{prefix}skipped_jobs"
    op.add_column(jobs, sa.Column("due_before_skip", sa.Double()))
    op.drop_index(f"{jobs}_batch_index", jobs)
    unmarked = ddl.only_where("batch_id IS NOT NULL AND verdict IS NULL")
    op.create_index(f"{jobs}_batch_index", jobs, ["batch_id"], **unmarked)
    for count in ("done_jobs", "cancelled_jobs"):
        op.add_column(batches, sa.Column(count, sa.Integer(), nullable=False, server_default=sa.text("0")))
    op.add_column(batches, sa.Column("cancellation", sa.Text()))
    op.add_column(batches, sa.Column("chain_id", sa.Text()))
    op.add_column(batches, sa.Column("reports_progress", sa.Boolean()))
    op.create_table(
        skipped,
        sa.Column("id", ddl.JOB_ID, primary_key=True, autoincrement=False),
        sa.Column("available_at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("queue", "name", "payload")),
        *(sa.Column(name, sa.Text()) for name in ("options", "context", "guards", "batch_id", "chain_id")),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("retry_until", sa.Double()),
        sa.Column("attempts", sa.Integer(), nullable=False, server_default=sa.text("0")),
    )
    op.create_index(f"{skipped}_batch_index", skipped, ["batch_id", "id"])

    connection = op.get_bind()
    tables = jobs, batches, f"{prefix}failed_jobs"
    job, batch, failed = (sa.Table(name, sa.MetaData(), autoload_with=connection) for name in tables)
    cancelled = sa.select(failed.c.batch_id, sa.func.count()).where(failed.c.exception == "JobCancelledError")
    for batch_id, members in connection.execute(cancelled.group_by(failed.c.batch_id)).all():
        connection.execute(batch.update().where(batch.c.id == batch_id).values(cancelled_jobs=members))
    # 0.1.0 did not tell done members from skipped ones, and kept none of those.
    connection.execute(batch.update().values(done_jobs=batch.c.total_jobs - batch.c.pending_jobs - batch.c.failed_jobs))
    for batch_id in connection.scalars(sa.select(batch.c.id).where(batch.c.cancelled_at.is_not(None))).all():
        row, cancellation = connection.execute(batch.select().where(batch.c.id == batch_id)).one(), str(uuid.uuid4())
        options: dict[str, Any] = {"has_lost_jobs": row.done_jobs > 0}
        with suppress(ValueError, TypeError):
            options |= json.loads(row.options)
        is_halted, stragglers = options.pop("halted", True), options.pop("stragglers", None)
        connection.execute(
            batch.update().where(batch.c.id == batch_id).values(cancellation=cancellation, options=json.dumps(options))
        )
        if stragglers is not None or not is_halted:
            # These members were retried after the cancellation, and are to run.
            retried = sa.select(job.c.id, job.c.options).where(job.c.batch_id == batch_id, job.c.verdict.is_(None))
            retried = retried.where(job.c.created_at >= row.cancelled_at, job.c.id.not_in(stragglers or ()))
            spare = _in_text(lambda old: old | {"spared_from": cancellation})  # noqa: B023  (called at once)
            for job_id, text in connection.execute(retried).all():
                connection.execute(job.update().where(job.c.id == job_id).values(options=spare(text or "{}")))


def _close_gaps_in_chains(prefix: str) -> None:
    """A last link that both prepended and appended left out position 0. A chain's length now comes from its ends."""
    connection = op.get_bind()
    links = sa.Table(f"{prefix}job_links", sa.MetaData(), autoload_with=connection)
    chain_id, position = links.c.chain_id, links.c.position
    front, back = sa.func.min(position), sa.func.max(position)
    gapped = sa.select(chain_id, front).group_by(chain_id).having(front < 0, back > 0, back - front == sa.func.count())
    for chain, first in connection.execute(gapped).all():
        for place in range(-1, first - 1, -1):
            connection.execute(links.update().where(chain_id == chain, position == place).values(position=place + 1))


def _add_what_the_dashboard_shows(prefix: str) -> None:
    op.add_column(f"{prefix}scheduled_tasks", sa.Column("last_runs", sa.Text()))
    members = ddl.only_where("batch_id IS NOT NULL")
    op.create_index(f"{prefix}failed_jobs_batch_index", f"{prefix}failed_jobs", ["batch_id"], **members)
    op.create_table(
        f"{prefix}dead_workers",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "host", "queues", "cause", "jobs")),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("died_at", sa.Double, nullable=False),
    )


def _count_by_class(name: str) -> None:
    """The old sums name no class and have no histograms. Minute 0 held the totals."""
    sums: dict[tuple[Any, ...], list[float]] = {}
    old = sa.table(name, *map(sa.column, ("minute", "queue", "outcome", "runs", "wait_seconds", "run_seconds")))
    for minute, queue, outcome, *added in op.get_bind().execute(sa.select(old)).all():
        for period in [(1, minute), (60, minute - minute % 60)] if minute else [(0, 0)]:
            key = (*period, queue, "", outcome)
            sums[key] = [sum(pair) for pair in zip(sums.get(key, (0, 0, 0)), added, strict=True)]
    op.drop_table(name)
    new = op.create_table(
        name,
        sa.Column("minutes", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("minute", sa.BigInteger, primary_key=True, autoincrement=False),
        *(sa.Column(part, sa.Text, primary_key=True) for part in ("queue", "name", "outcome")),
        sa.Column("runs", sa.BigInteger, nullable=False),
        *(sa.Column(part, sa.Double, nullable=False) for part in ("wait_seconds", "run_seconds")),
        *(sa.Column(part, sa.Text, nullable=False) for part in ("waits", "run_times")),
    )
    op.bulk_insert(new, [dict(zip(new.c.keys(), (*key, *row, "", ""), strict=True)) for key, row in sums.items()])


def _add_what_workers_survive_by(prefix: str) -> None:
    op.add_column(
        f"{prefix}jobs", sa.Column("interruptions", sa.Integer(), nullable=False, server_default=sa.text("0"))
    )
    op.add_column(f"{prefix}jobs", sa.Column("refused_at", sa.Double()))
    op.add_column(f"{prefix}queue_workers", sa.Column("failing_step", sa.Text()))
    op.add_column(f"{prefix}failed_jobs", sa.Column("hook_worker_id", sa.BigInteger()))
    owed = ddl.only_where("hook_worker_id IS NOT NULL")
    op.create_index(f"{prefix}failed_jobs_hook_index", f"{prefix}failed_jobs", ["hook_worker_id"], **owed)


def _add_steps(prefix: str) -> None:
    steps, gathered, events = f"{prefix}job_steps", f"{prefix}gathered_jobs", f"{prefix}wake_events"
    op.create_table(
        steps,
        sa.Column("job_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer(), primary_key=True, autoincrement=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("name", "kind")),
        sa.Column("started_at", sa.Double(), nullable=False),
        *(sa.Column(name, sa.Double()) for name in ("finished_at", "due_at", "woken_at")),
        sa.Column("wake_key", sa.BigInteger()),
        sa.Column("awaits", sa.Text()),
        sa.Column("event_token", sa.BigInteger()),
        *(sa.Column(name, sa.Text()) for name in ("result", "error")),
    )
    op.create_index(f"{steps}_waiting_index", steps, ["wake_key"], **ddl.only_where("wake_key IS NOT NULL"))
    op.create_table(
        gathered,
        sa.Column("child_id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("step", "position")),
        sa.Column("state", sa.SmallInteger(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("result", "error")),
    )
    op.create_index(f"{gathered}_parent_index", gathered, ["job_id", "step", "state"])
    op.create_table(
        events,
        sa.Column("id", ddl.JOB_ID, primary_key=True),
        sa.Column("wake_key", sa.BigInteger(), nullable=False),
        sa.Column("token", sa.BigInteger()),
        sa.Column("payload", sa.Text()),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("is_new", sa.Boolean()),
    )
    op.create_index(f"{events}_key_index", events, ["wake_key", "id"])
    op.create_index(f"{events}_expiry_index", events, ["expires_at"])
    op.create_index(f"{events}_new_index", events, ["id"], **ddl.only_where("is_new IS NOT NULL"))


def _add_history(prefix: str) -> None:
    jobs, failed, records, attempts = (prefix + name for name in ("jobs", "failed_jobs", "job_history", "job_attempts"))
    for table in (jobs, failed, f"{prefix}skipped_jobs"):
        op.add_column(table, sa.Column("parent_id", sa.BigInteger()))
        op.add_column(table, sa.Column("cause", sa.Text()))
    cancelled = ddl.only_where("exception = 'JobCancelledError'")
    op.create_index(f"{failed}_cancelled_index", failed, ["failed_at", "id"], **cancelled)
    op.create_table(
        records,
        sa.Column("position", ddl.JOB_ID, primary_key=True),
        sa.Column("id", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("state", "queue", "name")),
        *(sa.Column(name, sa.Text()) for name in ("arguments", "reason", "batch_id", "chain_id", "cause", "worker")),
        sa.Column("parent_id", sa.BigInteger()),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("created_at", "available_at")),
        sa.Column("started_at", sa.Double()),
        sa.Column("ended_at", sa.Double(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("progress", "result")),
    )
    op.create_index(f"{records}_job_index", records, ["id"])
    for table in (jobs, failed, records):
        op.create_index(f"{table}_parent_index", table, ["parent_id", "id"], **ddl.only_where("parent_id IS NOT NULL"))
    op.create_table(
        attempts,
        sa.Column("position", ddl.JOB_ID, primary_key=True),
        sa.Column("job_id", sa.BigInteger(), nullable=False),
        *(sa.Column(name, sa.Double(), nullable=False) for name in ("started_at", "ended_at")),
        sa.Column("outcome", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("worker", "error", "traceback", "reason")),
    )
    op.create_index(f"{attempts}_job_index", attempts, ["job_id", "position"])


def _add_who_goes_first(prefix: str) -> None:
    jobs = f"{prefix}jobs"
    for table in (jobs, f"{prefix}failed_jobs", f"{prefix}skipped_jobs"):
        op.add_column(table, sa.Column("priority", sa.Integer()))
        op.add_column(table, sa.Column("fair_group", sa.Text()))
    op.add_column(jobs, sa.Column("fair_round", sa.BigInteger()))
    op.add_column(jobs, sa.Column("limit_line", sa.BigInteger()))
    unranked, ranked = ddl.only_where("state + 0 = 1 AND priority IS NOT NULL"), ddl.only_where("state + 0 = 3")
    limited = ddl.only_where("limit_line IS NOT NULL")
    op.create_index(f"{jobs}_unranked_index", jobs, ["queue", "available_at", "id"], **unranked)
    op.create_index(f"{jobs}_rank_index", jobs, ["queue", sa.text("priority DESC"), "fair_round", "id"], **ranked)
    op.create_index(f"{jobs}_group_index", jobs, ["queue", "priority", "fair_group", "fair_round"], **ranked)
    op.create_index(f"{jobs}_limit_index", jobs, ["limit_line", "state", "id"], **limited)


# Each of these leaves alone what has another shape, so that a corrupt record still fails by itself.


def _named(names: str, **parts: Rewrite) -> Rewrite:
    fields, inside = names.split(), _inside(**parts)
    return lambda old: (
        inside(dict(zip(fields, old, strict=True))) if isinstance(old, list) and len(old) == len(fields) else old
    )


def _inside(**parts: Rewrite) -> Rewrite:
    return lambda old: (
        old | {name: parts[name](old[name]) for name in parts if name in old} if isinstance(old, dict) else old
    )


def _each(rewrite: Rewrite) -> Rewrite:
    return lambda old: [rewrite(item) for item in old] if isinstance(old, list) else old


def _in_text(rewrite: Rewrite) -> Rewrite:
    def rewritten(text: Any) -> Any:
        try:
            new = rewrite(old := json.loads(text))
            return text if new == old else json.dumps(new)
        except (ValueError, TypeError, RecursionError):
            return text

    return rewritten


def _rewrite(name: str, *key: str, **columns: Rewrite) -> None:
    connection = op.get_bind()
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    order = [table.c[part] for part in key]
    first = page = sa.select(*order, *table.c[tuple(columns)]).order_by(*order).limit(_CHUNK)
    update = sa.update(table).where(*(part == sa.bindparam(f"at_{part.name}") for part in order))
    while rows := connection.execute(page).mappings().all():
        changed = []
        for row in rows:
            new = {column: row[column] and rewrite(row[column]) for column, rewrite in columns.items()}
            if any(new[column] != row[column] for column in columns):
                changed.append(new | {f"at_{part}": row[part] for part in key})
        if changed:
            connection.execute(update, changed)
        page = first.where(sa.tuple_(*order) > tuple(rows[-1][part] for part in key))
