"""What the fakes share: choosing what to fake, and saying what was dispatched when an assertion fails."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from artisan_py.errors import DispatchError
from artisan_py.events.listener import describe
from artisan_py.hints import is_function
from artisan_py.orm import internals
from artisan_py.payload.shapes import shape_of

Check = Callable[..., object]
_MOST_SHOWN = 20
_LONGEST_SHOWN = 300


def typed(wanted: Any, check: Check | None) -> tuple[list[Any], Check | None]:
    """What an assertion is about, and its check. A function alone is a check of the classes in its hint."""
    for function in (wanted, check):
        if inspect.iscoroutinefunction(function) and is_function(function):
            raise DispatchError(f"The check {name_of(function)} is async, so it would always pass. Make it plain.")
    if not is_function(wanted):
        return [wanted], check
    if not (classes := describe(wanted).hinted_events()):
        raise DispatchError(
            f"The check {name_of(wanted)} does not say what it is about. Hint its parameter with a class, "
            "or pass the class before it."
        )
    return classes, wanted if check is None else lambda subject: wanted(subject) and check(subject)


def subject_of(wanted: object, check: Check | None, noun: str) -> str:
    named, check = typed(wanted, check)
    return f"[{' | '.join(map(name_of, named))}] {noun}" + (" that passes the check" if check else "")


def as_list(given: object) -> list[Any]:
    return list(given) if isinstance(given, list | tuple | set | frozenset) else [given]


def name_of(wanted: object) -> str:
    return wanted if isinstance(wanted, str) else getattr(wanted, "__name__", None) or show(wanted)


def show(value: object) -> str:
    """A value with its fields, even if its class has no `__repr__`. Showing never queries a database."""
    if state := internals.state_of(value):
        return f"{type(value).__name__}({', '.join(map(repr, state.identity or ()))})"
    if type(value) in (list, tuple):
        return f"[{', '.join(map(show, value))}]"  # type: ignore[call-overload]
    kind = type(value)
    has_fields = hasattr(kind, "__dataclass_fields__") or hasattr(kind, "handle") or kind.__repr__ is object.__repr__
    if not has_fields or isinstance(value, type):
        return repr(value)[:_LONGEST_SHOWN]
    shown = (f"{name}={_show_field(field)}" for name, field in fields_of(value).items())
    return f"{kind.__name__}({', '.join(shown)})"[:_LONGEST_SHOWN]


def _show_field(value: object) -> str:
    return show(value) if internals.state_of(value) else repr(value)


def fields_of(value: object) -> dict[str, object]:
    return dict(shape_of(type(value)).read(value))


def expect_times(found: int, times: int | None, subject: str, verb: str, listing: Callable[[], str]) -> None:
    """`times` None means at least once. `subject` is as in "[NoteArchived] event"."""
    __tracebackhide__ = True
    if found == times or (times is None and found):
        return
    if times is None:
        problem = f"The expected {subject} was not {verb}."
    elif times == 0:
        problem = f"The unexpected {subject} was {verb}."
    else:
        problem = f"The expected {subject} was {verb} {_times(found)} instead of {_times(times)}."
    raise AssertionError(f"{problem}\n{listing()}")


def split_check(check: Check | int | None) -> tuple[Check | None, int | None]:
    """As in Laravel, the second argument of an assertion is a predicate or a count."""
    if isinstance(check, int) and not isinstance(check, bool):
        return None, check
    if check is not None and not callable(check):
        raise DispatchError(f"An assertion takes a function or a count as its second argument, not {check!r}.")
    return check, None


def listing(lines: Sequence[str], verb: str) -> str:
    if not lines:
        return f"Nothing was {verb}."
    more = [f"... and {len(lines) - _MOST_SHOWN} more"] if len(lines) > _MOST_SHOWN else []
    return "\n  ".join([f"{verb.capitalize()}:", *lines[:_MOST_SHOWN], *more])


def _times(count: int) -> str:
    return f"{count} time{'s' * (count != 1)}"
