"""The step that queues jobs and waits for their results."""

from collections.abc import Iterable

from artisan_py.errors import JobFailedError, StepError
from artisan_py.model.job import NewJob
from artisan_py.model.returned import Returned
from artisan_py.model.steps import ChildState, Step, gather_key
from artisan_py.queue.job import Job, ShouldBeUnique
from artisan_py.queue.steps.stretch import Stretch
from artisan_py.storage.jobs.failed import FailedJobs
from artisan_py.storage.steps.gathering import GatheredJob


def finish(stretch: Stretch, step: Step, jobs: Iterable[Job]) -> Step:
    """Returns the step with its results, unless it suspends the job or raises."""
    if step.result is not None:
        return step
    if step.error is not None and not stretch.is_last(step):
        raise JobFailedError(step.error)  # The job has caught this before, and later steps build on that.
    stretch.require_clean_slate(step)
    store, parent_id = stretch.queue.store, stretch.run.claim.id
    gathering = store.steps.gathering
    waiting = step._replace(wake_key=gather_key(parent_id), finished_at=None, error=None)

    def children() -> list[GatheredJob]:
        return store.database.read(lambda connection: gathering.read(connection, parent_id, step.position))

    if stretch.is_new(step):
        if rows := _rows(stretch, step, jobs):
            stretch.save(waiting, lambda transitions: gathering.queue(transitions, parent_id, step.position, rows))
            stretch.suspend(waiting)
    elif step.error is not None:
        FailedJobs(store).retry([child.child_id for child in children() if child.state == ChildState.FAILED])
    found = children()
    if any(child.state == ChildState.PENDING for child in found):
        stretch.suspend(waiting)
    ended = waiting._replace(wake_key=None, finished_at=stretch.now())
    if errors := [child.error for child in found if child.error]:
        error = f"In the step [{step.name}], {len(errors):,} of {len(found):,} jobs did not finish. {errors[0]}"
        stretch.save(ended._replace(error=error))
        raise JobFailedError(error)
    return stretch.save(
        ended._replace(result=_joined(stretch, step, [Returned.load(child.result or "") for child in found])),
        lambda transitions: gathering.drop(transitions.connection, parent_id, step.position),
    )


def _rows(stretch: Stretch, step: Step, jobs: Iterable[Job]) -> list[NewJob]:
    if not isinstance(jobs, Iterable):
        raise StepError(f"The step [{step.name}] takes a list of jobs, not one {type(jobs).__name__}.")
    composer, rows = stretch.queue.real_receiver.composer(), []
    for job in jobs:
        if not isinstance(job, Job):
            raise StepError(
                f"The step [{step.name}] gathers jobs, as in `Resize(photo)` or `resize.job(photo)`, not {job!r:.100}."
            )
        if isinstance(job, ShouldBeUnique) or getattr(job, "debounce_for", None) is not None:
            raise StepError(
                f"The step [{step.name}] cannot gather {type(job).__name__}: a unique or debounced job may be dropped "
                "for its twin, and would then have no result."
            )
        rows.append(composer.job(job, None).with_options(gathered=True))
    return rows


def _joined(stretch: Stretch, step: Step, values: list[Returned]) -> str:
    if lost := next((value.error for value in values if value.error), None):
        raise StepError(f"The step [{step.name}] cannot finish. {lost}")
    encrypted = stretch.run.handler.options.encrypted or any(value.encrypted for value in values)
    return stretch.queue.cipher.seal(f"[{','.join(map(stretch.queue.cipher.unseal, values))}]", encrypted)
