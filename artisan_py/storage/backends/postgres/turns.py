"""A worker's turn on Postgres. Its statements travel together, so that plain jobs take one round trip."""

import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Connection, Double, Text, any_, bindparam, cast, func, null, select, union_all
from sqlalchemy import literal_column as sql

from artisan_py.model.guards import key_number
from artisan_py.model.job import Claim
from artisan_py.storage.backends.backend import Backend, Turns, connection_tag
from artisan_py.storage.backends.claim_statements import (
    FREE,
    MOST_CLAIMED,
    WORKER,
    as_claim,
    claiming,
    due,
    may_claim,
    needs_ranking,
)
from artisan_py.storage.backends.postgres.bookmark import Bookmark
from artisan_py.storage.backends.postgres.pipeline import OneByOne, Pipeline
from artisan_py.storage.backends.ranking import Ranking
from artisan_py.storage.backends.statements import OwnConnection, Prepared, constant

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
# Well under `deadlock_timeout`, so that no transaction of the application's is ended for one of these.
BE_BRIEF = "SELECT set_config('lock_timeout', '100ms', true), set_config('statement_timeout', '2s', true)"


class PostgresTurns(Turns):
    def __init__(self, backend: Backend, connection: Any, worker_id: int) -> None:
        self._backend, self._connection, self._worker_id = backend, connection, worker_id
        self._pipeline = Pipeline(connection) if isinstance(connection, OwnConnection) else OneByOne(connection)
        self._claimer = Claimer(backend, connection, worker_id, self._try_to_rank)
        jobs, numbers = backend.tables.jobs, bindparam("numbers", type_=ARRAY(BigInteger))
        ours = select(jobs.c.id).where(jobs.c.id == any_(numbers), jobs.c.worker_id == WORKER)
        self._confirming = Prepared(ours.order_by(jobs.c.id).with_for_update(key_share=True), "numbers", "worker")
        trying = func.pg_try_advisory_xact_lock(func.unnest(numbers).column_valued())
        self._trying = Prepared(select(func.bool_and(trying)), "numbers")
        self._in_transaction, self._plans_expire_at = False, time.monotonic() + PLAN_LIFETIME
        # Behind a pooler a setting lasts only as long as a transaction.
        self._pooled = connection.info.get("pooled", True)
        tag = {"application_name": connection_tag(worker_id)}
        self._set_locally = _setting(tag | _PLAN_SETTINGS if self._pooled else tag, local=True)
        if not self._pooled:
            isolation = {"default_transaction_isolation": "read committed"}
            self._pipeline.add(_setting(_PLAN_SETTINGS | isolation, local=False))
            self._pipeline.finish()

    def begin(self, is_plain: bool) -> None:
        self._connection.collect = self._pipeline.add
        if not is_plain:
            self._claimer.bookmark.drop()  # The turn may put a job back in its old place.
        if self._pooled or not is_plain:
            self._begin()

    def be_brief(self) -> None:
        if not self._in_transaction:
            self._begin()
        self._pipeline.add(BE_BRIEF)

    def commit(self) -> None:
        self._commit()
        self._pipeline.finish()
        self._connection.collect = None

    def claim(self, queues: Sequence[str], free: int, meanwhile: Callable[[], None]) -> list[Claim]:
        return self._claimer.claim(queues, free, self._pipeline.send, meanwhile)

    def lock_guards(self, numbers: Collection[int], job_ids: Collection[int], *, may_go_on: bool) -> Collection[int]:
        connection = self._connection
        # Waiting for more locks while holding some could deadlock, so in that case commit what there is first.
        may_go_on = may_go_on and self._in_transaction
        if may_go_on and (not numbers or self._trying.ask(connection, sorted(numbers))()[0][0]):
            return job_ids
        self._commit()
        self._begin()
        self._backend.lock(connection, numbers)
        # Between the two transactions the jobs may have been taken over or cleared.
        ours = self._confirming.ask(connection, list(job_ids), self._worker_id)
        return {job_id for (job_id,) in ours()}

    def _try_to_rank(self, queue: str) -> bool:
        """One worker ranks a queue at a time, or a group could get a round twice. The others claim meanwhile."""
        if not self._in_transaction:
            self._begin()
        return bool(self._trying.ask(self._connection, [key_number(f"ranking {queue}")])()[0][0])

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


class Claimer:
    def __init__(
        self, backend: Backend, connection: Connection, worker_id: int, may_rank: Callable[[str], bool]
    ) -> None:
        self._connection, self._worker_id, self._may_rank = connection, worker_id, may_rank
        names = "worker", "queues", "free", "since", "bar", "heeds_unranked"
        self._claiming = [Prepared(_claiming_from_queues(backend, many), *names) for many in (False, True)]
        self._ranking, self._bar = Ranking(backend, connection), 0
        self.bookmark = Bookmark(backend, connection)

    def claim(self, queues: Sequence[str], free: int, *meanwhile: Callable[[], None]) -> list[Claim]:
        self._bar ^= 1
        claiming, names = self._claiming[free > 1], ",".join(queues)
        values = self._worker_id, names, free, self.bookmark.read(names), self._bar
        answer = claiming.ask(self._connection, *values, 1)
        for call in meanwhile:
            call()
        if (rows := answer()) and rows[0][0] is None:
            unranked = filter(self._may_rank, (as_claim(row).queue for row in rows))
            rows = claiming.ask(self._connection, *values, 0)() if all(map(self._ranking.catch_up, unranked)) else []
        self.bookmark.note_claim(is_full=len(rows) == free)
        return sorted(map(as_claim, rows))


def _claiming_from_queues(backend: Backend, many: bool) -> Any:
    """Claims from `queues`, a list with commas."""
    jobs, names = backend.tables.jobs, func.string_to_array(bindparam("queues", type_=Text), sql("','"))
    queues = func.unnest(names).table_valued("name").render_derived("queues")
    candidate = jobs.alias("candidate")
    # The length of a long value is stored in its row, so none is read for this.
    size = func.octet_length(candidate.c.payload) + func.coalesce(func.octet_length(candidate.c.context), constant(0))
    stretches = due(backend, candidate, queues.c.name, candidate.c.id, *[size.label("size")] * many)
    stretches[1] = stretches[1].where(candidate.c.available_at >= bindparam("since", type_=Double))
    locked = (one.limit(FREE).with_for_update(skip_locked=True).correlate(queues).subquery() for one in stretches)
    heads = union_all(*map(select, locked)).lateral("heads")
    named = func.unnest(names).table_valued("name").render_derived("named")
    unranked = select(named.c.name).where(needs_ranking(backend, named.c.name)).cte("to_rank")
    chosen = select(heads).select_from(queues.join(heads, sql("true")))
    chosen = chosen.where(may_claim(backend, queues.c.name), ~select(unranked).exists()).limit(FREE)
    if many:
        rows = chosen.subquery()
        summed = select(
            rows.c.id, (func.sum(rows.c.size).over(rows=(None, 0)) - rows.c.size).label("before")
        ).subquery()
        chosen = select(summed.c.id).where(summed.c.before < constant(MOST_CLAIMED))
    claimed = claiming(backend).where(backend.among(jobs.c.id, chosen)).cte("claimed")
    no_job = (unranked.c.name if one.name == "queue" else cast(null(), one.type) for one in claimed.c)
    return union_all(select(claimed), select(*no_job))


def _setting(settings: dict[str, str], *, local: bool) -> str:
    return "SELECT " + ", ".join(f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
