"""What a model observer inherits, and how its arguments travel when it is queued."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from artisan_py.orm.model_changes import DeletedRow


class Observer:
    """Has any of `created`, `updated` and `deleted`. The hint of the first parameter names the model."""

    __slots__ = ()


class Change(NamedTuple):
    old: Any
    new: Any


Changes = dict[str, Change]
"""The columns that an update changed, by attribute name. `updated` may take it as its second parameter."""


def to_stored(method: str, arguments: Sequence[Any]) -> Sequence[object]:
    """A worker could not load a deleted model, so its columns travel instead of its key."""
    return [DeletedRow.of(arguments[0])] if method == "deleted" else arguments


def from_stored(arguments: Sequence[object]) -> list[object]:
    return [each.as_model() if isinstance(each, DeletedRow) else each for each in arguments]
