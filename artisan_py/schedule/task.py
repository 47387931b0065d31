"""One entry of the schedule: what it runs, when, and on which conditions."""

import functools
import hashlib
import inspect
import json
import shlex
from collections.abc import Callable
from datetime import datetime, time
from typing import Any, Self

from artisan_py import laravel, payload
from artisan_py.durations import Duration, seconds
from artisan_py.errors import ConfigurationError, PayloadError
from artisan_py.model.records import storable
from artisan_py.payload.shapes import ARGUMENTS
from artisan_py.queue.job import Job
from artisan_py.queue.options import QueueName, queue_name
from artisan_py.schedule.frequencies import Frequencies, TimeOfDay, time_of_day
from artisan_py.schedule.jobs import ScheduledAsyncCall, ScheduledCall, ScheduledCommand

Condition = bool | Callable[..., object]

_PROGRAM = "artisan-py"


class Task(Frequencies, laravel.Explained):
    def __init__(self, target: str, description: str, queue: QueueName | None) -> None:
        """`target` tells this task's work from any other's, and is the same in every process."""
        self.target = target
        self.description = description
        self.queue = None if queue is None else queue_name(queue)
        self.given_name: str | None = None
        self.may_overlap = True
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

    def is_in_its_hours(self, moment: float) -> bool:
        local = datetime.fromtimestamp(moment, self.timing.zone)
        now = time(local.hour, local.minute)
        return all(
            (start <= now <= end if start <= end else not end < now < start) is wanted
            for start, end, wanted in self._windows
        )

    def fingerprint(self) -> str:
        """What else tells it from a task with the same label and timing."""
        return ""

    def as_job(self) -> Job:
        raise NotImplementedError


class JobTask(Task):
    def __init__(self, job: Job, queue: QueueName | None) -> None:
        if not isinstance(job, Job):
            raise ConfigurationError(f"Schedule.job takes an instance such as SendReport(), or a @job, not {job!r}.")
        name = payload.class_name(type(job)).partition("@")[0]
        super().__init__(name, payload.display_name(name), queue)
        self._job = job

    def fingerprint(self) -> str:
        try:
            fields = _in_one_order(json.loads(payload.encode_fields(self._job)))
        except PayloadError:
            fields = None  # As for one that carries a model. It needs a name.
        return hashlib.sha256(json.dumps([self.queue, fields]).encode()).hexdigest()[:16]

    def as_job(self) -> Job:
        return self._job


class _WrappedTask(Task):
    """Work that is no job, and so travels in one of ours."""

    _timeout = 0.0

    def timeout(self, duration: Duration) -> Self:
        """Stop a run after this long. Without it a run has no limit, whatever the worker's --timeout is."""
        self._timeout = seconds(duration, "A scheduled task's timeout")
        return self


class CommandTask(_WrappedTask):
    def __init__(self, line: str, queue: QueueName | None) -> None:
        try:
            words = shlex.split(line) if isinstance(line, str) else []
        except ValueError as error:
            raise ConfigurationError(f"The command line [{line}] cannot be read: {error}.") from None
        self.words = words[1:] if words[:1] == [_PROGRAM] else words
        if not self.words:
            raise ConfigurationError(f'Schedule.command takes a line such as "queue:prune-failed", not {line!r}.')
        text = storable(shlex.join([_PROGRAM, *self.words]), 1_000_000)
        super().__init__(text, text, queue)

    def as_job(self) -> Job:
        return ScheduledCommand(self.label, str(self.timing), self._timeout)


class CallTask(_WrappedTask):
    def __init__(self, function: Callable[..., object], queue: QueueName | None) -> None:
        if not callable(function):
            raise ConfigurationError(f"Schedule.call takes a function, not {function!r}. Pass it without calling it.")
        named: Any = function.func if isinstance(function, functools.partial) else function
        named = named if hasattr(named, "__qualname__") else type(named)
        name = f"{named.__module__}:{named.__qualname__}"
        super().__init__(name, name.replace(".<locals>", ""), queue)
        self.function = function

    def as_job(self) -> Job:
        kind = ScheduledAsyncCall if inspect.iscoroutinefunction(self.function) else ScheduledCall
        return kind(self.label, str(self.timing), self._timeout)


def _in_one_order(value: Any) -> Any:
    """A set is stored in an order that differs from one process to the next."""
    if isinstance(value, list):
        return [_in_one_order(item) for item in value]
    if not isinstance(value, dict):
        return value
    ordered = {name: _in_one_order(item) for name, item in sorted(value.items()) if name != ARGUMENTS}
    if ordered.get("$") in ("set", "frozenset"):
        ordered["value"].sort(key=json.dumps)
    return ordered
