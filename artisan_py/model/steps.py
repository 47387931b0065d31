"""A job's steps as they are stored, and the events that wake suspended jobs."""

import functools
from enum import IntEnum
from typing import Literal, NamedTuple

from artisan_py.model import records
from artisan_py.model.guards import key_number

Kind = Literal["run", "sleep", "wait_for", "gather"]

SUSPENDED = "suspended at "
"""How the reason on a suspended job's row begins."""
FOR_EVER = 100 * 365 * 86400.0
"""The delay of a job that is suspended with no timeout."""


class Step(NamedTuple):
    position: int
    name: str
    kind: Kind
    started_at: float
    finished_at: float | None = None
    due_at: float | None = None
    """The end of a sleep, or a wait's timeout."""
    woken_at: float | None = None
    wake_key: int | None = None
    awaits: str | None = None
    """The event, as people read it."""
    event_token: int | None = None
    """The event that it gave, which no other step of the job gets."""
    result: str | None = None
    error: str | None = None
    """Why a gather raised."""


class WakeEvent(NamedTuple):
    wake_keys: list[int]
    """One for its class, and one for each base that a job may wait for."""
    token: int
    payload: str
    seconds: float


class ChildState(IntEnum):
    PENDING = 0
    DONE = 1
    FAILED = 2  # or cancelled with its parent, whose retry takes it along
    DROPPED = 3


class Marks(NamedTuple):
    """What a job's stored options say about steps. They go wherever its row goes, and cost other jobs no column."""

    has_steps: bool = False
    gathered: bool = False
    keep_history: bool = True
    has_secret_step: bool = False
    """Whether a step's result holds a secret in clear, which history must not keep."""


@functools.lru_cache(maxsize=1024)
def marks_of(options: str | None) -> Marks | None:
    """None for a job that has nothing to do with steps."""
    try:
        marks = records.load(Marks, options or "{}")
    except records.UNREADABLE:
        return None
    return marks if marks.has_steps or marks.gathered else None


def has_steps(options: str | None) -> bool:
    return bool((marks := marks_of(options)) and marks.has_steps)


def is_gathered(options: str | None) -> bool:
    return bool((marks := marks_of(options)) and marks.gathered)


def is_never(due_in: float | None) -> bool:
    """Whether a delay stands for no timeout at all."""
    return due_in is not None and due_in > FOR_EVER / 2


def gather_key(parent_id: int) -> int:
    return key_number(f"gather:{parent_id}")
