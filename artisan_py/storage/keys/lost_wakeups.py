"""The safety net under the hand-over of keys: wakes the heads of lines that wait for a key which has room.
It does the same for the lines behind rate limits.

A holder with an old snapshot wakes its waiters in a second transaction, which a crash can lose.
"""

from functools import partial

from sqlalchemy import BigInteger, Connection, Double, Integer, Text, bindparam, func, select, tuple_

from artisan_py.model.guards import Guards, Key
from artisan_py.storage.backends.statements import Prepared, constant
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.schema import Standing, State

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
        is_held = keys.c.key == number, keys.c.held == constant(Standing.HOLDING)
        self._holders = Prepared(select(func.count()).where(*is_held), "number")
        waiters = select(jobs.c.queue, jobs.c.guards).where(jobs.c.state == constant(State.WAITING))
        self._oldest = waiters.order_by(jobs.c.queue, jobs.c.available_at, jobs.c.id).limit(_OLDEST_WAITERS)
        self._position = _START

    def wake(self) -> bool:
        """Says whether it woke any job."""
        change = partial(self._store.change, write=self._database.write_briefly)
        for line in (stalled := self._database.read(self._store.rate_gate.lines.stalled)):
            change(partial(self._wake_limit_line, line))
        keys = self._database.read(self._find)
        return bool((keys and change(lambda transitions: transitions.wake(keys))) or stalled)

    def _wake_limit_line(self, line: int, transitions: Transitions) -> None:
        self._store.rate_gate.lines.wake(transitions.connection, line)
        transitions.has_readied = True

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
