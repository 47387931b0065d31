"""The states of a job, as users see them."""

from typing import Literal

JobState = Literal["ready", "delayed", "waiting", "running", "done", "skipped", "cleared", "failed", "cancelled"]

QUEUED: tuple[JobState, ...] = ("ready", "delayed", "waiting", "running")
"""Of a job that has not ended."""
IN_HISTORY: tuple[JobState, ...] = ("done", "skipped", "cleared")
LISTED: tuple[str, ...] = ("running", "ready", "waiting", "delayed", "linked", "failed", "cancelled", *IN_HISTORY)
"""In the order of a listing. A linked job waits in a chain, and has no id yet."""
EVERY_STATE = "all"
