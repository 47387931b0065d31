"""Stored events, and waking the jobs that wait for them or for the jobs that they have gathered.

A suspension looks for its event, and a delivery for its waiters, under the same lock, so the second of them sees the
first. The application's transaction takes no lock, since it may last and may be blind to later commits. It stores the
event as new, and the delivery follows its commit. Upkeep delivers what a dispatcher's death has left new.
"""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import BigInteger, Connection, Double, Text, bindparam, case, delete, insert, null, select, true, update

from artisan_py.model.steps import SUSPENDED, ChildState, Step, WakeEvent
from artisan_py.storage import chunks
from artisan_py.storage.backends.statements import ForJobs, ForRows, Prepared, constant
from artisan_py.storage.schema import State

if TYPE_CHECKING:
    from artisan_py.storage.jobs.store import JobStore
    from artisan_py.storage.jobs.transitions import Transitions

_MOST_KEYS = 200


class Found(NamedTuple):
    token: int
    payload: str


class Waking:
    def __init__(self, store: "JobStore") -> None:
        self._store, self._database = store, store.database
        tables, backend, now = self._database.tables, self._database.backend, self._database.now
        self._steps, self._events = steps, events = tables.job_steps, tables.wake_events

        def of_keys(column: Any, row: Any) -> Any:
            return column.is_not(None) & backend.among(column, select(row.number))

        def of_jobs(row: Any) -> Any:
            return backend.among(steps.c.job_id, select(row.job)) & (steps.c.wake_key + 0).is_not(None)

        self._insert = ForRows(backend, self._inserting, number=BigInteger, token=BigInteger, text=Text, ttl=Double)
        self._wake_keys = ForRows(backend, lambda row: self._waking(of_keys(steps.c.wake_key, row)), number=BigInteger)
        self._wake_jobs = ForRows(backend, lambda row: self._waking(of_jobs(row)), job=BigInteger)
        noting = update(steps).where((steps.c.wake_key + 0).is_not(None)).values(woken_at=now)
        self._note = ForJobs(backend, steps.c.job_id, lambda row: noting.where(row.matches))
        # Like a dispatch, this needs no key's lock: the job joins the line as one that is ready.
        lining_up = update(tables.job_keys).values(due_at=now)
        self._line_up = ForJobs(backend, tables.job_keys.c.job_id, lambda row: lining_up.where(row.matches))
        self._strike_off = [
            ForRows(backend, lambda row, one=one: one.where(of_keys(events.c.wake_key, row)), number=BigInteger)  # type: ignore[misc]
            for one in (
                delete(events).where(events.c.payload.is_(None)),
                update(events).where(events.c.is_new).values(is_new=null()),
            )
        ]
        self._new = Prepared(select(events.c.wake_key).where(events.c.is_new.is_not(None)).limit(constant(_MOST_KEYS)))
        job, number = bindparam("job", type_=BigInteger), bindparam("number", type_=BigInteger)
        oldest = self._unseen(job, number, bindparam("since", type_=Double)).order_by(events.c.id).limit(constant(1))
        self._oldest = Prepared(oldest, "job", "number", "since")

    def find(self, connection: Connection, job_id: int, step: Step) -> Found | None:
        """The oldest event that the job has not had, and that was still kept when it began to wait."""
        return next(map(Found._make, self._oldest.ask(connection, job_id, step.wake_key, step.started_at)()), None)

    def store(self, transitions: "Transitions", event: WakeEvent) -> None:
        self._insert.ask(transitions.connection, [(key, *event[1:]) for key in event.wake_keys])
        self._announce(transitions, event.wake_keys)

    def nudge(self, transitions: "Transitions", keys: Collection[int]) -> None:
        """Have the waiters of these keys looked at, by an event that has no payload and goes with its delivery."""
        if not self._database.backend.has_one_writer:
            self._insert.ask(transitions.connection, [(key, None, None, 0.0) for key in keys])
        self._announce(transitions, keys)

    def look_back(self, transitions: "Transitions", waits: Sequence[tuple[int, int]]) -> None:
        """For jobs that are being suspended, with their keys: wake those whose wait is over already."""
        self._database.backend.lock(transitions.connection, (key for _, key in waits))
        self._wake(transitions, self._wake_jobs, [job_id for job_id, _ in waits])

    def deliver(self, keys: Collection[int]) -> None:
        def deliver(transitions: "Transitions") -> None:
            self._database.backend.lock(transitions.connection, some)
            for striking in self._strike_off:
                striking.ask(transitions.connection, [(key,) for key in some])
            self._wake(transitions, self._wake_keys, some)

        distinct = list(set(keys))
        for at in range(0, len(distinct), _MOST_KEYS):
            some = distinct[at : at + _MOST_KEYS]
            self._store.change(deliver, self._database.write_briefly)

    def deliver_leftovers(self) -> None:
        while not self._database.backend.has_one_writer and (new := self._database.read(self._read_new)):
            self.deliver(new)
            if len(new) < _MOST_KEYS:
                break

    def prune(self) -> None:
        """Delete the events whose time is over, unless they came for a job that has yet to take them."""
        events, steps, database = self._events, self._steps, self._database
        is_awaited = steps.c.wake_key == events.c.wake_key, steps.c.started_at <= events.c.expires_at
        is_over = events.c.expires_at < database.now, events.c.is_new.is_(None)
        waiter = select(steps.c.job_id).where(*is_awaited).limit(1).scalar_subquery()
        chunks.delete_all(database, events.c.id, *is_over, waiter.is_(None))

    def _read_new(self, connection: Connection) -> list[int]:
        return [key for (key,) in self._new.ask(connection)()]

    def _announce(self, transitions: "Transitions", keys: Collection[int]) -> None:
        if self._database.backend.has_one_writer:
            self._wake(transitions, self._wake_keys, keys)
        else:
            transitions.undelivered = (*transitions.undelivered, *keys)

    def _wake(self, transitions: "Transitions", waking: ForRows, chosen: Collection[int]) -> None:
        if woken := waking.ask(transitions.connection, [(one,) for one in chosen])():
            transitions.has_readied = True
            self._note.ask(transitions.connection, woken)
            self._line_up.ask(transitions.connection, woken)

    def _inserting(self, row: Any) -> Any:
        is_new = null() if self._database.backend.has_one_writer else true()
        values = select(row.number, row.token, row.text, self._database.now + row.ttl, is_new)
        return insert(self._events).from_select(["wake_key", "token", "payload", "expires_at", "is_new"], values)

    def _unseen(self, job_id: Any, key: Any, since: Any) -> Any:
        events, other = self._events, self._steps.alias("other")
        had = select(other.c.event_token).where(other.c.job_id == job_id, other.c.event_token.is_not(None))
        # Adding zero keeps the planner off the index of all events' times.
        kept = select(events.c.token, events.c.payload).where(
            events.c.wake_key == key, events.c.expires_at + 0 >= since
        )
        return kept.where(events.c.token.not_in(had.correlate_except(other))).correlate_except(events)

    def _waking(self, chosen: Any) -> Any:
        tables, steps, now = self._database.tables, self._steps, self._database.now
        jobs, children = tables.jobs, tables.gathered_jobs
        pending = select(children.c.child_id).where(children.c.job_id == steps.c.job_id)
        pending = pending.where(children.c.step == steps.c.position, children.c.state == constant(ChildState.PENDING))
        has_event = self._unseen(steps.c.job_id, steps.c.wake_key, steps.c.started_at).exists()
        is_over = case((steps.c.kind == "gather", ~pending.correlate_except(children).exists()), else_=has_event)
        # Changed code may leave a wait behind that is over, which would wake the job each time that it suspends.
        own = jobs.alias("own")
        reason = select(own.c.waiting_for).where(own.c.id == steps.c.job_id).correlate_except(own).scalar_subquery()
        is_current = reason == f"{SUSPENDED}[" + steps.c.name + "]"
        waking = update(jobs).where(
            self._database.backend.among(jobs.c.id, select(steps.c.job_id).where(chosen, is_current, is_over))
        )
        is_suspended = jobs.c.state + 0 == constant(State.READY), jobs.c.waiting_for.like(f"{SUSPENDED}%")
        return waking.where(*is_suspended, jobs.c.available_at > now).values(available_at=now).returning(jobs.c.id)
