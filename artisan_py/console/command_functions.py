"""How the function of a project's command is run: booted, with its services injected, for an exit code."""

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from enum import Enum
from pathlib import PurePath
from typing import Any, TypeVar, get_origin, get_type_hints

import typer
from typer.main import solve_typer_info_defaults
from typer.models import CommandInfo, ParameterInfo, TyperInfo

from artisan_py import hints, runtime
from artisan_py.console.output.capture import including_print

Definition = TypeVar("Definition", bound=CommandInfo | TyperInfo)

_HOMES_OF_VALUES = {*sys.stdlib_module_names, "typer", "click", "pydantic", "pydantic_core"}
_ADVICE = "Use `await asyncio.to_thread(Artisan.call, ...)` here."


def runnable(definition: Definition) -> Definition:
    """A copy of a command or a group, whose functions Typer can call."""
    definition = copy(definition)
    if definition.callback:
        definition.callback = _entry(definition.callback)
    if isinstance(definition, TyperInfo) and (group := copy(definition.typer_instance)):
        group.registered_commands = [runnable(command) for command in group.registered_commands]
        group.registered_groups = [runnable(solve_typer_info_defaults(inner)) for inner in group.registered_groups]
        definition.typer_instance = group
    return definition


def _entry(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = hints.parameters_of(function)
    injected = {parameter.name for parameter in parameters if _is_service(parameter, function)}

    @functools.wraps(function)
    def entry(**arguments: object) -> object:
        from artisan_py import bridge

        app = runtime.application()

        def call() -> object:
            # An injected session commits when the command ends, unless an exception ends it.
            with app.container.unit_of_work() if injected else nullcontext():
                try:
                    result = app.container.call(function, **arguments) if injected else function(**arguments)
                    return bridge.wait_for(result, _ADVICE) if inspect.iscoroutine(result) else result
                except (typer.Exit, SystemExit) as stop:
                    return stop

        with app.surroundings(), including_print():
            # An async session must be opened and closed on the loop that uses it.
            on_a_loop = injected and inspect.iscoroutinefunction(function)
            result = bridge.wait_for(bridge.run_async(call), _ADVICE) if on_a_loop else call()
        if isinstance(result, typer.Exit | SystemExit):
            raise result
        if code := _exit_code(result):
            raise typer.Exit(code)
        return result

    if injected:
        # Typer sees only the rest. It would not evaluate their hints in a signature that is not the function's own.
        typed = [parameter for parameter in parameters if parameter.name not in injected]
        entry.__annotations__ = {one.name: one.annotation for one in typed if one.annotation is not one.empty}
        known = entry.__annotations__ = get_type_hints(entry, include_extras=True)
        shown = [one.replace(annotation=known.get(one.name, one.empty)) for one in typed]
        vars(entry)["__signature__"] = inspect.Signature(shown)
    return entry


def _is_service(parameter: inspect.Parameter, function: Callable[..., Any]) -> bool:
    """Whether it asks for a class that nobody could type, and is not declared as an argument or an option."""
    for hint in hints.types_of(parameter, function):
        cls = get_origin(hint) or hint
        if not isinstance(cls, type) or issubclass(cls, str | int | float | Enum | PurePath | typer.Context):
            continue
        if cls.__module__.partition(".")[0] not in _HOMES_OF_VALUES:
            marks = parameter.default, *hints.metadata_of(parameter, function)
            return not any(isinstance(one, ParameterInfo) for one in marks)
    return False


def _exit_code(result: object) -> int:
    if isinstance(result, bool) or not isinstance(result, int):
        return int(result is False)
    # A shell sees only the lowest byte, and would take 256 for success.
    return int(result) if 0 <= result <= 255 else 255
