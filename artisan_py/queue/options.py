"""A job's options: checked at dispatch, and stored with it."""

import difflib
import functools
import json
import operator
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any

from artisan_py.durations import Duration, seconds
from artisan_py.errors import ArtisanError, DispatchError, PayloadError, UnknownCodeError
from artisan_py.hints import annotated_names, fitted
from artisan_py.model.job import ALL_QUEUES

_LONGEST_QUEUE_NAME = 200
_STORED_BESIDE = ("occasion", "newer_fields", "spared_from", "has_steps", "has_secret_step", "gathered")
_NAMES_ELSEWHERE = {"retries": "tries", "max_retries": "tries", "max_tries": "tries", "queue_name": "queue"}


class Exponential:
    """A back-off that doubles with each failure, up to `max`. Jitter takes off up to half, to spread retries out."""

    def __init__(self, base: Duration, *, max: Duration = 3600, jitter: bool = True) -> None:
        self.base = seconds(base, "Exponential's base")
        self.max = seconds(max, "Exponential's max")
        self.jitter = jitter

    def delay(self, failures: int) -> float:
        longest: float = min(self.base * 2 ** min(failures - 1, 64), self.max)
        return longest * random.uniform(0.5, 1) if self.jitter else longest


QueueName = str | Enum
Backoff = Duration | Sequence[Duration] | Exponential


@dataclass(frozen=True, slots=True)
class Options:
    """None leaves the choice to the worker."""

    tries: int | None = None
    max_exceptions: int | None = None
    backoff: list[float] | dict[str, Any] | None = None
    timeout: float | None = None
    fail_on_timeout: bool = False
    delete_when_missing_models: bool = False
    keep_result: float | None = None
    keep_history: bool = True
    method: str | None = None
    """For a queued listener, which of its methods to call."""
    encrypted: bool = False
    watches_jobs: bool = False
    """Whether it is a queued listener's job for an event about another job."""

    @classmethod
    def load(cls, text: str | None) -> "Options":
        try:
            stored = json.loads(text or "{}")
            backoff = stored.get("backoff")
            stored["backoff"] = Exponential(**backoff) if isinstance(backoff, dict) else backoff
            checked = _check(stored, "the stored ")
            options = cls(
                **checked, method=stored.get("method") and str(stored["method"]), encrypted="encrypted" in stored
            )
        except (ValueError, TypeError, AttributeError, RecursionError, ArtisanError) as error:
            raise PayloadError(f"The job's options are corrupt: {error}") from None
        if unknown := stored.keys() - {*(field.name for field in fields(cls)), *_STORED_BESIDE}:
            raise UnknownCodeError(f"This release of artisan-py does not know the job's option `{min(unknown):.80}`.")
        return options

    def delay_after(self, failures: int, default: Sequence[float]) -> float:
        if isinstance(self.backoff, dict):
            return Exponential(**self.backoff).delay(failures)
        steps = self.backoff or default
        return steps[min(failures, len(steps)) - 1]


def _count(least: int) -> Callable[[Any, str], int]:
    def check(value: Any, name: str) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or value < least:
            raise DispatchError(f"{name} must be a whole number of at least {least}, not {value!r}.")
        return value

    return check


def _flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool):
        raise DispatchError(f"{name} must be True or False, not {value!r}.")
    return value


def _backoff(value: Any, name: str) -> list[float] | dict[str, Any]:
    if isinstance(value, Exponential):
        return vars(value)
    steps = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not steps:
        raise DispatchError(f"{name} is empty. Give it at least one duration.")
    return [seconds(step, name) for step in steps]


_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "tries": _count(0),
    "max_exceptions": _count(1),
    "backoff": _backoff,
    "timeout": seconds,
    "fail_on_timeout": _flag,
    "delete_when_missing_models": _flag,
    "keep_result": seconds,
    "keep_history": _flag,
}
_read = operator.attrgetter(*_CHECKS)
_ORDERING = ("priority", "priority_is_option", "fair_by", "debounce_for", "debounce_id", "debounce_max_wait")
NAMES = ("queue", "delay", *_CHECKS, "unique_id", "unique_for", "retry_until", *_ORDERING)


def _check(values: dict[str, Any], owner: str) -> dict[str, Any]:
    given = {name: values[name] for name in _CHECKS if values.get(name) is not None}
    return {name: _CHECKS[name](value, owner + name) for name, value in given.items()}


def dump_options(
    job: object, arguments: Sequence[object], method: str | None, encrypted: bool, watches: bool
) -> str | None:
    """The job's options as they are stored, or None if it sets none."""
    values = _read(job)
    if any(map(callable, values)):
        values = tuple(value(*fitted(value, arguments)) if callable(value) else value for value in values)
    try:
        return _dump(type(job).__name__, method, encrypted, watches, *values)
    except TypeError:  # A list as back-off cannot be the key of a cache.
        return _dump.__wrapped__(type(job).__name__, method, encrypted, watches, *values)


@functools.lru_cache(maxsize=1024, typed=True)
def _dump(owner: str, method: str | None, encrypted: bool, watches: bool, *values: object) -> str | None:
    options = Options(
        **_check(dict(zip(_CHECKS, values, strict=True)), f"{owner}."),
        method=method,
        encrypted=encrypted,
        watches_jobs=watches,
    )
    chosen = {one.name: value for one in fields(options) if (value := getattr(options, one.name)) is not one.default}
    return json.dumps(chosen, separators=(",", ":")) if chosen else None


def queue_name(name: object) -> str:
    """A name that `--queue=a,b` can spell. An enum's member stands for its value if that is text, or else its name."""
    if isinstance(name, Enum):
        name = name.value if isinstance(name.value, str) else name.name
    if isinstance(name, str) and name.isprintable() and "," not in name and len(name) <= _LONGEST_QUEUE_NAME:
        plain = str.strip(name)
        if plain and plain != ALL_QUEUES:
            return plain
    raise DispatchError(
        f"{name!r:.250} cannot be a queue's name. It must be text of 1 to {_LONGEST_QUEUE_NAME} printable characters, "
        f"without a comma, and not {ALL_QUEUES}."
    )


def queue_list(text: QueueName) -> tuple[str, ...]:
    """The queues in a flag such as `--queue=high, low`."""
    if isinstance(text, Enum):
        return (queue_name(text),)
    names = [name.strip() for name in text.split(",") if name.strip()] or [text]
    return tuple(dict.fromkeys(name if name == ALL_QUEUES else queue_name(name) for name in names))


def check_relations(cls: type) -> None:
    given = vars(cls).get("with_relations", {})
    if not isinstance(given, Mapping) or not all(
        isinstance(model, type) and isinstance(names, list | tuple) for model, names in given.items()
    ):
        raise DispatchError(f'{cls.__name__}.with_relations must map models to lists, as in {{Note: ["author"]}}.')


def refuse_misspelt_options(cls: type) -> None:
    """A class attribute that is nearly an option would otherwise be ignored without a word."""
    for name, value in list(vars(cls).items()):
        is_setting = isinstance(value, str | float | int | Sequence | Exponential | Enum) and name[0].islower()
        if not is_setting or name in NAMES or name in annotated_names(cls):
            continue
        near = _NAMES_ELSEWHERE.get(name) or next(iter(difflib.get_close_matches(name.lower(), NAMES, 1, 0.85)), None)
        if near:
            raise DispatchError(
                f"{cls.__name__}.{name} is not an option. Did you mean `{near}`? "
                "If the attribute is your own, give it a type annotation."
            )
