"""What a job asked of the queue, when a test calls its `handle` directly."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from artisan_py.durations import Delay, seconds_until
from artisan_py.errors import DispatchError
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome
from artisan_py.payload import class_name
from artisan_py.queue.job import ShouldQueue
from artisan_py.queue.run.run import Run, active_runs

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True


@contextmanager
def fake_queue_interactions(job: ShouldQueue, *, attempts: int = 1) -> Iterator["QueueInteractions"]:
    """Record the job's `release`, `delete` and `fail`. `attempts` is what its `attempts()` says."""
    if not isinstance(job, ShouldQueue):
        raise DispatchError(f"fake_queue_interactions takes an instance of a job or a queued listener, not {job!r}.")
    run = Run(Claim(0.0, 0, "", class_name(type(job)), "", attempts=attempts))
    run.entered = True
    active_runs[id(job)] = run
    try:
        yield QueueInteractions(run)
    finally:
        active_runs.pop(id(job), None)


class QueueInteractions:
    def __init__(self, run: Run) -> None:
        self._run = run

    def assert_released(self, delay: Delay | None = None) -> None:
        self._expect(self._run.outcome is Outcome.RELEASED, "to be released")
        if delay is not None:
            wanted = seconds_until(delay, "The delay")
            # A delay given as a moment was measured twice, a little apart.
            slack = 1.0 if hasattr(delay, "tzinfo") else 0.0
            self._expect(math.isclose(self._run.delay or 0, wanted, abs_tol=slack), f"to be released for {wanted:g} s")

    def assert_not_released(self) -> None:
        self._expect(self._run.outcome is not Outcome.RELEASED, "not to be released")

    def assert_deleted(self) -> None:
        self._expect(self._run.outcome is Outcome.DONE, "to be deleted")

    def assert_not_deleted(self) -> None:
        self._expect(self._run.outcome is not Outcome.DONE, "not to be deleted")

    def assert_failed(self) -> None:
        self._expect(self._run.outcome is Outcome.FAIL, "to fail")

    def assert_failed_with(self, error: type[BaseException] | BaseException | str) -> None:
        """An exception's class, an exception with the same class and text, or the text."""
        actual = self._run.error
        if isinstance(error, type):
            same = isinstance(actual, error)
        else:
            same = actual is not None and str(actual) == str(error) and isinstance(error, str | type(actual))
        self._expect(same, f"to fail with {error!r}")

    def assert_not_failed(self) -> None:
        self._expect(self._run.outcome is not Outcome.FAIL, "not to fail")

    def _expect(self, holds: bool, expectation: str) -> None:
        run = self._run
        happened = {
            Outcome.RELEASED: f"was released for {run.delay or 0:g} s",
            Outcome.DONE: "was deleted",
            Outcome.FAIL: f"failed with {run.error!r}",
            None: "was neither released, deleted nor failed",
        }
        if not holds:
            raise AssertionError(f"{run.name} was expected {expectation}, but it {happened[run.outcome]}.")
