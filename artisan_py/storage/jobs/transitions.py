"""Every change of a job's state passes through here, for a list of jobs at a time.

Keys, chains and batches act on the changes in the same transaction. Wake-ups and events follow its commit.
Locks come in one order: keys, jobs, batches. After settling a batch's member, wait for no other lock.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import TYPE_CHECKING

from sqlalchemy import Connection

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.model.guards import Guards, Key
from artisan_py.model.job import Claim, NewJob, Queued
from artisan_py.model.outcome import Settlement
from artisan_py.model.parcel import Parcel, in_chunks
from artisan_py.model.steps import marks_of
from artisan_py.storage.backends.backend import Answer
from artisan_py.storage.flows import advancing
from artisan_py.storage.flows.chains import Started
from artisan_py.storage.jobs.enqueue import Place

if TYPE_CHECKING:
    from artisan_py.storage.jobs.store import JobStore


class Transitions:
    """What one transaction does to jobs."""

    connection: Connection
    _reserved: Iterator[Place] | None = None
    has_readied = False
    """Whether there is work that idle workers should hear of."""
    undelivered: Sequence[int] = ()
    """The keys of the events that it has stored, whose waiters are woken after its commit."""
    orphans: Sequence[int] = ()
    """Gathered jobs that it has marked as cancelled with their parents."""

    def __init__(self, store: "JobStore", connection: Connection | None = None) -> None:
        self.store = store
        if connection is not None:
            self.connection = connection
        self.queued: list[Queued] = []
        """Left empty if the store's audience does not want them, since a bulk may hold millions."""
        self.cancelled: list[Claim] = []
        self._woken: list[Answer] = []
        self._freed: list[tuple[Answer, list[Key]]] = []

    def submit(self, parcels: Sequence[Parcel]) -> Started:
        """Store parcels in order. Loose jobs share their statements, whichever parcels they are in."""
        store, started = self.store, Started()
        wanted = (parcel for parcel in parcels if parcel.batch_options or not parcel.is_cancelled)
        for flow, group in itertools.groupby(wanted, key=lambda parcel: parcel.is_flow and parcel):
            some = list(group)
            self._reserved = ((job_id, parcel.dispatched_at) for parcel in some for job_id in parcel.ids)
            if not flow:
                started = store.chains.start(self, some[0].chunks if len(some) == 1 else in_chunks(_jobs_of(some)))
            elif flow.event:
                store.steps.waking.store(self, flow.event)
            elif flow.batch_id is None:
                started = store.chains.start(self, flow.chunks)
            elif flow.batch_options is None:
                store.batches.add(self, flow.batch_id, flow.chunks)
            else:
                store.batches.create(self, flow.batch_id, flow.batch_name, flow.batch_options, flow.chunks)
                if flow.is_cancelled:
                    store.batches.cancel(self, flow.batch_id)
        self._reserved = None
        for parcel in parcels:
            parcel.is_held = False
        return started

    def enqueue(
        self, jobs: Sequence[NewJob], *, ids: Sequence[int] = (), exclusive: bool = False
    ) -> Sequence[int | None]:
        """Queue the jobs in order, and return their ids: None for a duplicate. `ids` are those of retried jobs.

        It waits for no other transaction, unless it is `exclusive`: then it sees a twin that is queued just now.
        """
        store, connection = self.store, self.connection
        places: Sequence[Place] = [(job_id, None) for job_id in ids] if ids else ()
        if ids and store.settler.history:
            store.settler.history.reopen(connection, ids)
        if ids and any(marks_of(job.options) for job in jobs):
            jobs = store.steps.before_retry(self, jobs, ids)
        if self._reserved and len(reserved := list(itertools.islice(self._reserved, len(jobs)))) == len(jobs):
            places = reserved
        found: Sequence[int | None]
        if any(map(attrgetter("guards"), jobs)):
            found = self._enqueue_guarded(jobs, places, exclusive, is_retry=bool(ids))
        else:
            found = store.inserter.insert(connection, jobs, places)
        self.has_readied |= any(found)
        if store.audience is None or store.audience.wants_queued():
            self.queued += map(Queued, found, jobs)
        return found

    def start(self, claims: list[Claim], worker_id: int) -> tuple[list[Claim], list[Settlement]]:
        """Of claimed jobs whose guards are locked: those that may start, and those that were turned away.

        The rest now wait for a key or a rate limit.
        """
        admitted, turned_away, has_readied = self.store.admission.admit(self.connection, claims)
        self.has_readied |= has_readied
        self.settle(turned_away, worker_id)
        return admitted, turned_away

    def settle(self, settlements: Sequence[Settlement], worker_id: int | None) -> Callable[[], Collection[int]]:
        """Store the outcomes. Answers with the ids of the jobs that were still this worker's."""
        store, connection = self.store, self.connection
        if all(map(Settlement.is_plain, settlements)):
            return self.settle_plain(settlements, worker_id)
        keyed = [
            (one, keys) for one in settlements if one.claim.guards and (keys := Guards.load(one.claim.guards).keys)
        ]
        if freed := [key for _, keys in keyed for key in keys]:
            self._freed.append((store.database.backend.lock(connection, (key.number for key in freed)), freed))
        if parents := [one for one in settlements if one.children]:
            # Before the parents end, so that a batch counts what its members have added to it.
            ours = store.settler.confirm(connection, [one.claim for one in parents], worker_id)
            self.submit([parcel for one in parents if one.claim.id in ours for parcel in one.children])
        stored = store.settler.store(connection, settlements, worker_id)
        if freed:
            store.keys.leave(connection, [one.claim.id for one, _ in keyed if not one.goes_back])
            store.keys.step_back(connection, [one for one, _ in keyed if one.goes_back and one.claim.id in stored()])
            self._woken += store.keys.wake(connection, freed)
        if worker_id is None:
            self.has_readied |= store.rate_gate.pass_on(connection, (one.claim for one in settlements))
        self.has_readied |= any(one.goes_back for one in settlements)
        if stepping := [one for one in settlements if one.claim.options and marks_of(one.claim.options)]:
            store.steps.follow(self, [one for one in stepping if one.claim.id in stored()])
        if in_flows := [one for one in settlements if one.is_in_flow and one.claim.id in stored()]:
            advancing.follow(self, in_flows)
        return stored

    def settle_plain(self, plain: Sequence[Settlement], worker_id: int | None) -> Callable[[], Collection[int]]:
        return self.store.settler.delete(self.connection, plain, worker_id)

    def wake(self, keys: Iterable[Key]) -> int:
        """Make the heads of the keys' lines ready, and count them."""
        keys = list(keys)
        self.store.database.backend.lock(self.connection, (key.number for key in keys))
        answers = self.store.keys.wake(self.connection, keys)
        self._woken += answers
        return sum(len(answer()) for answer in answers)

    def wake_workers(self, claimed: Iterable[Claim] = ()) -> None:
        """Call it after the commit. `claimed` are the jobs that the caller has taken for itself."""
        for keeps_snapshot, keys in self._freed:
            # An old snapshot hid the jobs that began to wait meanwhile. What is lost here, `LostWakeUps` makes up for.
            if any(keeps_snapshot()):
                with suppress(DatabaseUnavailableError):
                    self.store.change(lambda again: again.wake(keys))  # noqa: B023  (called at once)
        if self.undelivered:
            with suppress(DatabaseUnavailableError):  # Upkeep delivers what is left.
                self.store.steps.waking.deliver(self.undelivered)
        woken = self._woken and {job_id for answer in self._woken for (job_id,) in answer()}
        if self.has_readied or (woken and not {claim.id for claim in claimed}.issuperset(woken)):
            self.store.ring()

    def announce(self) -> None:
        if self.store.audience and (self.queued or self.cancelled):
            self.store.audience.hear(self)

    def _enqueue_guarded(
        self, jobs: Sequence[NewJob], places: Sequence[Place], exclusive: bool, is_retry: bool
    ) -> list[int | None]:
        store, connection, guards = self.store, self.connection, [Guards.load(job.guards) for job in jobs]
        uniques = {at: each.unique for at, each in enumerate(guards) if each.unique}
        if exclusive:
            store.database.backend.lock(connection, (number for each in guards for number in each.twin_numbers))
        duplicates = store.uniqueness.duplicates(connection, uniques)
        kept = [at for at in range(len(jobs)) if at not in duplicates]
        new_ids = store.inserter.insert(connection, [jobs[at] for at in kept], places and [places[at] for at in kept])
        found = dict(zip(kept, new_ids, strict=True))
        # A job that is retried must not take the place of a later dispatch.
        debounced = [(found[at], jobs[at].delay, one) for at in kept if not is_retry and (one := guards[at].debounce)]
        store.debouncing.begin_waits(connection, debounced)
        store.keys.join_lines(connection, [(job_id, jobs[at].queue, guards[at].keys) for at, job_id in found.items()])
        if replaced := store.debouncing.replaced_by(connection, debounced):
            self.settle(replaced, None)
            store.keys.leave(connection, [one.claim.id for one in replaced])
        return list(map(found.get, range(len(jobs))))


def _jobs_of(parcels: Iterable[Parcel]) -> Iterator[NewJob]:
    return (job for parcel in parcels for chunk in parcel.chunks for job in chunk)
