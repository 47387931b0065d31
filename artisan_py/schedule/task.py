"""One entry of the schedule: what it runs, when, and on which conditions."""

import functools
import inspect
import os
import shlex
from collections.abc import Callable
from datetime import datetime, time
from typing import Any, Self

from artisan_py import laravel, payload
from artisan_py.durations import Duration, seconds
from artisan_py.errors import ConfigurationError
from artisan_py.hints import is_generator
from artisan_py.model.records import storable
from artisan_py.queue.function_jobs import FunctionJob
from artisan_py.queue.job import Job
from artisan_py.queue.options import QueueName, queue_name
from artisan_py.schedule import fingerprints
from artisan_py.schedule.frequencies import Frequencies, TimeOfDay, time_of_day
from artisan_py.schedule.jobs import ScheduledAsyncCall, ScheduledCall, ScheduledCommand

Condition = bool | Callable[..., object]
AnyJob = Job | type[Job] | FunctionJob[[], Any]

_PROGRAM = "artisan-py"


class Task(Frequencies, laravel.Explained):
    def __init__(self, target: str, description: str, queue: QueueName | None) -> None:
        """`target` tells this task's work from any other's, and is the same in every process."""
        self.target = target
        self.description = description
        self.queue = None if queue is None else queue_name(queue)
        self.given_name: str | None = None
        self.may_overlap = True
        self.runs_when_paused = False
        self.success_callbacks: list[Callable[[], Job]] = []
        self.failure_callbacks: list[Callable[[], Job]] = []
        self.conditions: list[tuple[Condition, bool]] = []
        self._windows: list[tuple[time, time, bool]] = []

    @property
    def label(self) -> str:
        return self.given_name or self.target

    def name(self, name: str) -> Self:
        """What listings call the task, and what tells it from others like it."""
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError(f"A scheduled task's name must be text, not {name!r}.")
        self.given_name = self.description = storable(name.strip(), 1000)
        return self

    def when(self, condition: Condition) -> Self:
        """Let a tick pass unless the condition holds. The scheduler calls it, with parameters from the container."""
        self.conditions.append((condition, True))
        return self

    def skip(self, condition: Condition) -> Self:
        self.conditions.append((condition, False))
        return self

    def between(self, start: TimeOfDay, end: TimeOfDay) -> Self:
        """Both ends count, and the span may cross midnight."""
        self._windows.append((time_of_day(start), time_of_day(end), True))
        return self

    def unless_between(self, start: TimeOfDay, end: TimeOfDay) -> Self:
        self._windows.append((time_of_day(start), time_of_day(end), False))
        return self

    def without_overlapping(self) -> Self:
        """Let a tick pass while the job of the last one is still queued or running."""
        self.may_overlap = False
        return self

    def on_one_server(self) -> Self:
        """Every task is: a tick runs once, however many hosts run the scheduler."""
        return self

    def even_when_paused(self) -> Self:
        """Go on ticking after `schedule:pause`."""
        self.runs_when_paused = True
        return self

    def on_success(self, job: AnyJob) -> Self:
        """Queue `job` when a tick's job has ended without failing."""
        self.success_callbacks.append(_job_maker(job, "on_success"))
        return self

    def on_failure(self, job: AnyJob) -> Self:
        """Queue `job` when a tick's job has failed for good. Its `self.caught()` says why."""
        self.failure_callbacks.append(_job_maker(job, "on_failure"))
        return self

    def is_in_its_hours(self, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, self.timing.zone)
        return self._fits_windows(time(local.hour, local.minute))

    def check_hours(self) -> None:
        if self._windows and not any(map(self._fits_windows, self.timing.times_of_day())):
            raise ConfigurationError(
                f"[{self.description}] would never run: no tick of [{self.timing}] fits every `between` and "
                "`unless_between` that it has."
            )

    @property
    def fingerprint(self) -> str:
        """What else tells it from a task with the same label and timing."""
        return ""

    def as_job(self) -> Job:
        raise NotImplementedError

    def _fits_windows(self, clock: time) -> bool:
        return all(
            (start <= clock <= end if start <= end else not end < clock < start) is wanted
            for start, end, wanted in self._windows
        )


class JobTask(Task):
    def __init__(self, job: AnyJob, queue: QueueName | None) -> None:
        self._make = _job_maker(job, "Schedule.job")
        self._given = job.job() if isinstance(job, FunctionJob) else job
        name = payload.class_name(job if isinstance(job, type) else type(self._given)).partition("@")[0]
        super().__init__(name, payload.display_name(name), queue)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprints.of_job(self._given, self.queue)

    def as_job(self) -> Job:
        return self._make()


class _WrappedTask(Task):
    """Work that is no job, and so travels in one of ours."""

    work: str
    """The fingerprint of what it runs, by which a worker finds it."""
    _timeout = 0.0

    def timeout(self, duration: Duration) -> Self:
        """Stop a run after this long. Without it a run has no limit, whatever the worker's --timeout is."""
        self._timeout = seconds(duration, "A scheduled task's timeout")
        return self


class CommandTask(_WrappedTask):
    def __init__(self, line: str, arguments: object, queue: QueueName | None) -> None:
        try:
            words = shlex.split(line) if isinstance(line, str) else []
        except ValueError as error:
            raise ConfigurationError(f"The command line [{line}] cannot be read: {error}.") from None
        self.words = words[1:] if words[:1] == [_PROGRAM] else words
        if not self.words:
            raise ConfigurationError(f'Schedule.command takes a line such as "queue:prune-failed", not {line!r}.')
        if not isinstance(arguments, list | tuple) or not all(map(_is_word, arguments)):
            raise ConfigurationError(
                f"A scheduled command's arguments are a list of words, not {arguments!r:.100}. "
                'Write Schedule.command("queue:flush", ["--force"]), and name a queue with queue="slow".'
            )
        self.words += [os.fspath(word) if isinstance(word, str | os.PathLike) else str(word) for word in arguments]
        self.work = fingerprints.digest(self.words)
        text = storable(shlex.join([_PROGRAM, *self.words]), 1_000_000)
        super().__init__(text, text, queue)

    def as_job(self) -> Job:
        return ScheduledCommand(self.label, str(self.timing), self._timeout, self.work)


class CallTask(_WrappedTask):
    def __init__(self, function: Callable[..., object], queue: QueueName | None) -> None:
        if not callable(function):
            raise ConfigurationError(f"Schedule.call takes a function, not {function!r}. Pass it without calling it.")
        named = function.func if isinstance(function, functools.partial) else function
        name = fingerprints.name_of(named)
        if isinstance(named, type):
            raise ConfigurationError(
                f"Schedule.call would only build {named.__name__}, and not run it. Use Schedule.job for a job's class, "
                "or pass a function or a callable object."
            )
        if isinstance(named, FunctionJob):
            raise ConfigurationError(f"Schedule.call would drop the options of the @job {name}. Use Schedule.job.")
        if is_generator(function):
            raise ConfigurationError(f"{name} is a generator, so calling it does nothing. Take out its `yield`.")
        super().__init__(name, name.replace(".<locals>", ""), queue)
        # Now, since running the function may change what it holds.
        self.function, self.work = function, fingerprints.of_function(function)
        self._variables = fingerprints.variables_of(function)

    def check_variables(self) -> None:
        """Closures that a loop has made share its variable, and so would all do the work of the last."""
        for name, value in fingerprints.variables_of(self.function).items():
            if self._variables.get(name, value) is not value:
                raise ConfigurationError(
                    f"[{self.description}] uses the variable `{name}`, which has changed since it was scheduled. "
                    f"Bind its value, as in functools.partial(function, {name})."
                )

    @property
    def fingerprint(self) -> str:
        return "" if self.given_name else self.work

    def as_job(self) -> Job:
        is_async = any(map(inspect.iscoroutinefunction, (self.function, type(self.function).__call__)))
        kind = ScheduledAsyncCall if is_async else ScheduledCall
        return kind(self.label, str(self.timing), self._timeout, self.work)


def _job_maker(job: AnyJob, method: str) -> Callable[[], Job]:
    """A class is built anew for each tick."""
    if isinstance(job, Job):
        return lambda: job
    if isinstance(job, FunctionJob):
        return _job_maker(job.job(), method)
    if not (isinstance(job, type) and issubclass(job, Job)):
        raise ConfigurationError(
            f"{method} takes a job such as SendReport(7), a job's class or a @job function, not {job!r:.100}."
        )
    try:
        inspect.signature(job).bind()
    except TypeError as error:
        raise ConfigurationError(f"{method} cannot build {job.__name__}: {error}. Pass {job.__name__}(...).") from None
    return job


def _is_word(value: object) -> bool:
    return isinstance(value, str | int | float | os.PathLike) and not isinstance(value, bool)
