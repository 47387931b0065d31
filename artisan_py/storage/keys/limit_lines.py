"""The jobs that wait for a rate limit. Those of one queue, priority and group with the same windows form a line.

Only the head of a line is due when the window ends, and each job that then starts wakes two more. So a window costs
what it lets through, however long the line is. Nothing here waits for a row, or needs a lock.
"""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import (
    BigInteger,
    Connection,
    Double,
    Integer,
    Text,
    and_,
    bindparam,
    case,
    func,
    select,
    union_all,
    update,
)

from artisan_py.model.steps import SUSPENDED
from artisan_py.storage.backends.statements import ForJobs, ForRows, Prepared, constant, first
from artisan_py.storage.database import Database
from artisan_py.storage.schema import CLAIMABLE, State

MOST_PARKED = 1000
"""In one statement. The first job that is left gets claimed, and parks the next ones."""
_LINES_PER_ROUND, _BEFORE_ALL = 200, -(2**63)
_LINE, _REASON = bindparam("line", type_=BigInteger), bindparam("reason", type_=Text)


class LimitLines:
    def __init__(self, database: Database) -> None:
        self._backend, self._now, self._jobs = database.backend, database.now, database.tables.jobs
        self._member = self._jobs.alias("member")
        self._heads = ForRows(self._backend, self._finding_heads, line=BigInteger)
        self._park = ForJobs(self._backend, self._jobs.c.id, self._parking, reason=Text)
        self._park_followers = Prepared(self._parking_followers(), "line", "reason")
        self._wake = Prepared(self._waking(), "line", "most", "wait")
        self._stalled = Prepared(self._finding_stalled(), "line")
        self._checked = _BEFORE_ALL

    def heads(self, connection: Connection, lines: Collection[int]) -> dict[int, int]:
        """For each line that has parked jobs, the first of them."""
        found = self._heads.ask(connection, [(line,) for line in lines])()
        return {line: job_id for line, job_id in found if job_id is not None}

    def park(self, connection: Connection, claimed: Mapping[int, str]) -> None:
        """Take claimed jobs, each with its reason, out of the workers' sight. `wake` must follow for their lines."""
        self._park.ask(connection, list(claimed.items()))

    def park_followers(self, connection: Connection, line: int, reason: str) -> None:
        self._park_followers.ask(connection, line, reason)

    def wake(self, connection: Connection, line: int, most: int = 1, wait: float = 0.0) -> None:
        """Make the first parked jobs due in `wait` seconds. With 0 they get their old places in the queue."""
        self._wake.ask(connection, line, most, wait)

    def stalled(self, connection: Connection) -> list[int]:
        """Of the next stretch of lines, those with no job on its way to a worker. A rollback can leave them so."""
        rows = self._stalled.ask(connection, self._checked)()
        self._checked = rows[-1][0] if len(rows) == _LINES_PER_ROUND else _BEFORE_ALL
        return [line for line, is_stalled in rows if is_stalled]

    def _members(self, line: Any, state: State) -> Any:
        member = self._member
        # Only the line's own index has this order. With an equality, a planner could walk the primary key instead.
        is_in = member.c.limit_line == line, member.c.state.between(constant(state), constant(state))
        return select(member.c.id).where(*is_in).order_by(member.c.state, member.c.id).correlate_except(member)

    def _finding_heads(self, row: Any) -> Any:
        return select(row.line, self._members(row.line, State.LIMITED).limit(constant(1)).scalar_subquery())

    def _parking(self, row: Any) -> Any:
        parking = update(self._jobs).where(row.matches).values(state=constant(State.LIMITED), waiting_for=row.reason)
        return parking.values(worker_id=None, attempts=self._jobs.c.attempts - 1)

    def _parking_followers(self) -> Any:
        jobs, among = self._jobs, self._backend.among
        firsts = (select(self._members(_LINE, state).limit(MOST_PARKED).subquery()) for state in CLAIMABLE)
        followers = select(jobs.c.id).where(
            among(jobs.c.id, select(union_all(*firsts).subquery())),
            (jobs.c.state + 0).in_([*map(constant, CLAIMABLE)]),
            jobs.c.verdict.is_(None),
            # The reason marks a head that waits for the window's end.
            (jobs.c.available_at <= self._now) | (jobs.c.waiting_for == _REASON),
        )
        parking = update(jobs).where(among(jobs.c.id, followers.with_for_update(skip_locked=True)))
        return parking.values(state=constant(State.LIMITED), waiting_for=_REASON)

    def _waking(self) -> Any:
        jobs, wait = self._jobs, bindparam("wait", type_=Double)
        heads = self._members(_LINE, State.LIMITED).limit(bindparam("most", type_=Integer))
        due = case((self._now + wait > self._now, self._now + wait), (jobs.c.available_at > self._now, self._now))
        waking = update(jobs).where(self._backend.among(jobs.c.id, heads.with_for_update(skip_locked=True)))
        return waking.values(state=constant(State.READY), available_at=func.coalesce(due, jobs.c.available_at))

    def _finding_stalled(self) -> Any:
        number = self._jobs.c.limit_line
        lines = select(first(number, number > _LINE).label("line")).cte("lines", recursive=True)
        lines = lines.union_all(select(first(number, number > lines.c.line)).where(lines.c.line.is_not(None)))
        parked = self._members(lines.c.line, State.LIMITED).limit(constant(1)).scalar_subquery()
        member = self._member
        is_on_its_way = (member.c.available_at <= self._now) | member.c.waiting_for.not_like(f"{SUSPENDED}%")
        awake = (self._members(lines.c.line, state).where(is_on_its_way).limit(constant(1)) for state in CLAIMABLE)
        is_stalled = and_(parked.is_not(None), *(one.scalar_subquery().is_(None) for one in awake))
        return select(lines.c.line, is_stalled).where(lines.c.line.is_not(None)).limit(constant(_LINES_PER_ROUND))
