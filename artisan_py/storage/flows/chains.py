"""Chains. One link is a job; those behind it wait in `job_links`, where only that job's settle touches them."""

import itertools
import json
import uuid
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, Text, bindparam, delete, func, insert, select

from artisan_py.model.job import Caught, Link, NewJob, Occasion
from artisan_py.storage.jobs.enqueue import JobStore

_CHUNK = 200
_CATCH = ":catch"


def new_id() -> str:
    return str(uuid.uuid4())


def catch_id(chain_id: str) -> str:
    """The `chain_id` under which a chain's catch callbacks are kept."""
    return chain_id + _CATCH


def is_catch(job: NewJob) -> bool:
    return job.chain_id is not None and job.chain_id.endswith(_CATCH)


class Inserted(NamedTuple):
    total: int
    pending: int
    """All but the duplicates that were skipped."""
    first_link: int | None


class Chains:
    def __init__(self, store: JobStore) -> None:
        self._store = store
        self._links = links = store.database.tables.job_links
        of_chain = links.c.chain_id == bindparam("chain", type_=Text)
        # Not min and max: to a planner that has never heard of this chain, reading all its links looks as cheap.
        one = select(links.c.position).where(of_chain).limit(1)
        self._first, self._last = one.order_by(links.c.position), one.order_by(links.c.position.desc())
        self._count = select(func.count()).where(of_chain)
        self._delete = delete(links).where(of_chain)
        is_first = links.c.position == self._first.correlate(None).scalar_subquery()
        self._take_first = self._delete.where(is_first).returning(links.c.job)

    def insert(self, connection: Connection, jobs: Iterable[NewJob]) -> Inserted:
        """Queue single jobs and the heads of chains. A chain's links come in a row, followed by its callbacks."""
        total = pending = 0
        head = None
        for chain_id, group in itertools.groupby(jobs, key=lambda job: job.chain_id):
            if chain_id is None:
                while chunk := list(itertools.islice(group, _CHUNK)):
                    total += len(chunk)
                    pending += self._store.insert_many(connection, chunk)
            elif not chain_id.endswith(_CATCH):
                head = None
                while head is None and (link := next(group, None)):
                    total += 1
                    head = self._store.insert(connection, link)
                kept = self._keep(connection, chain_id, group, 0)
                total += kept
                pending += kept + (head is not None)
            elif head is not None:
                self._keep(connection, chain_id, group, 0)
        return Inserted(total, pending, head)

    def extend(self, connection: Connection, chain_id: str, batch_id: str | None, links: Sequence[Link]) -> None:
        front: list[NewJob] = []
        back: list[NewJob] = []
        for link in links:
            (front if link.in_front else back).append(link.job._replace(chain_id=chain_id, batch_id=batch_id))
        if front:
            first = connection.scalar(self._first, {"chain": chain_id}) or 0
            self._keep(connection, chain_id, reversed(front), first - len(front))
        if back:
            last = connection.scalar(self._last, {"chain": chain_id}) or 0
            self._keep(connection, chain_id, back, last + 1)

    def advance(self, connection: Connection, chain_id: str) -> int:
        """Queue the next link, and return how many duplicates were skipped on the way."""
        skipped = 0
        while link := self._take(connection, chain_id):
            if self._store.insert(connection, link) is not None:
                return skipped
            skipped += 1
        connection.execute(self._delete, {"chain": catch_id(chain_id)})
        return skipped

    def catch(self, connection: Connection, chain_id: str, batch_id: str | None, caught: Caught) -> None:
        """Queue the catch callbacks. The links stay, for a retry to resume the chain."""
        while callback := self._take(connection, catch_id(chain_id)):
            self._store.insert(connection, Occasion(batch_id, caught).given_to(callback))

    def remaining(self, connection: Connection, chain_id: str) -> int:
        return connection.scalar(self._count, {"chain": chain_id}) or 0

    def end(self, connection: Connection, chain_id: str) -> int:
        """Drop what is left of a chain, and return how many links that was."""
        connection.execute(self._delete, {"chain": catch_id(chain_id)})
        return connection.execute(self._delete, {"chain": chain_id}).rowcount

    def _take(self, connection: Connection, chain_id: str) -> NewJob | None:
        text = connection.scalar(self._take_first, {"chain": chain_id})
        return NewJob(*json.loads(text)) if text else None

    def _keep(self, connection: Connection, chain_id: str, jobs: Iterable[NewJob], first: int) -> int:
        rows = ({"chain_id": chain_id, "position": at, "job": json.dumps(job)} for at, job in enumerate(jobs, first))
        kept = 0
        while chunk := list(itertools.islice(rows, _CHUNK)):
            connection.execute(insert(self._links), chunk)
            kept += len(chunk)
        return kept
