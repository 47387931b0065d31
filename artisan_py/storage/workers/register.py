"""The register of workers, and what happens to the jobs of one that leaves it."""

import json
import socket
from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from sqlalchemy import Connection, Executable, column, delete, func, select, table, update

from artisan_py.model.job import CANCELLED, Claim, Settlement
from artisan_py.model.scope import connection_tag
from artisan_py.storage.jobs.settle import Settler


class ClaimToken(NamedTuple):
    id: int
    worker_id: int
    started_at: float
    cancelled: bool | None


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

    @property
    def lapsed(self) -> bool:
        return self.silent_for > self.lease


class WorkerStore:
    def __init__(self, settler: Settler) -> None:
        self._settler = settler
        self._database = settler.store.database
        self._workers = workers = self._database.tables.queue_workers
        self._jobs = jobs = self._database.tables.jobs
        now = self._database.now
        described = [workers.c[name] for name in WorkerRow._fields[:7]]
        times = [now - workers.c.started_at, now - workers.c.heartbeat_at]
        self._all = select(*described, *times, workers.c.consuming, workers.c.stopping).order_by(workers.c.started_at)
        self._running = select(jobs.c.id, jobs.c.worker_id, jobs.c.started_at, jobs.c.verdict == CANCELLED).where(
            self._database.is_running()
        )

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
        row = self._database.upsert(self._workers).values(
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

    def beat(self, consuming: Mapping[int, bool]) -> None:
        working = self._workers.c.id.in_([worker_id for worker_id, works in consuming.items() if works])
        beating = update(self._workers).where(self._workers.c.id.in_(consuming))
        self._write_alone(beating.values(heartbeat_at=self._database.now, consuming=working))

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
        self._settler.store.bell.ring()

    def retire(
        self, worker_id: int, judge: Callable[[Claim], Settlement], *, if_lapsed: bool = False
    ) -> list[Settlement]:
        """Strike a worker off, end its connections, and settle its jobs as `judge` says."""
        workers = self._workers
        if if_lapsed:
            lapsed = workers.c.heartbeat_at + workers.c.lease < self._database.now
            striking = delete(workers).where(workers.c.id == worker_id, lapsed)
            if not self._database.write_briefly(lambda connection: connection.execute(striking).rowcount):
                return []
        if self._database.is_postgres:
            self._database.read(lambda connection: _end_connections(connection, worker_id))

        def strike_off(connection: Connection) -> list[Settlement]:
            connection.execute(delete(workers).where(workers.c.id == worker_id))
            return self.settle_jobs_of(connection, worker_id, judge)

        settled = self._database.write_briefly(strike_off)
        if settled:
            self._settler.store.bell.ring()
        return settled

    def settle_one(self, job: ClaimToken, judge: Callable[[Claim], Settlement]) -> None:
        """Settle the job as `judge` says, if that very run of it still stands."""

        def is_another(claim: Claim) -> bool:
            return (claim.id, claim.started_at) != (job.id, job.started_at)

        self._database.write_briefly(
            lambda connection: self.settle_jobs_of(connection, job.worker_id, judge, is_another)
        )
        self._settler.store.bell.ring()

    def settle_jobs_of(
        self,
        connection: Connection,
        worker_id: int,
        judge: Callable[[Claim], Settlement],
        spare: Callable[[Claim], bool] = lambda claim: False,
    ) -> list[Settlement]:
        jobs = self._jobs
        held = select(*(jobs.c[name] for name in Claim._fields))
        held = held.where(self._database.is_running(), jobs.c.worker_id == worker_id)
        # Asked to order them by id, the database would read the whole table in that order.
        claims = sorted(map(Claim._make, connection.execute(held)), key=attrgetter("id"))
        settlements = [judge(claim) for claim in claims if not spare(claim)]
        lost = self._settler.settle(connection, settlements, worker_id)
        return [settlement for settlement in settlements if settlement.claim.id not in lost]

    def _write_alone(self, statement: Executable) -> None:
        """On Postgres outside any transaction, so that a process which freezes here leaves no row locked."""
        run = self._database.read if self._database.is_postgres else self._database.write
        run(lambda connection: connection.execute(statement).close())


def _end_connections(connection: Connection, worker_id: int) -> None:
    activity = table("pg_stat_activity", column("pid"), column("application_name"), column("usename"))
    # Ending the connection of another role would be an error, unless ours has that right.
    allowed = func.pg_has_role(activity.c.usename, "USAGE") | func.pg_has_role("pg_signal_backend", "USAGE")
    tagged = activity.c.application_name == connection_tag(worker_id)
    connection.execute(select(func.pg_terminate_backend(activity.c.pid)).where(tagged, allowed))
