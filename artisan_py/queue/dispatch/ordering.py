"""The options that say who goes first: a job's priority, its group and its debounce, as they are at dispatch."""

import json
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any, NamedTuple

from artisan_py.errors import DispatchError
from artisan_py.model.guards import key_number
from artisan_py.model.records import storable
from artisan_py.queue.encryption import Cipher
from artisan_py.queue.job import ShouldBeEncrypted, ShouldBeUnique
from artisan_py.queue.middleware.without_overlapping import key_text, numbers_of

_LARGEST_PRIORITY = 2**31 - 1
_LONGEST_GROUP = 200

Evaluate = Callable[[Any], Any]
"""Gives an option's value, where the option may be a method."""


class Rank(NamedTuple):
    """A plain job has neither part, and any other has both."""

    priority: int | None = None
    fair_group: str | None = None


PLAIN = Rank()


def rank_of(job: Any, given: object, evaluate: Evaluate, cipher: Cipher) -> Rank:
    """`given` is the priority that the dispatch names."""
    priority = _own_priority(job, evaluate) if given is None else _checked(given, "The priority")
    _refuse_field_name(job, "fair_by")
    group = _group(job, evaluate(job.fair_by), cipher)
    return Rank(priority, group) if priority or group else PLAIN


def refuse_what_debounce_excludes(job: Any) -> None:
    name = type(job).__name__
    _refuse_field_name(job, "debounce_id")
    if isinstance(job, ShouldBeUnique):
        raise DispatchError(f"{name} cannot be both unique, which keeps the first twin, and debounced, the last.")
    if job.delay:
        raise DispatchError(f"{name}.delay would be ignored: a debounced job waits for its `debounce_for`.")


def _refuse_field_name(job: Any, option: str) -> None:
    """It would be taken as a constant, the same for all jobs."""
    value = getattr(type(job), option, None)
    if isinstance(value, str) and hasattr(job, value):
        raise DispatchError(
            f"{type(job).__name__}.{option} is the text {value!r}, and not that attribute. "
            f"Make it a method, or for @job a function: `{option}=lambda job: job.{value}`."
        )


def _own_priority(job: Any, evaluate: Evaluate) -> int:
    cls, is_option = type(job), job.priority_is_option
    is_field = "priority" in getattr(job, "__dict__", ()) or isinstance(
        getattr(cls, "priority", None), MemberDescriptorType
    )
    if is_option is False or not (is_field or hasattr(cls, "priority")) or (value := job.priority) is None:
        return 0
    advice = f"If it is the job's own data, add `priority_is_option = False` to {cls.__name__}."
    if is_field and not is_option:
        if not isinstance(value, int):
            return 0
        raise DispatchError(
            f"{cls.__name__}.priority is a field, and also the option that says which job goes first. {advice} "
            "If higher values are to go first, add `priority_is_option = True`."
        )
    value = evaluate(value)
    return 0 if value is None else _checked(value, f"{cls.__name__}.priority", "" if is_option else f" {advice}")


def _checked(value: object, name: str, advice: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, int) or abs(value) > _LARGEST_PRIORITY:
        raise DispatchError(
            f"{name} must be a whole number between -{_LARGEST_PRIORITY:,} and {_LARGEST_PRIORITY:,}, "
            f"not {value!r:.100}.{advice}"
        )
    return int(value)


def _group(job: Any, value: object, cipher: Cipher) -> str:
    """As people read it. A number tells apart those that cannot be shown whole."""
    if value is None or value == "":
        return ""
    owner = f"{type(job).__name__}.fair_by"
    parts = [key_text(part, owner) for part in value] if isinstance(value, tuple) else [key_text(value, owner)]
    if isinstance(job, ShouldBeEncrypted):
        return f"(encrypted) #{numbers_of(json.dumps(['group', *parts]), job, cipher)[0] % 2**64:016x}"
    whole = ":".join(parts)
    shown = storable(whole, _LONGEST_GROUP)
    is_unmistakable = shown == whole and (len(parts) == 1 or whole.count(":") < len(parts))
    return shown if is_unmistakable else f"{shown} #{key_number(json.dumps(parts)) % 2**64:016x}"
