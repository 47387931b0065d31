"""Chains. One link is a job; those behind it wait in `job_links`, where only that job's settle touches them."""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Text, delete, func, insert, select

from artisan_py.model import records
from artisan_py.model.flows import Link, Occasion, catch_id, is_catch
from artisan_py.model.job import NewJob
from artisan_py.storage.backends.statements import ForRows, first
from artisan_py.storage.database import Database

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions


class Started(NamedTuple):
    total: int = 0
    pending: int = 0
    """All but the duplicates that were skipped."""
    first_id: int | None = None


class Chains:
    def __init__(self, database: Database) -> None:
        self._backend, self._links = database.backend, database.tables.job_links
        links, of_chains = self._links, partial(ForRows, database.backend, chain=Text)
        self._keep = of_chains(lambda row: self._keeping(row.chain, row.at, row.job), at=BigInteger, job=Text)
        self._take_first, self._ends = of_chains(self._taking_first), of_chains(self._reading_ends)
        self._count = of_chains(self._counting)
        self._drop = of_chains(self._dropping)
        self._take_all = of_chains(lambda row: self._dropping(row).returning(*links.c))

    def start(self, transitions: "Transitions", chunks: Iterable[Sequence[NewJob]]) -> Started:
        """Queue single jobs and the heads of chains. A chain's links come in a row, followed by its callbacks."""
        total = skipped = 0
        first_id = last_chain = None
        positions, stalled = itertools.count(), dict[str, str | None]()
        for jobs in chunks:
            heads, kept = [], []
            for job in jobs:
                if job.chain_id and (job.chain_id == last_chain or is_catch(job)):
                    kept.append((job.chain_id, next(positions), records.dump(job)))
                    total += not is_catch(job)
                else:
                    heads.append(job)
                last_chain = job.chain_id
            ids = transitions.enqueue(heads)
            self._keep.ask(transitions.connection, kept)
            total, skipped = total + len(ids), skipped + ids.count(None)
            first_id = first_id or next(filter(None, ids), None)
            stalled |= {
                job.chain_id: job.batch_id for job, new in zip(heads, ids, strict=True) if job.chain_id and not new
            }
        if stalled:
            duplicates, next_ids = self.advance(transitions, stalled)
            skipped, first_id = skipped + duplicates.total(), first_id or min(next_ids, default=None)
        return Started(total, total - skipped, first_id)

    def extend(self, connection: Connection, additions: Mapping[str, Sequence[Link]]) -> None:
        rows = []
        for chain_id, front, back in self._ends.ask(connection, _rows(additions))():
            before, after = itertools.count((front or 0) - 1, -1), itertools.count((back or 0) + 1)
            for job, in_front in additions[chain_id]:
                rows.append((chain_id, next(before if in_front else after), records.dump(job)))
        self._keep.ask(connection, rows)

    def advance(
        self, transitions: "Transitions", batch_ids: Mapping[str, str | None]
    ) -> tuple[Counter[str], list[int]]:
        """Queue the next link of each chain in `batch_ids`. Returns the duplicates that each skipped, and new ids."""
        connection, skipped, queued = transitions.connection, Counter[str](), list[int]()
        going, ended = list(batch_ids), []
        while going:
            taken = dict(self._take_first.ask(connection, _rows(going))())
            ended += [catch_id(chain_id) for chain_id in going if chain_id not in taken]
            going = [chain_id for chain_id in going if chain_id in taken]
            links = [NewJob.load(taken[one])._replace(chain_id=one, batch_id=batch_ids[one]) for one in going]
            ids = transitions.enqueue(links)
            queued += filter(None, ids)
            going = [chain_id for chain_id, job_id in zip(going, ids, strict=True) if job_id is None]
            skipped.update(going)
        self._drop.ask(connection, _rows(ended))
        return skipped, queued

    def catch(self, transitions: "Transitions", occasions: Mapping[str, Occasion]) -> None:
        """Queue the chains' catch callbacks. The links stay, for a retry to resume the chain."""
        by_catch_id = {catch_id(chain_id): occasion for chain_id, occasion in occasions.items()}
        rows = sorted(map(tuple, self._take_all.ask(transitions.connection, _rows(by_catch_id))()))
        transitions.enqueue([by_catch_id[chain_id].given_to(NewJob.load(text)) for chain_id, _, text in rows])

    def remaining(self, connection: Connection, chain_ids: Collection[str]) -> Counter[str]:
        return Counter(dict(self._count.ask(connection, _rows(chain_ids))()))

    def end(self, connection: Connection, chain_ids: Collection[str]) -> None:
        """Drop what is left of the chains."""
        self._drop.ask(connection, _rows([*chain_ids, *map(catch_id, chain_ids)]))

    def _keeping(self, *values: Any) -> Any:
        return insert(self._links).from_select(["chain_id", "position", "job"], select(*values))

    def _taking_first(self, row: Any) -> Any:
        links, address = self._links, self._backend.row_address
        head = select(address).where(links.c.chain_id == row.chain).order_by(links.c.position).limit(1)
        heads = select(row.chain, head.correlate_except(links).scalar_subquery().label("head")).subquery()
        taking = delete(links).where(self._backend.among(address, select(heads.c.head)))
        return taking.returning(links.c.chain_id, links.c.job)

    def _reading_ends(self, row: Any) -> Any:
        position, of_chain = self._links.c.position, self._links.c.chain_id == row.chain
        return select(row.chain, first(position, of_chain), first(position, of_chain, descending=True))

    def _counting(self, row: Any) -> Any:
        count = select(func.count()).where(self._links.c.chain_id == row.chain).correlate_except(self._links)
        return select(row.chain, count.scalar_subquery())

    def _dropping(self, row: Any) -> Any:
        return delete(self._links).where(self._backend.among(self._links.c.chain_id, select(row.chain)))


def _rows(chain_ids: Iterable[str]) -> list[tuple[str]]:
    return [(chain_id,) for chain_id in chain_ids]
