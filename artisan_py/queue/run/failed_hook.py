"""The job that calls `failed` when the worker that owed the call has died. It is bounded as any job is."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from artisan_py import context, runtime
from artisan_py.errors import JobFailedError, UnknownCodeError
from artisan_py.model.job import Claim
from artisan_py.queue.job import Job
from artisan_py.queue.run.handler import handler_for
from artisan_py.queue.run.run import Run, run_of
from artisan_py.storage.reports.job import find_job
from artisan_py.storage.schema import DESCRIPTION


@dataclass
class CallFailedHook(Job):
    failed_job: int

    def handle(self) -> None:
        app, own = runtime.application(), run_of(self)
        job = find_job(app.database, self.failed_job)
        if job is None or job.state != "failed":
            return  # It was retried or forgotten meanwhile.
        described = {name: getattr(job, name) for name in DESCRIPTION if name in Claim._fields}
        claim = Claim(0.0, job.id, attempts=job.attempts or 0, **described)
        run = _HookRun(claim, own)
        own.has_secrets = run.handler.options.encrypted
        try:
            if claim.context:
                context.restore(claim.context)
            app.queue.performer.call_failed_hook(run, JobFailedError(job.error))
        except UnknownCodeError:
            own.hopeless = run.job is None  # Then it waits for a newer worker.
            raise


class _HookRun(Run):
    def __init__(self, claim: Claim, outer: Run) -> None:
        super().__init__(claim)
        self.handler, self._outer = handler_for(claim.name, claim.options), outer

    def session(self) -> Session:
        return self._outer.session()
