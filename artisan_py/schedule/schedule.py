"""What the `Schedule` facade offers."""

from collections.abc import Callable
from typing import Any, TypeVar

from artisan_py.errors import ConfigurationError
from artisan_py.queue.function_jobs import FunctionJob
from artisan_py.queue.job import Job
from artisan_py.queue.options import QueueName
from artisan_py.schedule.task import CallTask, CommandTask, JobTask, Task

AnyTask = TypeVar("AnyTask", bound=Task)


class Schedule:
    """Each tick of a task queues a job, which a worker then runs. A task without a frequency runs every minute."""

    def __init__(self) -> None:
        self.tasks: list[Task] = []

    def job(self, job: Job | FunctionJob[[], Any], queue: QueueName | None = None) -> JobTask:
        return self._add(JobTask(job.job() if isinstance(job, FunctionJob) else job, queue))

    def command(self, line: str, queue: QueueName | None = None) -> CommandTask:
        """One of `artisan-py`'s commands or the project's own, which runs in a process of its own."""
        return self._add(CommandTask(line, queue))

    def call(self, function: Callable[..., object], queue: QueueName | None = None) -> CallTask:
        """A function that runs as a job's `handle` would, with parameters from the container."""
        return self._add(CallTask(function, queue))

    def identity(self, task: Task) -> str:
        """The same on every host and after a restart. A new timing makes a new task, which has missed no tick."""
        identity = f"{task.label} @ {task.timing}"
        twins = [other for other in self.tasks if other.timing == task.timing and other.label == task.label]
        if len(twins) == 1:
            return identity
        # Arguments count only when they must: one such as today's date would differ from host to host.
        fingerprint = task.fingerprint()
        if sum(twin.fingerprint() == fingerprint for twin in twins) > 1:
            raise _ambiguous(task)
        return f"{identity} #{fingerprint}"

    def find(self, kind: type[AnyTask], label: str, timing: str) -> AnyTask:
        """The task that a queued job stands for, also if a deploy has since given it another timing."""
        namesakes = [task for task in self.tasks if isinstance(task, kind) and task.label == label]
        found = [task for task in namesakes if str(task.timing) == timing]
        if not found and len(namesakes) == 1 and "<lambda>" not in label:
            found = namesakes
        if not found:
            raise ConfigurationError(
                f"[{label}] is not in this worker's schedule. Define it in a provider, and restart the workers."
            )
        if len(found) > 1:
            raise _ambiguous(found[0])
        return found[0]

    def _add(self, task: AnyTask) -> AnyTask:
        self.tasks.append(task)
        return task


def _ambiguous(task: Task) -> ConfigurationError:
    return ConfigurationError(
        f"Several scheduled tasks are [{task.description}] at [{task.timing}], and cannot be told apart. "
        'Give each its own .name("...").'
    )
