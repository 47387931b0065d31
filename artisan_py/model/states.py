"""The states of a job, as users see them."""

from typing import Literal

JobState = Literal["ready", "delayed", "waiting", "running", "done", "failed", "cancelled"]

QUEUED: tuple[JobState, ...] = ("ready", "delayed", "waiting", "running")
"""Of a job that has not ended."""
LISTED: tuple[JobState, ...] = ("running", "ready", "waiting", "delayed", "failed")
"""In the order of a listing, where a cancelled job counts as failed."""
