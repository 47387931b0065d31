"""Charges the rate limits of claimed jobs on lists, in the turn's transaction, and holds back those over a limit.

It goes by the windows that were stored at dispatch. The middleware has the last word: it asks the limiter again,
uses what has been paid for its job, and tells the gate where the limiter has changed since.
"""

import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import Connection

from artisan_py.model.guards import Guards, Quota, RateLimits
from artisan_py.model.job import Claim
from artisan_py.storage.cache.rate_limits import Window
from artisan_py.storage.database import Database
from artisan_py.storage.keys.limit_lines import LimitLines

_MOST_CHANGES = 10_000
_CLOCK_RESOLUTION = 0.002
_lots = random.Random()


class Meter(Protocol):
    def charge_each(self, connection: Connection, wanted: Sequence[Sequence[Window]]) -> list[float]:
        """As `charge` for each list of windows in turn, as far as it gets. `connection` is the turn's."""

    def refund(self, windows: Sequence[Window], age: float) -> None:
        """Take back a hit for each, from a window that is at least `age` seconds old. A younger one never had it."""


class Payment(NamedTuple):
    at: float
    windows: dict[Quota, Window]


class _Limited(NamedTuple):
    id: int
    line: int
    """0 for a job that does not wait."""
    limits: RateLimits

    @classmethod
    def of(cls, claim: Claim) -> "_Limited | None":
        limits = Guards.load(claim.guards).limits
        return limits and cls(claim.id, limits.line_in(claim.queue) or 0, limits)


class RateGate:
    meter: Callable[[], Meter]

    def __init__(self, database: Database) -> None:
        self.lines = LimitLines(database)
        self.paid: dict[int, Payment] = {}
        """By job that this process runs: the hits that its middleware has yet to use."""
        self._changed: dict[Quota, int] = {}
        """What the limiters allow now, with 0 for a window that they no longer have."""

    def admit(
        self, connection: Connection, claimed: Sequence[Claim], starting: Sequence[Claim]
    ) -> tuple[set[int], bool]:
        """The jobs in `starting` that have to wait, and whether any line woke a job."""
        jobs = {claim.id: job for claim in claimed if (job := _Limited.of(claim))}
        if not jobs:
            return set(), False
        heads = self.lines.heads(connection, {job.line for job in jobs.values() if job.line})
        wanting = _in_order([jobs[claim.id] for claim in starting if claim.id in jobs and not claim.verdict])
        held = dict.fromkeys(_behind_parked_jobs(wanting, heads), 0.0) if heads else {}
        waits = self._charge(connection, [job for job in wanting if job.id not in held])
        held |= {job_id: wait for job_id, wait in waits.items() if wait and jobs[job_id].line}
        if heads or held:
            self._tend_lines(connection, jobs, heads, held)
        return set(held), bool(heads or held)

    def pass_on(self, connection: Connection, gone: Iterable[Claim]) -> bool:
        """For jobs that leave their lines without being claimed, as a head that is cancelled does."""
        heads = self.lines.heads(connection, {job.line for job in map(_Limited.of, gone) if job and job.line})
        for line in heads:
            self.lines.wake(connection, line)
        return bool(heads)

    def use(self, claim: Claim, limiter: str, windows: Sequence[Window]) -> list[Window]:
        """Of the windows that the limiter gives now, those that the job has not paid for."""
        if not (limits := Guards.load(claim.guards).limits):
            return list(windows)
        paid = payment.windows if (payment := self.paid.get(claim.id)) else {}
        owed = {window.key: window for window in windows}
        for quota in (quota for quota in limits.quotas if quota.limiter == limiter):
            allow = owed[quota.key].allow if quota.key in owed else 0
            if allow != self._changed.get(quota, quota.allow):
                if len(self._changed) >= _MOST_CHANGES:
                    self._changed.clear()
                self._changed[quota] = allow
            if quota in paid and paid[quota].allow <= allow:
                del paid[quota], owed[quota.key]
        if not paid:
            self.paid.pop(claim.id, None)
        return list(owed.values())

    def take_unused(self, ended: Iterable[Claim]) -> dict[Claim, Payment]:
        """Of jobs that never got as far as their middleware, such as those that another one skipped."""
        return {claim: payment for claim in ended if (payment := self.paid.pop(claim.id, None))}

    def refund(self, payments: Collection[Payment]) -> None:
        age = time.monotonic() - min(payment.at for payment in payments) - _CLOCK_RESOLUTION
        self.meter().refund([window for payment in payments for window in payment.windows.values()], age)

    def reopen(self, connection: Connection, claims: Iterable[Claim]) -> None:
        """After a refund, the heads of these jobs' lines need not wait for the window's end."""
        lines = {job.line: job.limits.reason for job in map(_Limited.of, claims) if job and job.line}
        for line, reason in lines.items():
            self.lines.park_followers(connection, line, reason)
            self.lines.wake(connection, line)

    def _tend_lines(
        self, connection: Connection, jobs: dict[int, _Limited], heads: dict[int, int], held: dict[int, float]
    ) -> None:
        """`held` has the jobs that must wait, each with the time until its windows have room."""
        self.lines.park(connection, {job_id: jobs[job_id].limits.reason for job_id in held})
        stopped = {jobs[job_id].line: job_id for job_id in sorted(held, key=held.__getitem__)}
        # Whatever else became of a claimed job, it may have been the one that was to wake the next.
        left = Counter(job.line for job in jobs.values() if job.id not in held)
        for line in heads.keys() | stopped.keys():
            wait = held[stopped[line]] if line in stopped else 0.0
            if line in stopped:
                self.lines.park_followers(connection, line, jobs[stopped[line]].limits.reason)
            self.lines.wake(connection, line, 1 if wait else max(2 * left[line], 1), wait)

    def _charge(self, connection: Connection, jobs: Sequence[_Limited]) -> dict[int, float]:
        wanted = {
            job.id: {
                quota: Window(quota.key, allow, quota.seconds)
                for quota in job.limits.quotas
                if (allow := self._changed.get(quota, quota.allow))
            }
            for job in jobs
        }
        waits = self.meter().charge_each(connection, [list(windows.values()) for windows in wanted.values()])
        for (job_id, windows), wait in zip(wanted.items(), waits, strict=False):
            if windows and not wait:
                self.paid[job_id] = Payment(time.monotonic(), windows)
            else:
                self.paid.pop(job_id, None)
        return dict(zip(wanted, waits, strict=False))


def _in_order(jobs: list[_Limited]) -> list[_Limited]:
    """By priority. Lines take turns, and lots decide which begins: a window may not have room for all."""
    lots = {job.line: _lots.random() for job in jobs}
    places, counts = {}, Counter[int]()
    for job in sorted(jobs, key=lambda job: job.id):
        places[job.id] = -job.limits.priority, counts[job.line], lots[job.line]
        counts[job.line] += 1
    return sorted(jobs, key=lambda job: places[job.id])


def _behind_parked_jobs(jobs: Sequence[_Limited], heads: dict[int, int]) -> Iterator[int]:
    """Those with an earlier job parked in their line, or in one of a higher priority for the same windows."""
    highest: dict[tuple[Quota, ...], int] = {}
    for job in jobs:
        _, _, (quotas, _, _, priority) = job
        if job.line and (heads.get(job.line, job.id) < job.id or highest.get(quotas, priority) > priority):
            yield job.id
        elif job.line in heads:
            highest.setdefault(quotas, priority)
