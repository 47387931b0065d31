"""Who holds a key and who is next. Each function here expects its caller to hold the key's lock.

A job has a row in `job_keys` for each of its keys, from dispatch to its end. The rows of one key and queue form a line
in the order in which their jobs became due. A job may start when holders and jobs ahead of it leave room.
"""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    Connection,
    Double,
    Text,
    bindparam,
    delete,
    func,
    insert,
    literal_column,
    select,
    tuple_,
    update,
)

from artisan_py.model.job import Claim, Key
from artisan_py.storage.backends.statements import Answer, Prepared, constant, first
from artisan_py.storage.database import Database
from artisan_py.storage.schema import State

# Beside 0 (in line) and 1 (holding): neither, but the row stays, since the job may run again and rejoin the line.
_EXPIRED = 2

keeps_snapshot = literal_column(
    "current_setting('transaction_isolation') IN ('repeatable read', 'serializable')", Boolean
)
"""Whether a Postgres transaction is blind to what others have committed since it began."""


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database
        jobs, keys, now = database.tables.jobs, database.tables.job_keys, database.now
        number, job = bindparam("number", type_=BigInteger), bindparam("job", type_=BigInteger)
        queue = bindparam("in_queue", type_=Text)

        numbers = func.unnest(bindparam("numbers", type_=ARRAY(BigInteger))).column_valued()
        self._lock = Prepared(select(keeps_snapshot, func.pg_advisory_xact_lock(numbers)))
        self._try_lock = Prepared(select(func.bool_and(func.pg_try_advisory_xact_lock(numbers))))

        place = tuple_(keys.c.due_at, keys.c.job_id)
        own_place = tuple_(bindparam("due", type_=Double), job)
        in_line = (keys.c.key == number) & (keys.c.held == constant(0))
        holders = (
            select(func.count())
            .where(keys.c.key == number, keys.c.held == constant(1))
            .correlate(None)
            .scalar_subquery()
        )
        line = select(keys.c.job_id).where(in_line, keys.c.queue == queue).order_by(keys.c.due_at, keys.c.job_id)
        ahead = line.where(place < own_place).limit(bindparam("most")).subquery()
        crowd = holders + select(func.count()).select_from(ahead).scalar_subquery()
        self._crowd = Prepared(select(crowd))

        self._join_line = insert(keys).from_select(
            ["job_id", "key", "label", "queue", "due_at", "waits"],
            select(
                jobs.c.id,
                number,
                bindparam("text", type_=Text),
                jobs.c.queue,
                jobs.c.available_at,
                bindparam("patient", type_=keys.c.waits.type),
            ).where(jobs.c.id == job),
        )
        holding = update(keys).where(keys.c.job_id == job, keys.c.key == number)
        holding = holding.values(held=1, expires_at=now + bindparam("seconds", type_=Double))
        self._hold = Prepared(holding)
        is_ours = select(jobs.c.id).where(jobs.c.id == job, jobs.c.worker_id == bindparam("worker", type_=BigInteger))
        has_room = crowd < bindparam("most")
        self._hold_if_room = Prepared(holding.where(has_room, is_ours.exists()).returning(keys.c.job_id))
        self._leave = Prepared(
            delete(keys).where(keys.c.job_id == job, ~select(jobs.c.id).where(jobs.c.id == job).exists())
        )
        due = select(jobs.c.available_at).where(jobs.c.id == job).scalar_subquery()
        self._step_back = Prepared(update(keys).where(keys.c.job_id == job).values(held=0, expires_at=None, due_at=due))

        # A job's own label says which of its keys it is parked for.
        own = keys.alias("own")
        label = select(own.c.label).where(own.c.job_id == jobs.c.id, own.c.key == number).correlate(jobs)
        parked = {"state": State.WAITING, "waiting_for": label.scalar_subquery()}
        self._park = Prepared(
            update(jobs).where(jobs.c.id == job).values(worker_id=None, attempts=jobs.c.attempts - 1, **parked)
        )
        behind = line.where(place > own_place, keys.c.due_at <= now, keys.c.waits)
        self._next_state = Prepared(select(jobs.c.state).where(jobs.c.id == behind.limit(1).scalar_subquery()))
        # Adding zero keeps the planner off the index of all ready jobs, of which these may be a tiny share.
        followers = select(jobs.c.id).where(database.among(jobs.c.id, behind), jobs.c.state + 0 == State.READY)
        followers = followers.where(jobs.c.verdict.is_(None)).with_for_update(skip_locked=True, of=jobs)
        self._park_followers = Prepared(update(jobs).where(database.among(jobs.c.id, followers)).values(**parked))

        queues = select(first(keys.c.queue, in_line).label("name")).cte("queues", recursive=True)
        following = first(keys.c.queue, in_line, keys.c.queue > queues.c.name)
        queues = queues.union_all(select(following).where(queues.c.name.is_not(None)))
        heads = select(keys.c.job_id).where(in_line, keys.c.queue == queues.c.name)
        heads = heads.order_by(keys.c.due_at, keys.c.job_id).limit(bindparam("most"))
        # A job that is parked for another key belongs to that key's lock, and waiting for its row could deadlock.
        # It needs no waking from here: that key's hand-over reaches it, and it then looks at all its keys again.
        self._wake = Prepared(
            update(jobs)
            .where(database.among(jobs.c.id, database.for_each(queues, heads)))
            .where(jobs.c.state + 0 == State.WAITING, jobs.c.waiting_for == parked["waiting_for"])
            .values(state=State.READY, waiting_for=None)
            .returning(jobs.c.id)
        )

    def lock(self, connection: Connection, numbers: Iterable[int]) -> Answer:
        """Take the keys' locks until the transaction ends. Taking all at once, in order, rules out a deadlock.

        Any true answer means that the transaction keeps an old snapshot, and so may not see who waits for them.
        """
        if self._database.is_postgres and (ordered := sorted(set(numbers))):
            return self._lock.ask(connection, {"numbers": ordered})
        return list

    def try_lock(self, connection: Connection, numbers: Iterable[int]) -> bool:
        if self._database.is_postgres and (ordered := sorted(set(numbers))):
            return bool(self._try_lock.column(connection, {"numbers": ordered})[0])
        return True

    def join_lines(self, connection: Connection, jobs: Iterable[tuple[int, Sequence[Key]]]) -> None:
        """Needs no lock: the rows only count once their job is committed, and then it is ready, not parked."""
        rows = [
            {"job": job_id, "number": key.number, "text": key.label, "patient": key.waits}
            for job_id, keys in jobs
            for key in keys
        ]
        if rows:
            connection.execute(self._join_line, rows)

    def blocking(self, connection: Connection, claim: Claim, keys: Sequence[Key]) -> Key | None:
        """The key that keeps this job from starting. One that the job will not wait for comes first."""
        for key in sorted(keys, key=lambda key: key.waits):
            # Only a holder turns a job away. Those ahead of it may be waiting for some other key.
            ahead = key.limit if key.waits else 0
            if self._crowd.column(connection, {**_place(claim, key), "most": ahead})[0] >= key.limit:
                return key
        return None

    def hold(self, connection: Connection, job_id: int, keys: Sequence[Key]) -> None:
        for key in keys:
            self._hold.run(connection, {"job": job_id, "number": key.number, "seconds": key.expires_after})

    def hold_if_room(self, connection: Connection, claim: Claim, key: Key, worker_id: int) -> Answer:
        """`blocking` and `hold` in one statement, for a job's only key. Answers with the job's id if it holds it."""
        terms = {"most": key.limit, "seconds": key.expires_after, "worker": worker_id}
        return self._hold_if_room.ask(connection, _place(claim, key) | terms)

    def park(self, connection: Connection, claim: Claim, key: Key) -> None:
        """Take the job, and the due jobs behind it, out of the workers' sight until `wake` reaches them."""
        place = _place(claim, key)
        self._park.run(connection, place)
        # A head that is blocked again finds its followers parked already, and must not pay for them a second time.
        if self._next_state.column(connection, place) in ([State.READY], [State.RUNNING]):
            self._park_followers.run(connection, place)

    def leave(self, connection: Connection, job_id: int, keys: Sequence[Key], *, for_good: bool) -> list[Answer]:
        """Free the job's keys, and return for each the jobs that this woke.

        Unless `for_good`, the job takes the place in their lines that its new due time gives it.
        """
        if keys:
            (self._leave if for_good else self._step_back).run(connection, {"job": job_id})
        return [self.wake(connection, key.number, key.limit) for key in keys]

    def wake(self, connection: Connection, number: int, room: int) -> Answer:
        """Make the heads of each queue's line ready. Reserving nothing for them, a paused queue holds up no other."""
        return self._wake.ask(connection, {"number": number, "most": room})

    def hold_without_job(
        self,
        connection: Connection,
        holder: int,
        keys: Sequence[Key],
        seconds: float,
        replacing: Mapping[int, int] | None = None,
    ) -> Key | None:
        """For a run that has no row and no worker, so that only an expiry can free its keys if it dies.

        Takes the locks itself, and returns the key that is in the way, if any. `replacing` gives, by key, an earlier
        holder of the same caller's, whose place this one takes.
        """
        self.lock(connection, (key.number for key in keys))
        table, now = self._database.tables.job_keys, self._database.now
        holders = select(func.count()).where(table.c.held == 1, func.coalesce(table.c.expires_at > now, True))
        earlier = {key.number: table.c.job_id == (replacing or {}).get(key.number, holder) for key in keys}
        for key in keys:
            if (connection.scalar(holders.where(table.c.key == key.number, ~earlier[key.number])) or 0) >= key.limit:
                return key
        for key in keys:
            connection.execute(delete(table).where(table.c.key == key.number, earlier[key.number]))
            row = {"job_id": holder, "key": key.number, "label": key.label, "queue": "", "waits": False, "held": 1}
            connection.execute(insert(table).values(**row, due_at=now, expires_at=now + (key.expires_after or seconds)))
        return None

    def expire(self) -> bool:
        """End the holds whose `expires_after` has passed, in a transaction of its own. Says whether there were any."""
        keys = self._database.tables.job_keys
        lapsed = keys.c.expires_at <= self._database.now
        numbers = self._database.read(lambda connection: set(connection.scalars(select(keys.c.key).where(lapsed))))

        def free(connection: Connection) -> None:
            self.lock(connection, numbers)
            for number in numbers:
                ending = update(keys).where(keys.c.key == number, keys.c.held == 1, lapsed)
                freed = connection.execute(ending.values(held=_EXPIRED, expires_at=None)).rowcount
                self.wake(connection, number, max(freed, 1))
            connection.execute(delete(keys).where(keys.c.key.in_(numbers), keys.c.held == _EXPIRED, keys.c.job_id < 0))

        if numbers:
            self._database.write_briefly(free)
        return bool(numbers)


def _place(claim: Claim, key: Key) -> dict[str, object]:
    return {"number": key.number, "in_queue": claim.queue, "due": claim.available_at, "job": claim.id}
