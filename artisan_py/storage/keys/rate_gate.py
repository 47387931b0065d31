"""Charges the rate limits of claimed jobs on lists, in the turn's transaction, and holds back those over a limit.

It goes by the windows that were stored at dispatch. The middleware has the last word: it asks the limiter again,
uses what has been paid for its job, and tells the gate where the limiter has changed since.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

from sqlalchemy import Connection

from artisan_py.model.guards import Guards, Quota, RateLimits
from artisan_py.model.job import Claim
from artisan_py.storage.cache.rate_limits import Window
from artisan_py.storage.database import Database
from artisan_py.storage.keys.limit_lines import LimitLines

_MOST_CHANGES = 10_000
_CLOCK_RESOLUTION = 0.002


class Meter(Protocol):
    def charge_each(self, connection: Connection, wanted: Sequence[Sequence[Window]]) -> list[float]:
        """As `charge` for each list of windows in turn, as far as it gets. `connection` is the turn's."""

    def refund(self, windows: Sequence[Window], age: float) -> None:
        """Take back a hit for each, from a window that is at least `age` seconds old. A younger one never had it."""


class Payment(NamedTuple):
    at: float
    windows: dict[Quota, Window]


class RateGate:
    meter: Callable[[], Meter]

    def __init__(self, database: Database) -> None:
        self.lines = LimitLines(database)
        self.paid: dict[int, Payment] = {}
        """By job that this process runs: the hits that its middleware has yet to use."""
        self._changed: dict[Quota, int] = {}
        """What the limiters allow now, with 0 for a window that they no longer have."""

    def admit(
        self, connection: Connection, claimed: Iterable[Claim], starting: Iterable[Claim]
    ) -> tuple[set[int], bool]:
        """The jobs in `starting` that have to wait, and whether any line woke a job."""
        limits = {claim.id: one for claim in claimed if (one := Guards.load(claim.guards).limits)}
        if not limits:
            return set(), False
        line_of = {claim.id: limits[claim.id].line_in(claim.queue) for claim in claimed if claim.id in limits}
        heads = self.lines.heads(connection, set(filter(None, line_of.values())))
        wanting = sorted(claim.id for claim in starting if claim.id in limits and not claim.verdict)
        held = {job_id: 0.0 for job_id in wanting if heads.get(line_of[job_id] or 0, job_id) < job_id}
        waits = self._charge(connection, {job_id: limits[job_id] for job_id in wanting if job_id not in held})
        held |= {job_id: wait for job_id, wait in waits.items() if wait and line_of[job_id]}

        self.lines.park(connection, {job_id: limits[job_id].reason for job_id in held})
        stopped = {
            line_of[job_id]: (limits[job_id].reason, held[job_id]) for job_id in sorted(held, key=held.__getitem__)
        }
        # Whatever else became of a claimed job, it may have been the one that was to wake the next.
        left = Counter(line for job_id, line in line_of.items() if job_id not in held)
        for line in filter(None, heads.keys() | stopped.keys()):
            reason, wait = stopped.get(line, ("", 0.0))
            if reason:
                self.lines.park_followers(connection, line, reason)
            self.lines.wake(connection, line, 1 if wait else max(2 * left[line], 1), wait)
        return set(held), bool(heads or stopped)

    def pass_on(self, connection: Connection, gone: Iterable[Claim]) -> bool:
        """For jobs that leave their lines without being claimed, as a head that is cancelled does."""
        lines = {limits.line_in(claim.queue) for claim in gone if (limits := Guards.load(claim.guards).limits)}
        heads = self.lines.heads(connection, set(filter(None, lines)))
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
        lines = {
            line: limits.reason
            for claim in claims
            if (limits := Guards.load(claim.guards).limits) and (line := limits.line_in(claim.queue))
        }
        for line, reason in lines.items():
            self.lines.park_followers(connection, line, reason)
            self.lines.wake(connection, line)

    def _charge(self, connection: Connection, jobs: dict[int, RateLimits]) -> dict[int, float]:
        wanted = {
            job_id: {
                quota: Window(quota.key, allow, quota.seconds)
                for quota in limits.quotas
                if (allow := self._changed.get(quota, quota.allow))
            }
            for job_id, limits in jobs.items()
        }
        waits = self.meter().charge_each(connection, [list(windows.values()) for windows in wanted.values()])
        for (job_id, windows), wait in zip(wanted.items(), waits, strict=False):
            if windows and not wait:
                self.paid[job_id] = Payment(time.monotonic(), windows)
            else:
                self.paid.pop(job_id, None)
        return dict(zip(wanted, waits, strict=False))
