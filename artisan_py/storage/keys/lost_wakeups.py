"""The safety net under the hand-over of keys: wakes the heads of lines that wait for a key which has room.
It does the same for the lines behind rate limits.

A holder with an old snapshot wakes its waiters in a second transaction, which a crash can lose.
"""

from functools import partial

from sqlalchemy import BigInteger, Connection, Double, Integer, Text, bindparam, func, select, tuple_

from artisan_py.model.guards import Guards, Key
from artisan_py.storage.backends.statements import Prepared, constant
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.schema import State

_LINES_PER_ROUND = 200
_OLDEST_WAITERS = 20
_NEVER = 1e300
_START = (-(2**63), -1, "", _NEVER)


class LostWakeUps:
    """Each round reads the heads of the oldest waiters' lines, and of the next stretch of all lines."""

    def __init__(self, store: JobStore) -> None:
        self._store, self._database = store, store.database
        self._jobs = jobs = store.database.tables.jobs
        keys, number = store.database.tables.job_keys, bindparam("number", type_=BigInteger)
        line = keys.c.key, keys.c.held, keys.c.queue
        after = (
            number,
            bindparam("holds", type_=Integer),
            bindparam("in_queue", type_=Text),
            bindparam("due", type_=Double),
        )
        heads = select(*line, keys.c.job_id).where(tuple_(*line, keys.c.due_at) > tuple_(*after))
        heads = heads.where(keys.c.key + constant(0) >= number)  # Without this, Postgres may not use the index.
        self._next_head = Prepared(
            heads.order_by(*line, keys.c.due_at, keys.c.job_id).limit(1), *(one.key for one in after)
        )
        self._holders = Prepared(select(func.count()).where(keys.c.key == number, keys.c.held == constant(1)), "number")
        waiters = select(jobs.c.queue, jobs.c.guards).where(jobs.c.state == constant(State.WAITING))
        self._oldest = waiters.order_by(jobs.c.queue, jobs.c.available_at, jobs.c.id).limit(_OLDEST_WAITERS)
        self._position = _START

    def wake(self) -> bool:
        """Says whether it woke any job."""
        lines = self._store.rate_gate.lines
        for line in (stalled := self._database.read(lines.stalled)):
            self._database.write_briefly(partial(lines.wake, line=line))
            self._store.ring()
        stranded = self._database.read(self._find)
        if not stranded:
            return bool(stalled)
        return (
            self._store.change(lambda changes: changes.wake(stranded), self._database.write_briefly) + len(stalled) > 0
        )

    def _find(self, connection: Connection) -> set[Key]:
        jobs, heads = self._jobs, self._heads(connection)
        if not heads:
            return set()
        rows = select(jobs.c.id, jobs.c.guards, jobs.c.waiting_for)
        rows = rows.where(jobs.c.id.in_([job_id for _, job_id in heads]), jobs.c.state + 0 == State.WAITING)
        return {
            key
            for job_id, guards, label in connection.execute(rows).all()
            for key in Guards.load(guards).keys
            if (key.number, job_id) in heads
            and key.label == label
            and self._holders.ask(connection, key.number)()[0][0] < key.limit
        }

    def _heads(self, connection: Connection) -> set[tuple[int, int]]:
        """As (key, job id)."""
        oldest = connection.execute(self._oldest).all()
        if not oldest:
            return set()
        found = []
        for number, queue in {(key.number, queue) for queue, guards in oldest for key in Guards.load(guards).keys}:
            found += self._next_head.ask(connection, number, 0, queue, -_NEVER)()
        for _ in range(_LINES_PER_ROUND):
            rows = self._next_head.ask(connection, *self._position)()
            if not rows:
                self._position = _START
                break
            [(number, held, queue, _)] = rows
            self._position = number, held, queue, _NEVER
            found += rows
        return {(number, job_id) for number, held, _, job_id in found if not held}
