"""Stored JSON gets names, where 0.1.0 wrote positional arrays, and the schedule notes which tasks have left it."""

import json
import re
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

Rewrite = Callable[[Any], Any]

_CHUNK = 200


def upgrade(prefix: str) -> None:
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


def _upgrade_schedule(name: str) -> None:
    op.add_column(name, sa.Column("absent_since", sa.Double()))
    connection, tasks = op.get_bind(), sa.table(name, sa.column("task"))
    # A zone of dateutil was called by its file, which differs from host to host.
    known = set(connection.scalars(sa.select(tasks)))
    for old in list(known):
        if (new := re.sub(r"tzfile\('(?:[^']*zoneinfo/)?([^']*)'\)(?=( #\w+)?$)", r"\1", old)) not in known:
            connection.execute(sa.update(tasks).where(tasks.c.task == old).values(task=new))
            known.add(new)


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
