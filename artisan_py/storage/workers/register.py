"""The register of workers, and what happens to the jobs of one that leaves it."""

import json
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Executable, delete, null, select, update

from artisan_py.model.job import Claim
from artisan_py.model.outcome import CANCELLED, Settlement
from artisan_py.storage.jobs import owed_hooks
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.workers.deaths import Death, Deaths


class ClaimToken(NamedTuple):
    id: int
    worker_id: int
    started_at: float
    cancelled: bool | None

    def is_other_than(self, claim: Claim) -> bool:
        return (claim.id, claim.started_at) != (self.id, self.started_at)


class WorkerRow(NamedTuple):
    id: int
    name: str
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    lease: float
    age: float
    silent_for: float
    consuming: bool
    stopping: bool
    failing_step: str | None

    @property
    def lapsed(self) -> bool:
        return self.silent_for > self.lease


class WorkerStore:
    def __init__(self, store: JobStore) -> None:
        self._store, self._database = store, store.database
        self._workers = workers = self._database.tables.queue_workers
        self._jobs = jobs = self._database.tables.jobs
        self.deaths = Deaths(self._database)
        now = self._database.now
        described = [workers.c[name] for name in WorkerRow._fields[:7]]
        times = [now - workers.c.started_at, now - workers.c.heartbeat_at]
        self._all = select(*described, *times, *workers.c[WorkerRow._fields[9:]]).order_by(workers.c.started_at)
        self._running = select(
            jobs.c.id, jobs.c.worker_id, jobs.c.started_at, jobs.c.verdict == CANCELLED.dump()
        ).where(self._database.is_running())

    def register(
        self,
        worker_id: int,
        name: str,
        pid: int,
        queues: Sequence[str],
        slots: int,
        lease: float,
        consuming: bool = True,
    ) -> None:
        now = self._database.now
        row = self._database.backend.upsert(self._workers).values(
            id=worker_id,
            name=name,
            host=socket.gethostname(),
            pid=pid,
            queues=json.dumps(queues),
            concurrency=slots,
            lease=lease,
            started_at=now,
            heartbeat_at=now,
            consuming=consuming,
            stopping=False,
        )
        # The supervisor and its child both register it, in either order.
        either = {"consuming": self._workers.c.consuming | row.excluded.consuming}
        self._write_alone(row.on_conflict_do_update(index_elements=["id"], set_=either))

    def beat(self, consuming: Mapping[int, bool], failing_step: str | None = None) -> None:
        working = self._workers.c.id.in_([worker_id for worker_id, works in consuming.items() if works])
        beating = update(self._workers).where(self._workers.c.id.in_(consuming))
        self._write_alone(beating.values(heartbeat_at=self._database.now, consuming=working, failing_step=failing_step))

    def all(self, connection: Connection) -> list[WorkerRow]:
        rows = map(WorkerRow._make, connection.execute(self._all))
        return [row._replace(queues=json.loads(str(row.queues))) for row in rows]

    def running(self, connection: Connection) -> list[ClaimToken]:
        return list(map(ClaimToken._make, connection.execute(self._running)))

    def is_gone(self, job_id: int) -> bool:
        finding = select(self._jobs.c.id).where(self._jobs.c.id == job_id)
        return self._database.read(lambda connection: connection.scalar(finding)) is None

    def request_restart(self) -> None:
        self._write_alone(update(self._workers).values(stopping=True))
        self._store.ring()

    def retire(
        self,
        worker_id: int,
        judge: Callable[[Claim], Settlement],
        *,
        if_lapsed: bool = False,
        overran: Collection[int] = (),
        death: Death | None = None,
    ) -> list[Settlement]:
        """Strike a worker off, end its connections, and settle its jobs as `judge` says."""
        workers = self._workers

        def remove(connection: Connection, *conditions: ColumnElement[bool]) -> bool:
            row = connection.execute(
                delete(workers).where(workers.c.id == worker_id, *conditions).returning(workers)
            ).first()
            if row and death:
                self.deaths.note(connection, row, death)
            return row is not None

        if if_lapsed:
            lapsed = workers.c.heartbeat_at + workers.c.lease < self._database.now
            if not self._database.write_briefly(lambda connection: remove(connection, lapsed)):
                return []
        self.end_transactions(worker_id)

        def strike_off(transitions: Transitions) -> list[Settlement]:
            # Its row goes last, since the attempts that end here take their worker's name from it.
            transitions.connection.execute(select(workers.c.id).where(workers.c.id == worker_id).with_for_update())
            owed_hooks.queue_as_jobs(transitions, worker_id, overran)
            settlements = self.settle_jobs_of(transitions, worker_id, judge)
            remove(transitions.connection)
            if death and settlements:
                self.deaths.note_jobs(transitions.connection, worker_id, [one.claim for one in settlements])
            return settlements

        return self._store.change(strike_off, self._database.write_briefly)

    def end_transactions(self, worker_id: int, job_id: int | None = None) -> None:
        self._database.read(lambda own: self._database.backend.end_transactions_of(own, worker_id, job_id))

    def take_back(self, worker_id: int, judge: Callable[[Claim], Settlement], spare: Callable[[Claim], bool]) -> None:
        """Settle a live worker's jobs as `judge` says, except those to `spare`."""
        settle = partial(self.settle_jobs_of, worker_id=worker_id, judge=judge, spare=spare)
        self._store.change(settle, self._database.write_briefly)

    def settle_jobs_of(
        self,
        transitions: Transitions,
        worker_id: int,
        judge: Callable[[Claim], Settlement],
        spare: Callable[[Claim], bool] = lambda claim: False,
    ) -> list[Settlement]:
        jobs = self._jobs
        held = select(*(null() if name in ("payload", "context") else jobs.c[name] for name in Claim._fields))
        held = held.where(self._database.is_running(), jobs.c.worker_id == worker_id)
        # Asked to order them by id, the database would read the whole table in that order.
        claims = sorted(map(Claim._make, transitions.connection.execute(held)), key=attrgetter("id"))
        settlements = [judge(claim) for claim in claims if not spare(claim)]
        stored = transitions.settle(settlements, worker_id)()
        return [settlement for settlement in settlements if settlement.claim.id in stored]

    def _write_alone(self, statement: Executable) -> None:
        """Outside any transaction where writers do not queue up, so that a process which freezes locks no row."""
        run = self._database.write if self._database.backend.has_one_writer else self._database.read
        run(lambda connection: connection.execute(statement).close())
