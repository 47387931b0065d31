"""What the transitions of jobs mean for steps."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from artisan_py.model.job import NewJob
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.model.steps import gather_key, has_steps, is_gathered, marks_of
from artisan_py.storage.steps.gathering import Gathering
from artisan_py.storage.steps.journal import Journal
from artisan_py.storage.steps.waking import Waking

if TYPE_CHECKING:
    from artisan_py.storage.jobs.store import JobStore
    from artisan_py.storage.jobs.transitions import Transitions


class StepStore:
    def __init__(self, store: "JobStore") -> None:
        self._keeps_history = store.settler.history is not None
        self.journal = Journal(store.database, store.settler)
        self.waking, self.gathering = Waking(store), Gathering(store.database)

    def follow(self, transitions: "Transitions", settled: Sequence[Settlement]) -> None:
        """For outcomes that are stored, of jobs that have steps or are gathered."""
        connection, ended = transitions.connection, [one for one in settled if not one.goes_back]
        if suspended := [(one.claim, one.suspension) for one in settled if one.suspension]:
            self.journal.write_suspended(connection, suspended)
            self.waking.look_back(
                transitions, [(claim.id, step.wake_key) for claim, step in suspended if step.wake_key]
            )
        given_up = (one.claim for one in ended if one.is_cancelled or one.outcome is Outcome.SKIPPED)
        if parent_ids := [claim.id for claim in given_up if has_steps(claim.options)]:
            transitions.orphans = (*transitions.orphans, *self.gathering.cancel(transitions, parent_ids))
        if children := [one for one in ended if is_gathered(one.claim.options)]:
            self.waking.nudge(transitions, list(map(gather_key, self.gathering.report(connection, children))))
        self.journal.forget(connection, [one.claim.id for one in ended if self._leaves_no_steps(one)])

    def before_retry(self, transitions: "Transitions", jobs: Sequence[NewJob], ids: Sequence[int]) -> list[NewJob]:
        """A job that was suspended is due at once, since what it waits for may have come meanwhile."""
        gathered = [job_id for job_id, job in zip(ids, jobs, strict=True) if is_gathered(job.options)]
        self.gathering.reopen(transitions.connection, gathered)
        return [job._replace(delay=0.0) if has_steps(job.options) else job for job in jobs]

    def _leaves_no_steps(self, ended: Settlement) -> bool:
        """Otherwise they go with its record. A job that can be retried needs them in any case."""
        marks, can_be_retried = marks_of(ended.claim.options), ended.outcome is Outcome.FAIL or ended.is_halted
        if can_be_retried or not (marks and marks.has_steps):
            return False
        return marks.has_secret_step or not (self._keeps_history and marks.keep_history)
