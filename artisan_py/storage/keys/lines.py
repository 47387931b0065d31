"""Who holds a key and who is next. Each function here expects its caller to hold the keys' locks.

A job has a row in `job_keys` for each of its keys, from dispatch to its end. The rows of one key and queue form a line
in the order in which their jobs became due. A job may start when holders and jobs ahead of it leave room.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Connection,
    Double,
    Integer,
    Text,
    bindparam,
    case,
    delete,
    func,
    insert,
    select,
    tuple_,
    update,
)

from artisan_py.model.guards import Key
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Settlement
from artisan_py.storage.backends.backend import Answer
from artisan_py.storage.backends.statements import ForJobs, ForRows, constant, first
from artisan_py.storage.database import Database
from artisan_py.storage.schema import CLAIMABLE, Standing, State

_MOST = bindparam("most", type_=BigInteger)
MOST_PARKED = 1000
"""In one statement. The first follower that is left gets claimed, and parks the next ones."""


class Crowd(NamedTuple):
    holders: int
    ahead: int
    """Counted only as far as it matters."""


class Keys:
    def __init__(self, database: Database) -> None:
        self._backend, self._now = database.backend, database.now
        self._jobs, self._keys = jobs, keys = database.tables.jobs, database.tables.job_keys
        in_line = partial(ForRows, self._backend, job=BigInteger, number=BigInteger, queue=Text)
        of_jobs = partial(ForJobs, self._backend, keys.c.job_id)
        self._join = in_line(self._joining, label=Text, waits=Boolean)
        self._crowds, self._unparked = in_line(self._counting, "most"), in_line(self._finding_unparked)
        self._park_followers = in_line(self._parking_followers)
        self._park = ForJobs(self._backend, jobs.c.id, self._parking, label=Text)
        self._hold = of_jobs(self._holding, number=BigInteger, seconds=Double)
        is_gone = select(jobs.c.id).where(jobs.c.id == keys.c.job_id).scalar_subquery().is_(None)
        self._leave = of_jobs(lambda row: delete(keys).where(row.matches, is_gone))
        self._step_back = of_jobs(self._stepping_back, keeps_place=Integer)
        self._wake = ForRows(self._backend, self._waking, "most", number=BigInteger)

    def join_lines(self, connection: Connection, jobs: Iterable[tuple[int, str, Sequence[Key]]]) -> None:
        """Needs no lock: the rows only count once their job is committed, and then it is ready, not parked."""
        rows = [(job_id, key.number, queue, key.label, key.waits) for job_id, queue, keys in jobs for key in keys]
        self._join.ask(connection, rows)

    def crowds(self, connection: Connection, needs: Sequence[tuple[Claim, Key]]) -> dict[tuple[int, int], Crowd]:
        """By job and key."""
        most = max((key.limit for _, key in needs), default=0)
        rows = self._crowds.ask(connection, [(claim.id, key.number, claim.queue) for claim, key in needs], most)
        return {(job_id, number): Crowd(*counts) for job_id, number, *counts in rows()}

    def hold(self, connection: Connection, jobs: Sequence[tuple[int, Sequence[Key]]]) -> None:
        rows = ([(job_id, key.number, key.expires_after) for key in keys] for job_id, keys in jobs)
        for one_of_each_job in itertools.zip_longest(*rows):
            self._hold.ask(connection, list(filter(None, one_of_each_job)))

    def park(self, connection: Connection, blocked: Sequence[tuple[Claim, Key]]) -> None:
        """Take the jobs, and the due jobs behind them, out of the workers' sight until `wake` reaches them."""
        self._park.ask(connection, [(claim.id, key.label) for claim, key in blocked])
        lasts = {(key.number, claim.queue): claim.id for claim, key in blocked}
        # A head that is blocked again finds its followers parked already, and must not pay for them a second time.
        for line in self._unparked.ask(connection, [(job_id, *line) for line, job_id in lasts.items()])():
            self._park_followers.ask(connection, [line])

    def leave(self, connection: Connection, job_ids: Sequence[int]) -> None:
        """Free the keys of those of the jobs that are gone."""
        self._leave.ask(connection, [(job_id,) for job_id in job_ids])

    def step_back(self, connection: Connection, settlements: Sequence[Settlement]) -> None:
        """Free the jobs' keys, and give them the places in line that their new due times earn."""
        self._step_back.ask(connection, [(one.claim.id, int(one.refused or one.delay is None)) for one in settlements])

    def wake(self, connection: Connection, keys: Sequence[Key]) -> list[Answer]:
        """Make the heads of each queue's line ready. Reserving nothing for them, a paused queue holds up no other."""
        numbers = {
            limit: {(key.number,) for key in keys if key.limit == limit} for limit in {key.limit for key in keys}
        }
        return [self._wake.ask(connection, list(rows), limit) for limit, rows in numbers.items()]

    def _due(self, job_id: Any) -> Any:
        job = self._jobs.alias("job")
        return select(job.c.available_at).where(job.c.id == job_id).correlate_except(job).scalar_subquery()

    def _line(self, number: Any, queue: Any, *columns: Any) -> Any:
        keys = self._keys
        line = select(keys.c.job_id, *columns).where(self._in_line(number), keys.c.queue == queue)
        return line.order_by(keys.c.due_at, keys.c.job_id).correlate_except(keys)

    def _in_line(self, number: Any) -> Any:
        return (self._keys.c.key == number) & (self._keys.c.held == constant(Standing.IN_LINE))

    def _places(self, row: Any) -> tuple[Any, Any]:
        """That of any row of the line, and that of the job in `row`."""
        own = self._keys.alias("own_place")
        # Not the job's due time, which moves on while it waits for a newer worker. All its keys have the same place.
        due_at = select(own.c.due_at).where(own.c.job_id == row.job).limit(constant(1)).correlate_except(own)
        # Adding zero drops the type of the cast, which would keep the second column from bounding the index.
        return tuple_(self._keys.c.due_at, self._keys.c.job_id), tuple_(due_at.scalar_subquery(), row.job + 0)

    def _behind(self, row: Any) -> Any:
        (place, own_place), keys = self._places(row), self._keys
        return self._line(row.number, row.queue).where(place > own_place, keys.c.due_at <= self._now, keys.c.waits)

    def _joining(self, row: Any) -> Any:
        values = select(row.job, row.number, row.label, row.queue, self._due(row.job), row.waits)
        return insert(self._keys).from_select(["job_id", "key", "label", "queue", "due_at", "waits"], values)

    def _counting(self, row: Any) -> Any:
        (place, own_place), keys = self._places(row), self._keys
        holders = select(func.count()).where(keys.c.key == row.number, keys.c.held == constant(Standing.HOLDING))
        ahead = self._line(row.number, row.queue).where(place < own_place).limit(_MOST).subquery()
        counts = holders.correlate_except(keys), select(func.count()).select_from(ahead)
        return select(row.job, row.number, *(count.scalar_subquery() for count in counts))

    def _holding(self, row: Any) -> Any:
        # The needless `coalesce` keeps the planner off the index of the key's whole line.
        holding = update(self._keys).where(row.matches, func.coalesce(self._keys.c.key, constant(0)) == row.number)
        return holding.values(held=constant(Standing.HOLDING), expires_at=self._now + row.seconds)

    def _stepping_back(self, row: Any) -> Any:
        keys = self._keys
        due_at = case((row.keeps_place == constant(1), keys.c.due_at), else_=self._due(keys.c.job_id))
        return update(keys).where(row.matches).values(held=constant(Standing.IN_LINE), expires_at=None, due_at=due_at)

    def _parking(self, row: Any) -> Any:
        parking = update(self._jobs).where(row.matches).values(state=constant(State.WAITING), waiting_for=row.label)
        return parking.values(worker_id=None, attempts=self._jobs.c.attempts - 1)

    def _finding_unparked(self, row: Any) -> Any:
        jobs, follower = self._jobs, self._behind(row).limit(1).scalar_subquery()
        state = select(jobs.c.state).where(jobs.c.id == follower).correlate_except(jobs).scalar_subquery()
        return select(row.job, row.number, row.queue).where(state != constant(State.WAITING))

    def _parking_followers(self, row: Any) -> Any:
        jobs, own, among = self._jobs, self._keys.alias("own"), self._backend.among
        # Adding zero keeps the planner off the index of all ready jobs, of which these may be a tiny share.
        is_ready = (jobs.c.state + 0).in_([*map(constant, CLAIMABLE)]), jobs.c.verdict.is_(None)
        followers = select(jobs.c.id).where(among(jobs.c.id, self._behind(row).limit(constant(MOST_PARKED))), *is_ready)
        # A job's own label says which of its keys it is parked for.
        label = select(own.c.label).where(own.c.job_id == jobs.c.id, own.c.key + 0 == row.number).correlate(jobs)
        parking = update(jobs).where(among(jobs.c.id, followers.with_for_update(skip_locked=True, of=jobs)))
        return parking.values(state=constant(State.WAITING), waiting_for=label.scalar_subquery())

    def _waking(self, row: Any) -> Any:
        jobs, keys, backend, job = self._jobs, self._keys, self._backend, self._jobs.alias("job")
        firsts = select(row.number.label("number"), first(keys.c.queue, self._in_line(row.number)).label("queue"))
        lines = firsts.cte("lines", recursive=True)
        following = first(keys.c.queue, self._in_line(lines.c.number), keys.c.queue > lines.c.queue)
        lines = lines.union_all(select(lines.c.number, following).where(lines.c.queue.is_not(None)))
        heads = self._line(lines.c.number, lines.c.queue, keys.c.label).limit(_MOST).subquery()
        # A job that is parked for another key belongs to that key's lock, and waiting for its row could deadlock.
        # It needs no waking from here: that key's hand-over reaches it, and it then looks at all its keys again.
        parked_for = select(job.c.waiting_for).where(job.c.id == heads.c.job_id).scalar_subquery()
        ours = backend.for_each(lines, select(heads.c.job_id).where(heads.c.label == parked_for))
        waking = update(jobs).where(backend.among(jobs.c.id, ours), jobs.c.state + 0 == constant(State.WAITING))
        return waking.values(state=constant(State.READY), waiting_for=None).returning(jobs.c.id)
