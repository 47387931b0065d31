"""A worker's own connection. In a turn it settles the slots that finished and claims for the free ones."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import NamedTuple, Protocol

from sqlalchemy import Connection, select, update

from artisan_py.errors import ClaimLostError
from artisan_py.model.guards import Guards
from artisan_py.model.job import Claim, Queued
from artisan_py.model.outcome import Settlement
from artisan_py.storage.backends.claim_statements import claiming
from artisan_py.storage.jobs import owed_hooks
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions

_GUARDS, _BATCH = attrgetter("guards"), attrgetter("batch_id")


class Turn(NamedTuple):
    claims: list[Claim]
    fetched: int = 0
    """How many rows were claimed, including those that then had to wait for a key."""
    settled: Collection[int] = ()
    """The finished jobs that were still this worker's."""
    turned_away: Sequence[Settlement] = ()
    queued: Sequence[Queued] = ()


class Data(Protocol):
    """The application's rows that a turn stores and loads for its jobs."""

    writers: Collection[int]

    def store(self, connection: Connection) -> None: ...
    def load(self, connection: Connection, claims: Sequence[Claim]) -> None: ...


class Claims:
    def __init__(self, store: JobStore, worker_id: int, connection: Connection | None = None) -> None:
        """A `connection` of the application's is for turns with data, and hears no wake-ups."""
        self._store, self._worker_id = store, worker_id
        self.connection = connection or store.database.connect()
        try:
            self.turns = store.database.backend.turns(self.connection, worker_id)
            if connection is None:
                self.listener = store.database.backend.listener(self.connection)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(AttributeError):  # It has no listener.
            self.listener.close()
        with suppress(Exception):
            self.turns.abandon()
        # The connection listens and has settings of its own, so it must not go back into the pool.
        with suppress(Exception):
            if not self._store.database.in_memory:
                self.connection.invalidate()
            self.connection.close()

    def turn(
        self,
        finished: Sequence[Settlement],
        queues: Sequence[str],
        free: int,
        meanwhile: Callable[[], None] = lambda: None,
        data: Data | None = None,
    ) -> Turn:
        """`queues` are in order of priority, and `meanwhile` is called before any wait. After an error, close it."""
        transitions, worker_id = Transitions(self._store, self.connection), self._worker_id
        turned_away: Sequence[Settlement] = ()
        if not (is_plain := all(map(Settlement.is_plain, finished))):
            meanwhile()  # Settling these may have to wait.
            if self._store.rate_gate.paid:
                self._give_back_hits(finished)
        self.turns.begin(is_plain)
        if data:
            self.turns.be_brief()
        settled = (transitions.settle_plain if is_plain else transitions.settle)(finished, worker_id)
        claims = fetched = self.turns.claim(queues, free, meanwhile) if free else []
        if data:
            if not set(settled()).issuperset(data.writers):
                raise ClaimLostError("A job that has written is no longer this worker's.")
            data.store(self.connection)
        if any(map(_GUARDS, claims)):
            gone = self._lock_guards(list(filter(_GUARDS, claims)), finished)
            claims, turned_away = transitions.start([claim for claim in claims if claim.id not in gone], worker_id)
        elif data:  # A job with a key loads its models later, so that no error comes between two commits.
            data.load(self.connection, claims)
        self.turns.commit()
        transitions.wake_workers(claims)
        if any(map(_BATCH, claims)):
            claims = self._store.batches.with_halts(self.connection, claims)
        return Turn(claims, len(fetched), settled(), turned_away, transitions.queued)

    def _give_back_hits(self, finished: Sequence[Settlement]) -> None:
        """In transactions of their own, since the turn's must lock the windows in one go."""
        gate = self._store.rate_gate
        if unused := gate.take_unused(one.claim for one in finished):
            gate.refund(unused.values())
            self._store.database.write(lambda connection: gate.reopen(connection, unused))

    def _lock_guards(self, guarded: list[Claim], finished: Sequence[Settlement]) -> set[int]:
        """Returns the jobs that are no longer ours."""
        numbers = {number for claim in guarded for number in Guards.load(claim.guards).numbers()}
        ids = {claim.id for claim in guarded}
        # A batch's row is the last lock that a transaction may wait for.
        may_go_on = not any(one.locks_a_batch for one in finished)
        return ids.difference(self.turns.lock_guards(numbers, ids, may_go_on=may_go_on))

    def probe(self) -> None:
        """Raises if the database takes no write just now."""
        database, workers = self._store.database, self._store.database.tables.queue_workers
        with database.transaction(self.connection, self._worker_id):
            self.connection.execute(select(database.tables.jobs.c.id).where(database.tables.jobs.c.id == 0))
            beating = update(workers).where(workers.c.id == self._worker_id).values(heartbeat_at=database.now)
            self.connection.execute(beating)

    def strike_off_hooks(self, job_ids: Collection[int]) -> None:
        with self._store.database.transaction(self.connection, self._worker_id):
            owed_hooks.strike_off(self._store.database, self.connection, self._worker_id, job_ids)

    def take(self, job_ids: Sequence[int]) -> list[Claim]:
        """Claim these jobs, on whatever queue, if they still await a verdict's execution."""
        database, jobs = self._store.database, self._store.database.tables.jobs
        chosen = claiming(database.backend).where(jobs.c.id.in_(job_ids), jobs.c.verdict.is_not(None))
        with database.transaction(self.connection, self._worker_id):
            rows = self.connection.execute(chosen.where(jobs.c.worker_id.is_(None)), {"worker": self._worker_id})
            return sorted(map(Claim._make, rows))
