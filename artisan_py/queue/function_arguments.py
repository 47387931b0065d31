"""A function's arguments as the fields of a job, and back."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from artisan_py import hints, payload
from artisan_py.container import Container
from artisan_py.errors import DispatchError
from artisan_py.payload.shapes import EXTRA, Rebuild, Shape
from artisan_py.queue.job import Job
from artisan_py.queue.steps.steps import Steps

INJECTED: Any = type("Injected", (), {"__repr__": lambda self: "INJECTED"})()
"""The default of a parameter that the container fills. One hinted `Job` gets the running job."""

_DISPATCH_OPTIONS = ("queue", "delay", "priority", "session", "detached")


class _Arguments(Shape):
    """A call's row holds the arguments that were given, each under the name of its attribute."""

    cls: "type[FunctionCall]"

    def read(self, instance: Any) -> dict[str, Any]:
        fields = self.cls._fields.values()
        return {name if name in fields else EXTRA + name: value for name, value in vars(instance).items()}

    def build(self, stored: dict[str, Any], rebuild: Rebuild) -> Any:
        fields, kept = self.cls._fields, {}
        for name, value in stored.items():
            # Its attribute got an underscore after this was stored, since `Job` has gained a member of that name.
            if name in fields and name not in fields.values() and fields[name] not in stored:
                name = fields[name]
            if name in fields.values() or name.startswith(EXTRA) or hasattr(Job, name):
                kept[name.removeprefix(EXTRA)] = value
            else:
                self.refuse_unless_removed(name)
        for name, field in fields.items():
            parameter = self.cls._signature.parameters[name]
            if field not in kept and parameter.default is parameter.empty and parameter.kind not in hints.VARIADIC:
                raise self.missing(name)
        return self._assemble({name: rebuild(value) for name, value in kept.items()})


class FunctionCall(Job):
    """Stores only the arguments that were given, so the function's defaults are those of the day it runs."""

    __payload_shape__ = _Arguments
    _function: ClassVar[Any]
    _signature: ClassVar[inspect.Signature]
    _fields: ClassVar[dict[str, str]]
    """For each parameter that is not injected, the attribute that holds its argument."""

    def __init_subclass__(cls, function: Callable[..., Any]) -> None:
        super().__init_subclass__()
        cls._function = staticmethod(function)
        cls._signature = inspect.Signature(hints.parameters_of(function))
        parameters = cls._signature.parameters
        if next(iter(parameters), None) in ("self", "cls"):
            raise DispatchError(f"{cls.__qualname__} is a method, and @job is for functions. Subclass Job instead.")
        cls.handle = _handler(function, [each for each in parameters.values() if each.default is INJECTED])
        cls._fields = {}
        for name, parameter in parameters.items():
            if parameter.default is not INJECTED:
                # Other hints are left unread, since reading one may import what it names.
                if "Steps" in str(parameter.annotation) and Steps in cls._types_of(name):
                    raise DispatchError(f"{cls.__name__} would get no steps. Write `{name}: Steps = INJECTED`.")
                # A parameter called `timeout` or `queue` is the function's business, and no option.
                field = name
                while hasattr(cls, field) or (field != name and field in parameters):
                    field += "_"
                cls._fields[name] = field
                if parameter.default is not parameter.empty:
                    setattr(cls, field, staticmethod(parameter.default))
        cls.priority_is_option = cls._fields.get("priority") != "priority"

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        try:
            given = self._signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            misplaced = [key for key in _DISPATCH_OPTIONS if key in kwargs and key not in self._fields]
            advice = f" Options go to its job: `{name}.job(...).dispatch({misplaced[0]}=...)`." if misplaced else ""
            raise DispatchError(f"These arguments do not fit {name}{self._signature}: {error}.{advice}") from None
        for parameter, value in given.items():
            if parameter not in self._fields:
                raise DispatchError(f"The worker injects `{parameter}` into {name}, so leave it out of the dispatch.")
            vars(self)[self._fields[parameter]] = value

    @classmethod
    def call_directly(cls, args: Sequence[Any], kwargs: Mapping[str, Any], container: Callable[[], Container]) -> Any:
        """Call the function with no queue involved. What is injected may be given, as a test would."""
        if len(cls._fields) == len(cls._signature.parameters):
            return cls._function(*args, **kwargs)
        given = cls._signature.bind(*args, **kwargs).arguments
        job = object.__new__(cls)
        vars(job).update({field: given[name] for name, field in cls._fields.items() if name in given})
        dependencies = {name: value for name, value in given.items() if name not in cls._fields}
        missing = cls._signature.parameters.keys() - cls._fields.keys() - given.keys()
        if all(cls._types_of(name) == [Job] for name in missing):
            return job.handle(**dependencies, **dict.fromkeys(missing, job))
        return container().call(job.handle, **dependencies)

    @classmethod
    def _types_of(cls, name: str) -> list[Any]:
        try:
            return hints.types_of(cls._signature.parameters[name], cls._function)
        except Exception:  # The container reports a hint that cannot be read.
            return []

    def unique_id(self) -> object:
        """The arguments, of which one that spells out its default counts as not given."""
        parameters = self._signature.parameters
        given = self._arguments().items()
        return {name: value for name, value in given if not _is_default(value, parameters[name])}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and FunctionCall.unique_id(other) == FunctionCall.unique_id(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in self._arguments().items())})"

    def _arguments(self) -> dict[str, Any]:
        state = vars(self)
        return {name: state[field] for name, field in self._fields.items() if field in state}

    def _call(self, dependencies: dict[str, Any]) -> Any:
        # For the hint `Job` the container builds a blank one, which stands for the job that is running.
        injected = {name: self if type(value) is Job else value for name, value in dependencies.items()}
        call = inspect.BoundArguments(self._signature, self._arguments() | injected)
        call.apply_defaults()
        return self._function(*call.args, **call.kwargs)


def _handler(function: Callable[..., Any], dependencies: list[inspect.Parameter]) -> Any:
    """A `handle` that shows the container only the injected parameters, and a worker whether the function is async."""

    def handle(job: FunctionCall, /, **given: Any) -> Any:
        return job._call(given)

    async def handle_async(job: FunctionCall, /, **given: Any) -> Any:
        return await job._call(given)

    chosen: Any = handle_async if inspect.iscoroutinefunction(function) else handle
    keywords = [each.replace(kind=each.KEYWORD_ONLY, default=each.empty) for each in dependencies]
    chosen.__signature__ = inspect.Signature([inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *keywords])
    chosen.__wrapped__, chosen.__qualname__ = function, inspect.unwrap(function).__qualname__
    return chosen


def _is_default(value: object, parameter: inspect.Parameter) -> bool:
    return parameter.default is not parameter.empty and payload.are_twins(value, parameter.default)
