"""A worker's own connection. In a turn it settles the slots that finished and claims for the free ones."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from artisan_py.model.job import Claim, Settlement
from artisan_py.storage.backends.claim_statements import claiming
from artisan_py.storage.backends.postgres.turn import PostgresTurn
from artisan_py.storage.backends.sqlite.turn import SqliteTurn
from artisan_py.storage.backends.wakeups import PostgresListener, SqliteListener
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.keys.admission import Turn


class Claims:
    def __init__(self, settler: Settler, worker_id: int) -> None:
        self._worker_id = worker_id
        self._database = database = settler.store.database
        self.connection = database.connect()
        try:
            self._turn = (PostgresTurn if database.is_postgres else SqliteTurn)(settler, self.connection, worker_id)
            self.listener = (PostgresListener if database.is_postgres else SqliteListener)(database, self.connection)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with suppress(AttributeError):  # It failed before it had a listener.
            self.listener.close()
        # The connection listens and has settings of its own, so it must not go back into the pool.
        with suppress(Exception):
            if not self._database.in_memory:
                self.connection.invalidate()
            self.connection.close()

    def turn(
        self,
        done: list[int],
        others: Sequence[Settlement],
        queues: Sequence[str],
        free: int,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Turn:
        """`done` are the jobs that only need deleting. `queues` are in order of priority.

        `meanwhile` is called before any wait: while the server works, where that can be arranged.
        """
        return self._turn.take(done, others, queues, free, meanwhile)

    def take(self, job_ids: Sequence[int]) -> list[Claim]:
        """Claim these jobs, on whatever queue, if they still await a verdict's execution."""
        jobs = self._database.tables.jobs
        statement = claiming(self._database).where(jobs.c.id.in_(job_ids), jobs.c.verdict.is_not(None))
        with self._database.transaction(self.connection, self._worker_id):
            rows = self.connection.execute(statement.where(jobs.c.worker_id.is_(None)), {"worker": self._worker_id})
            return sorted(map(Claim._make, rows))
