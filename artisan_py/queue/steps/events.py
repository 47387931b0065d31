"""Events that wake jobs: their marker, and how they are stored."""

import json
import re
import secrets
from datetime import timedelta
from typing import Any, ClassVar
from uuid import UUID

from artisan_py import payload
from artisan_py.durations import Duration, seconds
from artisan_py.errors import DispatchError
from artisan_py.model.guards import key_number
from artisan_py.model.steps import WakeEvent
from artisan_py.queue.job import ShouldQueue
from artisan_py.queue.middleware.without_overlapping import normalised


class ShouldWakeJobs:
    """Marks an event that jobs can `wait_for`. It is stored in its dispatcher's transaction."""

    __slots__ = ()

    wake_for: ClassVar[Duration] = timedelta(days=7)
    """For how long it is kept for a job that only comes to wait for it later."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if issubclass(cls, ShouldQueue):
            raise DispatchError(f"ShouldWakeJobs does nothing on {cls.__name__}. Give it to the event that is awaited.")

    def wake_id(self) -> object:
        """What the event is about, such as an order's id: a number, a text, a UUID, or a tuple of them."""
        raise DispatchError(f"{type(self).__name__} has ShouldWakeJobs, so it needs a `wake_id` method.")


def to_store(event: ShouldWakeJobs, references: payload.Refer) -> WakeEvent:
    name = type(event).__name__
    text = payload.encode(event, references, name=name)  # First, since it gives new models their ids.
    subject, lifetime = (one() if callable(one) else one for one in (event.wake_id, event.wake_for))
    parts = parts_of(subject, f"{name}.wake_id")
    keys = [wake_key(cls, parts) for cls in type(event).__mro__ if is_awaitable(cls)]
    return WakeEvent(keys, secrets.randbits(63), text, seconds(lifetime, f"{name}.wake_for"))


def is_awaitable(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, ShouldWakeJobs) and cls is not ShouldWakeJobs


def parts_of(subject: object, what: str) -> list[str]:
    """As in a key, 7 and "7" are the same: an id from a webhook must meet the one from the database."""
    spelt: Any = normalised(subject)
    parts = list(spelt) if type(spelt) is tuple else [spelt]
    if not parts or not all(isinstance(part, str) for part in parts):
        raise DispatchError(f"{what} must be a number, a text, a UUID or a tuple of them, not {subject!r:.100}.")
    return parts


def first_name(cls: type) -> str:
    """A class that is renamed, and declares its `aliases`, still reaches the jobs that wait under its old name."""
    return payload.key_names(cls)[0]


def wake_key(cls: type, parts: list[str]) -> int:
    spelt = (str(UUID(part)) if re.fullmatch("[0-9a-fA-F]{32}", part) else part for part in parts)
    return key_number(json.dumps(["wake", first_name(cls), *spelt]))
