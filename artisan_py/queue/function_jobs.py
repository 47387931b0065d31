"""`@job`: a function as a job. It becomes a `Job` class whose fields are the function's arguments."""

import difflib
import functools
import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from datetime import datetime
from typing import Any, Generic, ParamSpec, TypedDict, TypeVar, Unpack, overload

from artisan_py import laravel, payload, runtime
from artisan_py.durations import Delay, Duration
from artisan_py.errors import DispatchError
from artisan_py.hints import is_function, is_generator
from artisan_py.queue.function_arguments import FunctionCall
from artisan_py.queue.job import Job, ShouldBeEncrypted, ShouldBeUnique, ShouldBeUniqueUntilProcessing
from artisan_py.queue.options import Backoff, QueueName

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class JobOptions(TypedDict, total=False):
    """A job class's options. What is a method there is a function here, and takes the job first."""

    queue: QueueName | Callable[[Any], QueueName]
    delay: Delay | Callable[[Any], Delay]
    tries: int
    max_exceptions: int
    backoff: Backoff
    timeout: Duration
    fail_on_timeout: bool
    delete_when_missing_models: bool
    keep_result: Duration
    keep_history: bool
    with_relations: Mapping[type, Sequence[str]]
    retry_until: Duration | Callable[[Any], datetime | Duration | None]
    middleware: Sequence[object] | Callable[[Any], Sequence[object]]
    failed: Callable[..., object]
    unique: bool
    unique_until_processing: bool
    unique_id: Callable[[Any], object]
    unique_for: Duration
    priority: int | Callable[[Any], int]
    fair_by: Callable[[Any], object]
    debounce_for: Duration
    debounce_id: Callable[[Any], object]
    debounce_max_wait: Duration
    encrypted: bool
    aliases: Sequence[str]
    removed_fields: Sequence[str]


class FunctionJob(laravel.Explained, Generic[P, R]):
    """Still the function when called. Its `dispatch` methods take the function's arguments."""

    def __init__(self, function: Callable[P, R], options: JobOptions) -> None:
        functools.update_wrapper(self, function)
        self.job_class = _job_class(function, options)
        payload.register_aliases(self.job_class)
        if inspect.iscoroutinefunction(function) and hasattr(inspect, "markcoroutinefunction"):
            inspect.markcoroutinefunction(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.job_class.call_directly(args, kwargs, lambda: runtime.application().container)
        return result

    def job(self, /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """The job for these arguments: to dispatch with options, or for a chain, a batch or a bulk."""
        return self.job_class(*args, **kwargs)

    def dispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int | None:
        return self.job(*args, **kwargs).dispatch()

    async def adispatch(self, /, *args: P.args, **kwargs: P.kwargs) -> int | None:
        return await self.job(*args, **kwargs).adispatch()

    def dispatch_if(self, condition: object, /, *args: P.args, **kwargs: P.kwargs) -> int | None:
        return self.job(*args, **kwargs).dispatch_if(condition) if condition else None

    def dispatch_unless(self, condition: object, /, *args: P.args, **kwargs: P.kwargs) -> int | None:
        return (
            None if condition and not is_function(condition) else self.job(*args, **kwargs).dispatch_unless(condition)
        )

    @overload
    def dispatch_sync(self: "FunctionJob[P, Coroutine[Any, Any, T]]", /, *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def dispatch_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def dispatch_sync(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return self.job(*args, **kwargs).dispatch_sync()

    def __repr__(self) -> str:
        return f"<job {self.job_class.__module__}.{self.job_class.__qualname__}>"


@overload
def job(function: Callable[P, R], /) -> FunctionJob[P, R]: ...
@overload
def job(**options: Unpack[JobOptions]) -> Callable[[Callable[P, R]], FunctionJob[P, R]]: ...
def job(function: Callable[..., Any] | None = None, /, **options: Unpack[JobOptions]) -> Any:
    """Make a function a job, as `@job` or `@job(tries=3)`."""
    for name in options.keys() - JobOptions.__annotations__.keys():
        near = difflib.get_close_matches(name, JobOptions.__annotations__, 1)
        advice = f"Did you mean `{near[0]}`?" if near else f"The options are {', '.join(JobOptions.__annotations__)}."
        raise DispatchError(f"{name} is not an option of @job. {laravel.advice('class ShouldQueue', name) or advice}")
    if function is None:
        return lambda function: FunctionJob(function, options)
    return FunctionJob(function, options)


def _job_class(function: Callable[..., Any], options: JobOptions) -> type[FunctionCall]:
    written = inspect.unwrap(function)
    if not inspect.isfunction(written):
        raise DispatchError(f"@job decorates a function, not {function!r}. Options are keywords: @job(queue='mail').")
    if is_generator(function):
        raise DispatchError(f"{written.__name__} is a generator, so calling it does nothing. Take out its `yield`.")
    members: dict[str, Any] = {name: _as_member(value) for name, value in options.items()}
    unique = members.pop("unique", "unique_id" in members or "unique_for" in members)
    bases: list[type] = [FunctionCall]
    if members.pop("unique_until_processing", False):
        bases.append(ShouldBeUniqueUntilProcessing)
    elif unique:
        bases.append(ShouldBeUnique)
    elif "unique_id" in members or "unique_for" in members:
        raise DispatchError(f"{written.__name__} has unique=False, so its unique_id and unique_for would be ignored.")
    if members.pop("encrypted", False):
        bases.append(ShouldBeEncrypted)
    # Under the function's own name, which is where a worker looks for it.
    members |= {name: getattr(written, name) for name in ("__module__", "__qualname__", "__doc__")}
    return type(written.__name__, tuple(bases), members, function=function)


def _as_member(option: object) -> object:
    if not callable(option) or inspect.isfunction(option):
        return option
    return lambda *arguments: option(*arguments)
