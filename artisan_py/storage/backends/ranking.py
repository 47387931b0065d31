"""Gives each due job that has a priority or a group its place in its queue, so that a claim is an ordered read.

A place is a priority and a round. A job gets the round after the last one of its group or, if its group has no job
ranked, the round after the one that is being served. So each round has one job of each group.
"""

import random
from typing import Any

from sqlalchemy import BigInteger, Connection, Integer, Text, bindparam, func, select, update

from artisan_py.storage.backends.backend import Backend
from artisan_py.storage.backends.claim_statements import ranked, unranked
from artisan_py.storage.backends.statements import ForJobs, ForRows, Prepared, constant
from artisan_py.storage.schema import State

MOST_RANKED = 5000
"""In one transaction."""
_LOTS_PER_GROUP = 4
_lots = random.Random()
_QUEUE = bindparam("in_queue", type_=Text)


class Ranking:
    def __init__(self, backend: Backend, connection: Connection) -> None:
        self._connection, self._jobs = connection, backend.tables.jobs
        jobs = self._jobs
        # A job that was claimed and had to wait for a key has had its round. A verdict needs none.
        goes_first = (jobs.c.started_at >= jobs.c.available_at) | jobs.c.verdict.is_not(None)
        was_limited = jobs.c.limit_line.is_not(None) & jobs.c.waiting_for.is_not(None)
        columns = (
            jobs.c.id,
            jobs.c.priority,
            jobs.c.fair_group,
            goes_first,
            was_limited,
            jobs.c.available_at,
            backend.now,
        )
        due = unranked(backend, jobs, _QUEUE, *columns).limit(bindparam("most", type_=Integer))
        self._due = Prepared(due.with_for_update(key_share=True, skip_locked=True), "in_queue", "most")
        self._served = ForRows(backend, self._finding_served, "in_queue", priority=Integer)
        self._last = ForRows(backend, self._finding_last, "in_queue", priority=Integer, group=Text)
        self._rank = ForJobs(backend, jobs.c.id, self._ranking, round=BigInteger)
        self._began_at: dict[str, float] = {}

    def catch_up(self, queue: str) -> bool:
        """Rank some jobs. False if more are left of those that were due when it began: one of them may be the first."""
        connection = self._connection
        if due := self._due.ask(connection, queue, MOST_RANKED)():
            groups = list({(priority, group) for _, priority, group, *_ in due})
            answers = self._served.ask(connection, list({group[:1] for group in groups}), queue)
            last = {(priority, group): at for priority, group, at in self._last.ask(connection, groups, queue)()}
            served, rounds = dict(answers()), []
            for job_id, priority, group, goes_first, was_limited, *_ in due:
                if goes_first:
                    rounds.append((job_id, served[priority]))
                    continue
                if last[priority, group] is None:
                    # A window may have room for fewer than all groups, and the oldest must not win each time.
                    lot = _lots.randrange(_LOTS_PER_GROUP * (len(groups) - 1) + 1) if was_limited else 0
                    last[priority, group] = served[priority] + lot
                last[priority, group] += 1
                rounds.append((job_id, last[priority, group]))
            self._rank.ask(connection, rounds)
            *_, due_at, now = due[-1]
            if len(due) == MOST_RANKED and due_at <= self._began_at.setdefault(queue, now):
                return False
        self._began_at.pop(queue, None)
        return True

    def _finding_served(self, row: Any) -> Any:
        jobs = self._jobs
        head = ranked(jobs, _QUEUE, jobs.c.fair_round).where(jobs.c.priority == row.priority).limit(constant(1))
        return select(row.priority, func.coalesce(head.correlate_except(jobs).scalar_subquery(), constant(0)))

    def _finding_last(self, row: Any) -> Any:
        jobs = self._jobs
        # With an equality, a planner could get this order from the index of all groups, and search that to its end.
        is_in = jobs.c.priority == row.priority, jobs.c.fair_group.between(row.group, row.group)
        group = ranked(jobs, _QUEUE, jobs.c.fair_round).where(*is_in).order_by(None)
        group = group.order_by(jobs.c.fair_group.desc(), jobs.c.fair_round.desc()).limit(constant(1))
        return select(row.priority, row.group, group.correlate_except(jobs).scalar_subquery())

    def _ranking(self, row: Any) -> Any:
        return update(self._jobs).where(row.matches).values(state=constant(State.RANKED), fair_round=row.round)
