"""A worker's turn at the database: settle the slots that finished and claim for the free ones, in one commit."""

import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection

from artisan_py.database import claim_statements, unique
from artisan_py.database.pipeline import Pipeline
from artisan_py.database.records import Claim, Guards, Outcome, Settlement
from artisan_py.database.scope import connection_tag
from artisan_py.database.settle import Settler
from artisan_py.database.waiting import execute_when_free
from artisan_py.database.wakeups import PostgresListener, SqliteListener
from artisan_py.database.work import refuse_own_lock

# A queue's size swings between none and millions faster than statistics follow, so leave the planner no choice.
_PLAN_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}


class Turn(NamedTuple):
    claims: list[Claim]
    fetched: int
    """How many rows were claimed, including those that then had to wait for a key."""
    turned_away: Sequence[Settlement] = ()
    lost: Sequence[int] = ()


class Claims:
    """One worker's own connection."""

    def __init__(self, settler: Settler, worker_id: int) -> None:
        self._settler, self._keys, self._worker_id = settler, settler.store.keys, worker_id
        self._database = database = settler.store.database
        self.connection = database.connect()
        try:
            self._cursor = typing.cast(Any, self.connection.connection.cursor())
            self._pooled = database.is_postgres and self.connection.info["pooled"]
            if database.is_postgres and not self._pooled:
                isolation = "SET default_transaction_isolation = 'read committed'"
                self._cursor.execute(f"{_setting(_PLAN_SETTINGS, local=False)}; {isolation}", prepare=False)
            if database.is_postgres:
                self._pipeline, self._turn = Pipeline(self.connection), claim_statements.postgres_turn(database)
            else:
                self._sqlite = claim_statements.SqliteTurn(database, self._cursor, worker_id)
            listener = PostgresListener if database.is_postgres else SqliteListener
            self.listener = listener(database, self.connection)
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
        if self._database.is_postgres:
            with self._pipeline.collecting():
                return self._postgres_turn(done, others, queues, free, meanwhile)
        meanwhile()
        cursor, worker = self._cursor, self._worker_id
        execute_when_free(cursor, "BEGIN IMMEDIATE", self._refuse_own_lock)
        try:
            lost = self._settler.settle(self.connection, others, worker) if others else ()
            if done:
                self._sqlite.delete(done)
            claims: list[Claim] = []
            for queue in queues:
                if len(claims) >= free:
                    break
                claims += self._sqlite.claim(queue, free - len(claims))
            turn = self._admit(claims, lost)
            cursor.execute("COMMIT")
        except BaseException:
            self.connection.connection.rollback()
            raise
        return turn

    def take(self, job_ids: Sequence[int]) -> list[Claim]:
        """Claim these jobs, on whatever queue, if they still await a verdict's execution."""
        jobs = self._database.tables.jobs
        statement = claim_statements.claiming(self._database).where(jobs.c.id.in_(job_ids), jobs.c.verdict.is_not(None))
        with self._database.transaction(self.connection, self._worker_id):
            rows = self.connection.execute(statement.where(jobs.c.worker_id.is_(None)), {"worker": self._worker_id})
            return sorted(map(Claim._make, rows))

    def _postgres_turn(
        self,
        done: Sequence[int],
        others: Sequence[Settlement],
        queues: Sequence[str],
        free: int,
        meanwhile: Callable[[], None],
    ) -> Turn:
        connection, worker = self.connection, self._worker_id
        parameters = {"worker": worker, "done": ",".join(map(str, done)), "queues": ",".join(queues), "free": free}
        in_transaction = bool(others) or self._pooled
        lost: Sequence[int] = ()
        if in_transaction:
            self._begin()
        if others:
            meanwhile()
            lost = self._settler.settle(connection, others, worker)
        reply = self._turn.run(connection, parameters)
        if not others:
            try:
                self._pipeline.send()
            finally:
                meanwhile()
        claims = list(map(claim_statements.as_claim, sorted(reply.fetchall())))
        numbers = [number for claim in claims if claim.guards for number in Guards.load(claim.guards).numbers()]
        # Waiting for more locks while holding some could deadlock, so in that case commit what there is first.
        # A batch's row is the last lock that a transaction may wait for.
        may_go_on = in_transaction and not any(settlement.claim.batch_id for settlement in others)
        if numbers and not (may_go_on and self._keys.try_lock(connection, set(numbers) - _keys_of(others))):
            if in_transaction:
                self._pipeline.add("COMMIT")
            self._begin()
            in_transaction = True
            self._keys.lock(connection, numbers)
        turn = self._admit(claims, lost)
        if in_transaction:
            self._pipeline.add("COMMIT")
        return turn

    def _refuse_own_lock(self) -> None:
        refuse_own_lock(self._database.identity)

    def _begin(self) -> None:
        settings = {"application_name": connection_tag(self._worker_id)} | (_PLAN_SETTINGS if self._pooled else {})
        self._pipeline.add("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._pipeline.add(_setting(settings, local=True))

    def _admit(self, claims: list[Claim], lost: Sequence[int]) -> Turn:
        admitted, turned_away = [], []
        for claim in claims:
            if claim.guards is None or claim.verdict is not None:
                admitted.append(claim)
                continue
            answer = self._admit_guarded(self.connection, claim, Guards.load(claim.guards))
            if isinstance(answer, Settlement):
                if not claim.batch_id:
                    self._settler.settle(self.connection, [answer], self._worker_id)
                turned_away.append(answer)
            elif answer:
                admitted.append(claim)
        # Together and last, so that their batches are locked in order.
        if members := [settlement for settlement in turned_away if settlement.claim.batch_id]:
            self._settler.settle(self.connection, members, self._worker_id)
        return Turn(admitted, len(claims), turned_away, lost)

    def _admit_guarded(self, connection: Connection, claim: Claim, guards: Guards) -> Settlement | bool:
        """True to run the job, False if it was parked, or how it ends without running."""
        if key := self._keys.blocking(connection, claim, guards.keys):
            if key.waits:
                self._keys.park(connection, claim, key)
                return False
            outcome = Outcome.SKIPPED if key.drop else Outcome.RELEASED
            return Settlement(
                claim, outcome, entered=False, delay=key.release_after, reason=f"key [{key.label}] is held"
            )
        if guards.unique and not unique.admit(connection, self._database, claim, guards.unique):
            return Settlement(claim, Outcome.SKIPPED, entered=False, reason=unique.DUPLICATE.message)
        self._keys.hold(connection, claim.id, guards.keys)
        return True


def _keys_of(settlements: Sequence[Settlement]) -> set[int]:
    return {key.number for settlement in settlements for key in Guards.load(settlement.claim.guards).keys}


def _setting(settings: dict[str, str], *, local: bool) -> str:
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
