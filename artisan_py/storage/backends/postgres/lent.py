"""Postgres inside a test's transaction: one connection of any driver, whose settings are the test's."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from sqlalchemy import Connection

from artisan_py.model.job import Claim
from artisan_py.storage.backends.backend import Turns, WakeUps
from artisan_py.storage.backends.descriptors import readable
from artisan_py.storage.backends.postgres.backend import PostgresBackend
from artisan_py.storage.backends.postgres.turns import Claimer
from artisan_py.storage.backends.statements import Prepared

_POLL = 0.01


class LentPostgresBackend(PostgresBackend):
    works_apart = False

    def begin(self, connection: Connection, worker_id: int | None) -> None:
        connection.exec_driver_sql("BEGIN")

    def limit_waits(self, connection: Connection, seconds: float) -> None:
        pass

    def along_indexes(self, connection: Connection) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def wake_up(self) -> Prepared | None:
        return None

    def turns(self, connection: Connection, worker_id: int) -> Turns:
        return _PlainTurns(self, connection, worker_id)

    def listener(self, connection: Connection) -> WakeUps:
        return _Poller()

    def end_transactions_of(self, connection: Connection, worker_id: int, job_id: int | None = None) -> None:
        pass


class _PlainTurns(Turns):
    def __init__(self, backend: PostgresBackend, connection: Connection, worker_id: int) -> None:
        self._connection, self._claimer = connection, Claimer(backend, connection, worker_id, lambda queue: True)

    def begin(self, is_plain: bool) -> None:
        self._connection.exec_driver_sql("BEGIN")

    def commit(self) -> None:
        self._connection.commit()

    def claim(self, queues: Sequence[str], free: int, meanwhile: Callable[[], None]) -> list[Claim]:
        return self._claimer.claim(queues, free)


class _Poller(WakeUps):
    hints_mean_work, retry_after = False, 0.0

    def patience(self) -> float:
        return _POLL

    def before_looking(self) -> None:
        pass

    def wait(self, timeout: float, interrupt: int) -> bool:
        readable([interrupt], timeout)
        return False
