"""Cause and effect: what queued a job, and what that job queued in turn."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from sqlalchemy import BigInteger, Connection, bindparam, select, union_all

from artisan_py.model import records
from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS
from artisan_py.model.job import NewJob
from artisan_py.model.states import JobState
from artisan_py.payload import display_name
from artisan_py.storage.database import Database
from artisan_py.storage.reports.job import StoredJob, states

MOST_ANCESTORS, MOST_CHILDREN, MOST_JOBS = 20, 50, 200


class Node(NamedTuple):
    depth: int
    kind: Literal["job", "link", "event", "task", "batch", "more"]
    name: str
    id: int | str | None = None
    state: JobState | None = None
    """None for all but jobs, and for a job whose record is gone."""
    is_subject: bool = False


class _Relative(NamedTuple):
    id: int
    state: JobState | None = None
    name: str = "A job that is no longer known"
    parent_id: int | None = None
    cause: str | None = None
    batch_id: str | None = None
    chain_id: str | None = None


def tree_of(database: Database, job: StoredJob) -> list[Node]:
    """Depth first: the line of the job's causes, the job, and its descendants."""
    subject = _Relative(*(getattr(job, name) for name in _Relative._fields))
    return database.read(lambda connection: _Tree(database, connection, subject).nodes())


class _Tree:
    def __init__(self, database: Database, connection: Connection, subject: _Relative) -> None:
        self._tables, self._connection, self._subject = database.tables, connection, subject
        self._room = MOST_JOBS
        self._batch_names: dict[str, str | None] = {}
        given = bindparam("job", type_=BigInteger)
        rows = {
            table: select(table.c.id, state, *table.c[_Relative._fields[2:]])
            for table, state in states(database).items()
        }
        self._by_id = union_all(*(some.where(table.c.id == given) for table, some in rows.items()))
        children = (some.where(table.c.parent_id == given).order_by(table.c.id) for table, some in rows.items())
        self._children = union_all(*(select(some.limit(MOST_CHILDREN + 1).subquery()) for some in children))

    def nodes(self) -> list[Node]:
        line = [self._subject]
        while (parent_id := line[0].parent_id) and len(line) <= MOST_ANCESTORS:
            row = self._connection.execute(self._by_id, {"job": parent_id}).first()
            line.insert(0, _Relative._make(row) if row else _Relative(parent_id))
        nodes = [Node(0, "more", "earlier jobs")] if line[0].parent_id else []
        for parent, job in zip([None, *line], line, strict=False):
            nodes += self._causes(job, parent, len(nodes))
            nodes.append(self._node(job, len(nodes)))
        return nodes + list(self._effects(self._subject, len(nodes)))

    def _effects(self, parent: _Relative, depth: int) -> Iterator[Node]:
        children = sorted(map(_Relative._make, self._connection.execute(self._children, {"job": parent.id})))
        shown = children[: min(MOST_CHILDREN, self._room)]
        self._room -= len(shown)
        by_causes = defaultdict[tuple[Node, ...], list[_Relative]](list)
        for child in shown:
            by_causes[tuple(self._causes(child, parent, depth))].append(child)
        for causes, siblings in by_causes.items():
            yield from causes
            for child in siblings:
                yield self._node(child, depth + len(causes))
                yield from self._effects(child, depth + len(causes) + 1)
        if len(shown) < len(children):
            yield Node(depth, "more", "and more", parent.id)
        if parent.chain_id and parent.state != "done" and all(one.chain_id != parent.chain_id for one in children):
            yield from self._links(parent.chain_id, depth)

    def _links(self, chain_id: str, depth: int) -> Iterator[Node]:
        links = self._tables.job_links
        behind = select(links.c.job).where(links.c.chain_id == chain_id).order_by(links.c.position)
        for number, text in enumerate(self._connection.scalars(behind.limit(MOST_CHILDREN + 1))):
            if number == MOST_CHILDREN:
                yield Node(depth, "more", "and more")
            elif (name := NewJob.load(text).name) not in (BATCH_BEGINS, BATCH_ENDS):
                yield Node(depth, "link", display_name(name))

    def _causes(self, job: _Relative, parent: _Relative | None, depth: int) -> list[Node]:
        """What stands between a job and its parent."""
        cause: dict[str, str] = {}
        with suppress(*records.UNREADABLE):
            cause = {kind: str(name) for kind, name in json.loads(job.cause or "{}").items()}
        nodes = [Node(depth, kind, cause[kind]) for kind in ("task", "event") if kind in cause]
        batch_id = job.batch_id or cause.get("batch")
        if batch_id and not (parent and parent.batch_id == batch_id):
            nodes.append(Node(depth + len(nodes), "batch", self._batch_name(batch_id) or batch_id, batch_id))
        return nodes

    def _batch_name(self, batch_id: str) -> str | None:
        if batch_id not in self._batch_names:
            batches = self._tables.job_batches
            self._batch_names[batch_id] = self._connection.scalar(
                select(batches.c.name).where(batches.c.id == batch_id)
            )
        return self._batch_names[batch_id]

    def _node(self, job: _Relative, depth: int) -> Node:
        name = display_name(job.name) if job.state else job.name
        return Node(depth, "job", name, job.id, job.state, job is self._subject)
