"""Chains. One link is a job; those behind it wait in `job_links`, where only that job's settle touches them.

A link that is a batch waits there as its members' rows, between two marks. Once it has begun, the rest of the chain is
the batch's to touch.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sqlalchemy import Connection

from artisan_py.model import records
from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS, Link, LinkedBatch, Occasion, catch_id, is_catch, spared
from artisan_py.model.job import NewJob
from artisan_py.storage import chunks
from artisan_py.storage.database import Database
from artisan_py.storage.flows.links import Links

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions


class Started(NamedTuple):
    total: int = 0
    pending: int = 0
    """All but the duplicates that were skipped."""
    first_id: int | None = None


class Baton(NamedTuple):
    """What the next link takes over from the one before."""

    batch_id: str | None = None
    spared_from: str | None = None
    delay: float = 0.0
    """The chain's own, while no link has been queued yet."""
    parent_id: int | None = None

    def passed_to(self, link: NewJob, chain_id: str) -> NewJob:
        link = link._replace(chain_id=chain_id, batch_id=self.batch_id, delay=max(link.delay, self.delay))
        return spared(link._replace(parent_id=self.parent_id or link.parent_id), self.spared_from)


class Chains:
    def __init__(self, database: Database) -> None:
        self.links = Links(database)

    def start(self, transitions: "Transitions", rows: Iterable[Sequence[NewJob]], delay: float = 0.0) -> Started:
        """Queue single jobs and the heads of chains. A chain's links come in a row, followed by its callbacks."""
        total = skipped = 0
        first_id = last_chain = around_batch = None
        positions, stalled = itertools.count(), list[tuple[str, Baton]]()
        for jobs in rows:
            heads, kept = [], []
            for job in jobs:
                if job.name == BATCH_BEGINS and (around_batch := job.chain_id) and around_batch != last_chain:
                    stalled.append((around_batch, Baton(delay=job.delay)))
                chain_id = around_batch or job.chain_id
                if chain_id and (around_batch or chain_id == last_chain or is_catch(job)):
                    kept.append((chain_id, next(positions), records.dump(job)))
                    total += not (around_batch or is_catch(job))
                else:
                    heads.append(job._replace(delay=delay) if delay > job.delay else job)
                last_chain, around_batch = chain_id, None if job.name == BATCH_ENDS else around_batch
            ids = transitions.enqueue(heads)
            self.links.keep(transitions.connection, kept)
            total, skipped = total + len(ids), skipped + ids.count(None)
            first_id = first_id or next(filter(None, ids), None)
            stalled += [
                (job.chain_id, Baton(job.batch_id, delay=job.delay))
                for job, new in zip(heads, ids, strict=True)
                if job.chain_id and not new
            ]
        for some in chunks.of(stalled):
            duplicates, next_ids = self.advance(transitions, dict(some))
            skipped, first_id = skipped + duplicates.total(), first_id or min(next_ids, default=None)
        return Started(total, total - skipped, first_id)

    def extend(self, connection: Connection, additions: Mapping[str, Sequence[Link]]) -> None:
        rows = []
        for chain_id, places in self.links.positions(connection, additions).items():
            before, after = itertools.count(places.start - 1, -1), itertools.count(places.stop)
            for job, in_front in additions[chain_id]:
                rows.append((chain_id, next(before if in_front else after), records.dump(job)))
        for some in chunks.of(rows):
            self.links.keep(connection, some)

    def advance(self, transitions: "Transitions", batons: Mapping[str, Baton]) -> tuple[Counter[str], list[int]]:
        """Queue the next link of each chain. Returns the duplicates that each skipped, and the new ids."""
        connection, skipped, queued = transitions.connection, Counter[str](), list[int]()
        going, ended = list(batons), []
        while going:
            taken, jobs, passed = self.links.take_first(connection, going), {}, []
            for chain_id in going:
                if chain_id not in taken:
                    ended.append(catch_id(chain_id))
                elif batch := LinkedBatch.of(taken[chain_id]):
                    first_id, is_over = transitions.store.batches.begin_link(
                        transitions, batch, chain_id, batons[chain_id].delay
                    )
                    queued += [first_id] if first_id else []
                    passed += [chain_id] if is_over else []
                else:
                    jobs[chain_id] = batons[chain_id].passed_to(taken[chain_id], chain_id)
            ids = transitions.enqueue(list(jobs.values()))
            queued += filter(None, ids)
            duplicates = [chain_id for chain_id, job_id in zip(jobs, ids, strict=True) if job_id is None]
            skipped.update(duplicates)
            going = duplicates + passed
        self.links.drop_short(connection, ended)
        return skipped, queued

    def catch(self, transitions: "Transitions", occasions: Mapping[str, Occasion]) -> None:
        """Queue the chains' catch callbacks. The links stay, for a retry to resume the chain."""
        by_catch_id = {catch_id(chain_id): occasion for chain_id, occasion in occasions.items()}
        rows = self.links.take_all(transitions.connection, by_catch_id)()
        transitions.enqueue([by_catch_id[chain_id].given_to(NewJob.load(text)) for chain_id, _, text in rows])

    def remaining(self, connection: Connection, chain_ids: Collection[str]) -> Counter[str]:
        return Counter({one: len(places) for one, places in self.links.positions(connection, chain_ids).items()})

    def end(self, connection: Connection, chain_ids: Collection[str]) -> None:
        """Drop what is left of the chains."""
        self.links.drop(connection, [*chain_ids, *map(catch_id, chain_ids)])
