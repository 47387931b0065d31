"""What the `Schedule` facade offers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from os import PathLike
from typing import TypeVar

from artisan_py.errors import ConfigurationError, UnknownCodeError
from artisan_py.queue.options import QueueName
from artisan_py.schedule.fingerprints import UNSURE
from artisan_py.schedule.jobs import ScheduledWork
from artisan_py.schedule.task import AnyJob, CallTask, CommandTask, JobTask, Task

AnyTask = TypeVar("AnyTask", bound=Task)
Wrapped = TypeVar("Wrapped", CallTask, CommandTask)


class Schedule:
    """Each tick of a task queues a job, which a worker then runs. A task without a frequency runs every minute."""

    def __init__(self, is_open: Callable[[], bool] = lambda: True) -> None:
        self.tasks: list[Task] = []
        self._is_open = is_open

    def job(self, job: AnyJob, queue: QueueName | None = None) -> JobTask:
        """A job, or a job's class or a `@job` function that takes no arguments."""
        return self._add(JobTask(job, queue))

    def command(
        self, line: str, arguments: Sequence[str | float | PathLike[str]] = (), *, queue: QueueName | None = None
    ) -> CommandTask:
        """One of `artisan-py`'s commands or the project's own, which runs in a process of its own."""
        return self._add(CommandTask(line, arguments, queue))

    def call(self, function: Callable[..., object], queue: QueueName | None = None) -> CallTask:
        """A function that runs as a job's `handle` would, with parameters from the container."""
        task = CallTask(function, queue)
        for earlier in self.tasks:
            if isinstance(earlier, CallTask) and earlier.target == task.target:
                earlier.check_variables()
        return self._add(task)

    def identifier(self) -> Callable[[Task], list[str]]:
        """Gives the names of a task's rows, as the schedule stands. A new timing makes a task that has missed no tick.

        The name with the fingerprint stays the task's own, whatever comes and goes beside it. One that has no namesake
        also takes the name without it, since an argument such as today's date may differ from host to host.
        """
        namesakes: defaultdict[str, list[Task]] = defaultdict(list)
        for task in self.tasks:
            namesakes[_shared_name(task)].append(task)
        fingerprints = cache(lambda shared: Counter(task.fingerprint for task in namesakes[shared]))

        def identities(task: Task) -> list[str]:
            shared, fingerprint = _shared_name(task), task.fingerprint
            if fingerprints(shared)[fingerprint] > 1:
                raise _ambiguous(task)
            if not fingerprint:
                return [shared]
            return [f"{shared} #{fingerprint}"] if len(namesakes[shared]) > 1 else [shared, f"{shared} #{fingerprint}"]

        return identities

    def find(self, kind: type[Wrapped], job: ScheduledWork) -> Wrapped:
        """The task that a queued job stands for, and never a namesake that does other work."""
        namesakes = [task for task in self.tasks if isinstance(task, kind) and task.label == job.task]
        on_time = [task for task in namesakes if str(task.timing) == job.timing]
        found = [task for task in on_time if task.given_name or job.work in (task.work, None)]
        if not found and not (job.work or "").endswith(UNSURE):
            # A deploy has since given it another timing.
            found = [task for task in namesakes if task.work == job.work][:1]
        if not found:
            advice = "Define it in a provider, and restart the workers."
            if namesakes:
                advice = (
                    "One of that name has other arguments, code or timing. If it is meant to be the same, as when its "
                    'arguments differ from process to process, give it a .name("...").'
                )
            raise UnknownCodeError(f"[{job.task}] is not in this worker's schedule. {advice}")
        if len(found) > 1:
            raise _ambiguous(found[0])
        return found[0]

    def _add(self, task: AnyTask) -> AnyTask:
        if not self._is_open():
            raise ConfigurationError(
                f"[{task.description}] is scheduled after the application has booted, so the scheduler and the workers "
                "would never know of it. Define it in a provider's `boot`, or in a test inside isolated_queue()."
            )
        self.tasks.append(task)
        return task


def _shared_name(task: Task) -> str:
    return f"{task.label} @ {task.timing}"


def _ambiguous(task: Task) -> ConfigurationError:
    return ConfigurationError(
        f"Several scheduled tasks are [{task.description}] at [{task.timing}], and cannot be told apart. "
        'Give each its own .name("...").'
    )
