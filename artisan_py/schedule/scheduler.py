"""Turns the ticks that are due into jobs, by the database's clock."""

import contextvars
import inspect
import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from artisan_py import bridge
from artisan_py.errors import ArtisanError, DatabaseUnavailableError
from artisan_py.queue.dispatch.submission import Submission
from artisan_py.queue.flows.pending import PendingBatch
from artisan_py.schedule.task import Condition, Task
from artisan_py.storage.schedule import Advance, ScheduleStore, TaskRun, TickJob, Ticks

if TYPE_CHECKING:
    from artisan_py.application import Application

logger = logging.getLogger("artisan_py.schedule")

# A sleep does not count the time that a host is suspended, and the database's clock may be set meanwhile.
_LONGEST_SLEEP = 30.0
_OUTAGE_SLEEP = 1.0

_Identify = Callable[[Task], list[str]]


class Report(NamedTuple):
    """What became of one tick."""

    task: Task
    status: Literal["QUEUED", "DONE", "SKIPPED", "FAIL"]
    detail: str = ""
    queue: str | None = None


class TaskListing(NamedTuple):
    expression: str
    description: str
    timezone: str
    last_tick: datetime | None
    """The last one that a scheduler has dealt with, by queueing a job or by letting it pass."""
    next_due: datetime
    """In the past if a tick is waiting for a scheduler."""
    due_in: float
    without_overlapping: bool
    paused: bool
    last_job_id: int | None
    problem: str | None
    """Why the task cannot run at all."""


class Scheduler:
    def __init__(self, app: "Application") -> None:
        self._app = app
        self._schedule = app.schedule
        self._store = ScheduleStore(app.queue.store)
        self.pause, self.resume = self._store.pause, self._store.resume

    def run_due(self, report: Callable[[Report], object]) -> float:
        """Deal with each task's latest tick, unless some scheduler has. Returns when the next one is."""
        return self._round(self._store.ticks(), report)

    def run_minute(self, report: Callable[[Report], object]) -> None:
        """For cron, which calls once a minute: also stay for the ticks that fall within this one."""
        ticks = self._store.ticks()
        minute_ends = ticks.now - ticks.now % 60 + 60
        while (upcoming := self._round(ticks, report)) < minute_ends:
            time.sleep(max(0.0, upcoming - self._store.ticks().now))
            ticks = self._store.ticks()

    def work(self, report: Callable[[Report], object], wait: Callable[[float], bool]) -> None:
        """Carry on, through outages too, until `wait` returns true, as that of a `threading.Event` does."""
        pause, in_outage = 0.0, False
        while not wait(pause):
            try:
                upcoming = self.run_due(report)
                pause, in_outage = min(max(0.0, upcoming - self._store.ticks().now), _LONGEST_SLEEP), False
            except DatabaseUnavailableError as error:
                if not in_outage:
                    cause = str(error).rstrip(".")
                    logger.warning("%s. The scheduler keeps trying, and then runs what it has missed.", cause)
                pause, in_outage = _OUTAGE_SLEEP, True

    def silent_for(self) -> float | None:
        """Seconds since a scheduler last showed that it runs, if one ever has."""
        ticks = self._store.ticks()
        return None if ticks.last_round is None else ticks.now - ticks.last_round

    def last_runs(self) -> list[list[TaskRun]]:
        """For each task of the listing, the latest first."""
        ticks, identify, found = self._store.ticks(), self._schedule.identifier(), []
        for task in self._schedule.tasks:
            row = None
            with suppress(ArtisanError):  # The listing reports it.
                row = ticks.of(identify(task))
            found.append(TaskRun.list_of(row.last_runs if row else None))
        return found

    def listing(self) -> list[TaskListing]:
        ticks, identify = self._store.ticks(), self._schedule.identifier()
        return [self._describe(task, ticks, identify) for task in self._schedule.tasks]

    def _round(self, ticks: Ticks, report: Callable[[Report], object]) -> float:
        outage, present, identify = None, [], self._schedule.identifier()
        for task in self._schedule.tasks:
            with suppress(Exception):  # Its tick reports it.
                present += identify(task)
        ticks = self._store.take_roll(ticks, present)
        for task in self._schedule.tasks:
            try:
                # Nothing that one task's conditions add to the context travels with the next one's job.
                outcome = contextvars.copy_context().run(self._tick, task, ticks, identify)
            except DatabaseUnavailableError as error:
                outage, outcome = error, None
            except (Exception, SystemExit) as error:
                cause = None if isinstance(error, ArtisanError) else error
                logger.error("The scheduled task [%s] failed: %s", task.description, error, exc_info=cause)
                outcome = Report(task, "FAIL")
            if outcome:
                report(outcome)
        if outage:
            raise outage
        return min((task.timing.next_after(ticks.now) for task in self._schedule.tasks), default=math.inf)

    def _tick(self, task: Task, ticks: Ticks, identify: _Identify) -> Report | None:
        """An error before the row advances leaves the tick due, so the next round tries it again."""
        task.check_hours()
        identities, queue = identify(task), self._app.queue
        tick = task.timing.latest(self._store.enrol(ticks, identities, _before_this_minute(ticks.now)), ticks.now)
        if tick is None:
            return None
        try:
            excuse = self._excuse(task, tick, ticks)
            job = self._prepare(task) if not excuse and queue.receiver.stores_jobs else None
        except DatabaseUnavailableError:
            raise
        except (Exception, SystemExit) as error:
            self._store.note_error(ticks, identities, tick, f"{type(error).__name__}: {error}")
            raise
        advance, job_id = self._store.advance(identities, tick, job, task.may_overlap, excuse)
        if advance is Advance.TAKEN:
            return None
        if excuse or advance is not Advance.ADVANCED:
            return Report(task, "SKIPPED", excuse or advance.value)
        if job is not None:
            return Report(task, "QUEUED", f"job {job_id}", job.job.queue)
        if batch := self._batch(task):
            batch.dispatch(queue=task.queue)
        else:
            queue.push(task.as_job(), task.queue)
        return Report(task, "DONE")

    def _excuse(self, task: Task, tick: float, ticks: Ticks) -> str | None:
        if ticks.is_paused and not task.runs_when_paused:
            return "the schedule is paused"
        # A missed tick is made up for only if it would have counted, and only within the task's hours.
        holds = task.is_in_its_hours(tick) and task.is_in_its_hours(ticks.now) and self._meets_conditions(task)
        return None if holds else "its conditions do not hold"

    def _prepare(self, task: Task) -> TickJob:
        composer = self._app.queue.receiver.composer()
        batch = self._batch(task)
        if batch is None:
            [job] = composer.rows(Submission([task.as_job()], task.queue))
        else:
            job = composer.job(batch.jobs[0], None, task.queue)
        job = job.caused_by(task=task.description)
        if batch is None:
            return TickJob(job)
        # With failures allowed, a job that succeeds after `queue:retry` still queues `on_success`.
        options = composer.batch_options(Submission((), task.queue, flow=batch.allow_failures()))
        return TickJob(job, batch.batch_name, options)

    def _batch(self, task: Task) -> PendingBatch | None:
        if not (task.success_callbacks or task.failure_callbacks):
            return None
        name = "".join(filter(str.isprintable, task.description))[:200]
        batch = self._app.bus.batch([task.as_job()]).name(f"Schedule: {name}")
        batch.queue = task.queue
        for make in task.success_callbacks:
            batch.then(make())
        for make in task.failure_callbacks:
            batch.catch(make())
        return batch

    def _meets_conditions(self, task: Task) -> bool:
        return all(self._holds(condition) is wanted for condition, wanted in task.conditions)

    def _holds(self, condition: Condition) -> bool:
        if not callable(condition):
            return bool(condition)
        container, sessions = self._app.container, self._app.sessions

        async def ask() -> object:
            async with sessions.transaction():
                answer: Any = container.call(condition)
                return await answer

        scope = container.begin_scope()
        try:
            # The block closes the session that the condition may use, which would otherwise keep its connection.
            with sessions.source.job_context() or nullcontext():
                if inspect.iscoroutinefunction(condition):
                    return bool(bridge.wait_for(ask()))
                with sessions.transaction():
                    result = container.call(condition)
                    return bool(bridge.wait_for(result) if inspect.iscoroutine(result) else result)
        finally:
            container.end_scope(scope)

    def _describe(self, task: Task, ticks: Ticks, identify: _Identify) -> TaskListing:
        timing, row, problem = task.timing, None, None
        try:
            task.check_hours()
            row = ticks.of(identify(task))
        except ArtisanError as error:
            problem = str(error)
        last, job_id = (row.last_tick, row.last_job_id) if row else (None, None)
        since = ticks.now if last is None else last
        due = timing.latest(since, ticks.now) or timing.next_after(max(since, ticks.now))
        # Until its first tick, a task's row holds the moment of its enrolment, which is no whole second.
        last_tick = datetime.fromtimestamp(last, timing.zone) if last and last % 1 == 0 else None
        next_due = datetime.fromtimestamp(due, timing.zone)
        about = timing.expression + " (both days)" * timing.both_days, task.description, str(timing.zone)
        paused = ticks.is_paused and not task.runs_when_paused
        return TaskListing(*about, last_tick, next_due, due - ticks.now, not task.may_overlap, paused, job_id, problem)


def _before_this_minute(now: float) -> float:
    """A new task has missed nothing, but cron starts `schedule:run` a little after the tick that it means."""
    return now - now % 60 - 0.5
