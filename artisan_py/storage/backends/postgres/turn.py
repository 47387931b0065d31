"""A worker's turn on Postgres: one round trip for plain jobs, and two to hand a key on."""

import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Connection, Text, Update, any_, bindparam, cast, delete, func, select
from sqlalchemy import literal_column as sql

from artisan_py.model.job import Claim, Guards, Settlement
from artisan_py.model.scope import connection_tag
from artisan_py.storage.backends.claim_statements import FREE, WORKER, as_claim, claiming, due, may_claim
from artisan_py.storage.backends.postgres.pipeline import Pipeline
from artisan_py.storage.backends.statements import Answer, Prepared
from artisan_py.storage.database import Database
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.keys.admission import Admission, Turn

# A queue's size swings between none and millions faster than statistics follow, so leave the planner no choice.
_PLAN_SETTINGS = {
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
    "plan_cache_mode": "force_generic_plan",
}
PLAN_LIFETIME = 1.0


class PostgresTurn:
    def __init__(self, settler: Settler, connection: Connection, worker_id: int) -> None:
        self._settler, self._connection, self._worker_id = settler, connection, worker_id
        self._keys, self._admission = settler.store.keys, Admission(settler, connection, worker_id)
        self._pipeline, self._statement = Pipeline(connection), Prepared(_statement(settler.store.database))
        jobs, ids = settler.store.database.tables.jobs, bindparam("ids", type_=ARRAY(BigInteger))
        ours = select(jobs.c.id).where(jobs.c.id == any_(ids), jobs.c.worker_id == WORKER)
        self._confirming = Prepared(ours.order_by(jobs.c.id).with_for_update(key_share=True))
        self._in_transaction, self._plans_expire_at = False, time.monotonic() + PLAN_LIFETIME
        # Behind a pooler a setting lasts only as long as a transaction.
        self._pooled = connection.info["pooled"]
        tag = {"application_name": connection_tag(worker_id)}
        self._set_locally = _setting(tag | _PLAN_SETTINGS if self._pooled else tag, local=True)
        if not self._pooled:
            self._pipeline.add(
                _setting(_PLAN_SETTINGS | {"default_transaction_isolation": "read committed"}, local=False)
            )
            self._pipeline.finish()

    def take(
        self,
        done: list[int],
        others: Sequence[Settlement],
        queues: Sequence[str],
        free: int,
        meanwhile: Callable[[], None],
    ) -> Turn:
        connection, worker = self._connection, self._worker_id
        parameters = {"worker": worker, "done": ",".join(map(str, done)), "queues": ",".join(queues), "free": free}
        lost: Answer = list
        with self._pipeline.collecting():
            if others:
                meanwhile()
                self._begin()
                lost = self._settler.start_settling(connection, others, worker)
                reply = self._statement.run(connection, parameters)
            else:
                try:
                    if self._pooled:
                        self._begin()
                    reply = self._statement.run(connection, parameters)
                    self._pipeline.send()
                finally:
                    meanwhile()
            claims = list(map(as_claim, sorted(reply.fetchall())))
            if guarded := {claim: Guards.load(claim.guards) for claim in claims if claim.guards}:
                holding, gone = self._lock_or_hold(guarded, others)
                turn = self._admission.admit([claim for claim in claims if claim.id not in gone], lost(), holding)
            else:
                turn = Turn(claims, len(claims), (), lost())
            self._commit()
        return turn

    def _lock_or_hold(self, guarded: dict[Claim, Guards], settled: Sequence[Settlement]) -> tuple[set[int], set[int]]:
        """Returns the jobs that now hold their keys, and those no longer ours. The others' guards are locked."""
        connection, ids = self._connection, {claim.id for claim in guarded}
        numbers = {number for guards in guarded.values() for number in guards.numbers()}
        locked = {key.number for settlement in settled for key in Guards.load(settlement.claim.guards).keys}
        # Waiting for more locks while holding some could deadlock, so in that case commit what there is first.
        # A batch's row is the last lock that a transaction may wait for.
        may_go_on = self._in_transaction and not any(settlement.claim.batch_id for settlement in settled)
        ours: Answer = partial(list, ids)
        if not (may_go_on and self._keys.try_lock(connection, numbers - locked)):
            ours = self._begin_anew(numbers, ids)
        holding: set[int] = set()
        if all(guards.is_one_line() and not claim.verdict for claim, guards in guarded.items()):
            # Mostly their keys have room, so the commit does not wait to hear that.
            hold = partial(self._keys.hold_if_room, connection, worker_id=self._worker_id)
            answers = [hold(claim, guards.keys[0]) for claim, guards in guarded.items()]
            self._commit()
            holding = {job_id for answer in answers for job_id in answer()}
            if holding != ids:
                ours = self._begin_anew(numbers, ids)
        return holding, ids.difference(ours())

    def _begin_anew(self, numbers: Collection[int], job_ids: Collection[int]) -> Answer:
        """Between two transactions the jobs may be taken over or cleared. Answers with those that stay ours."""
        self._commit()
        self._begin()
        self._keys.lock(self._connection, numbers)
        return self._confirming.ask(self._connection, {"ids": list(job_ids), "worker": self._worker_id})

    def _begin(self) -> None:
        self._pipeline.add("BEGIN ISOLATION LEVEL READ COMMITTED")
        self._pipeline.add(self._set_locally)
        if not self._pooled and time.monotonic() > self._plans_expire_at:
            # While `job_keys` is nearly empty its indexes cost alike, and a plan from then may walk the wrong one.
            self._pipeline.add("DISCARD PLANS")
            self._plans_expire_at = time.monotonic() + PLAN_LIFETIME
        self._in_transaction = True

    def _commit(self) -> None:
        if self._in_transaction:
            self._pipeline.add("COMMIT")
            self._in_transaction = False


def _statement(database: Database) -> Update:
    """Deletes the jobs in `done` and claims from `queues`, both lists with commas."""

    def listed(name: str) -> Any:
        return func.string_to_array(bindparam(name, type_=Text), sql("','"))

    jobs = database.tables.jobs
    queues = func.unnest(listed("queues")).table_valued("name").render_derived("queues")
    candidate = jobs.alias("candidate")
    ready = due(database, candidate, queues.c.name, candidate.c.id)
    heads = ready.limit(FREE).with_for_update(skip_locked=True).correlate(queues).lateral("heads")
    chosen = select(heads.c.id).select_from(queues.join(heads, sql("true")))
    chosen = chosen.where(may_claim(database, queues.c.name)).limit(FREE)
    deleting = delete(jobs).where(
        jobs.c.worker_id == WORKER, jobs.c.id == any_(cast(listed("done"), ARRAY(BigInteger)))
    )
    statement = claiming(database).where(jobs.c.id == any_(func.array(chosen.scalar_subquery())))
    return statement.add_cte(deleting.cte("done"))


def _setting(settings: dict[str, str], *, local: bool) -> str:
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
