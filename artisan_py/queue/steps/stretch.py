"""One run of a job with steps, from its claim to its end or its next suspension."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NoReturn

from artisan_py import payload, runtime
from artisan_py.errors import StepError
from artisan_py.model.outcome import Outcome
from artisan_py.model.returned import Returned
from artisan_py.model.steps import FOR_EVER, SUSPENDED, Kind, Step, has_steps
from artisan_py.orm.caller import tracking
from artisan_py.orm.fair_lock import FairLock
from artisan_py.orm.job import checkpoints
from artisan_py.queue.run.run import Run, Suspended
from artisan_py.storage.jobs.transitions import Transitions

MOST_STEPS = 50_000
LONGEST_NAME = 200

_inside: ContextVar[tuple[object, str] | None] = ContextVar("artisan_step", default=None)


class Stretch:
    def __init__(self, run: Run) -> None:
        self.run, self.queue = run, runtime.application().queue
        self.is_stored = run.job_id is not None
        """A job that runs in its dispatcher never resumes."""
        self._known: dict[str, Step] | None = None if self.is_stored and has_steps(run.claim.options) else {}
        self._used: set[str] = set()
        self._turn, self._is_over = FairLock(), False
        self._current: str | None = None
        """The step that has the turn. A `gather` runs the job's code too, if it is given a generator."""
        self.now = run.now
        if not run.entered:
            self._commit_prelude()

    @contextmanager
    def step(self, name: str, kind: Kind) -> Iterator[Step]:
        """The step as it is stored, or a new one. No other step of the job runs meanwhile."""
        if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
            raise StepError(f"A step's name is text of 1 to {LONGEST_NAME} printable characters, not {name!r:.250}.")
        if (outer := _inside.get()) and outer[0] is self and outer[1] == self._current:
            raise StepError(f"The step [{name}] is inside the step [{outer[1]}]. Steps do not nest.")
        if kind != "run" and not self.is_stored:
            raise StepError(
                f"The step [{name}] would suspend {self.run.name}, but that runs synchronously and has no queue to "
                f"wait in. Dispatch a job that uses `{kind}` with QUEUE_CONNECTION=database."
            )
        self._turn.take()
        try:
            step = self._begin(name, kind)
            _inside.set((self, name))
            self._current = name
            try:
                yield step
            finally:
                _inside.set(outer)
                self._current = None
                if not (self._known and name in self._known):
                    self._used.discard(name)  # It raised and left nothing, so it may be tried again.
        finally:
            self._turn.give_back()

    def is_new(self, step: Step) -> bool:
        return step.name not in self._steps()

    def is_last(self, step: Step) -> bool:
        """Steps that newer code has put in front of it do not count, though they were stored later."""
        return all(one.name in self._used for one in self._steps().values() if one.position > step.position)

    def require_clean_slate(self, step: Step) -> None:
        """Call it before a step does anything."""
        run = self.run
        if run.held or (run.opened_session and checkpoints.has_writes(run.opened_session)):
            what = "dispatched" if run.held else "written"
            raise StepError(
                f"{run.name} has {what} outside a step, before the step [{step.name}], and would do so again each time "
                "it resumes. Move that into a `steps.run`."
            )
        if run.opened_session and tracking.is_explicit(run.opened_session):
            raise StepError(f"The step [{step.name}] commits by itself, so it cannot be inside `DB.transaction()`.")
        if run.is_stopping():
            self._go_back(None, "handed back")

    def save(self, step: Step, also: Callable[[Transitions], object] | None = None) -> Step:
        """Commit the step with what the job has written and dispatched."""
        run, known = self.run, self._steps()
        if self.is_stored:
            self._store(step, also)
        elif run.held or run.opened_session:
            run.session().commit()
        checkpoints.forget_commits(run)
        known[step.name] = step
        return step

    def suspend(self, step: Step) -> NoReturn:
        if self.run.outcome is None:
            self.run.suspension = step
            self.run.claim = self.run.claim._replace(options=_with_steps(self.run.claim.options))
        delay = FOR_EVER if step.due_at is None else min(max(step.due_at - self.now(), 0.0), FOR_EVER)
        self._go_back(delay, f"{SUSPENDED}[{step.name}]")

    def leave(self) -> NoReturn:
        """With the outcome that the job has asked for."""
        self._go_back(None, None)

    def _commit_prelude(self) -> None:
        """What middleware and listeners have done before `handle` is meant for each stretch, and is no step's."""
        run, session = self.run, self.run.opened_session
        if (run.held or (session and checkpoints.has_writes(session))) and not tracking.is_explicit(run.session()):
            run.session().commit()
        checkpoints.forget_commits(run)

    def _go_back(self, delay: float | None, reason: str | None) -> NoReturn:
        """The outcome is set first, so that code which catches even this cannot go on as if nothing had happened."""
        run, self._is_over = self.run, True
        if run.outcome is None:
            run.outcome, run.delay, run.reason = Outcome.RELEASED, delay, reason
        run.discard_writes()
        raise Suspended

    def _begin(self, name: str, kind: Kind) -> Step:
        if self._is_over:
            raise Suspended
        if self.run.held is None:
            raise StepError(f"The step [{name}] comes after the end of {self.run.name}. Steps belong in `handle`.")
        known = self._steps()
        if name in self._used:
            advice = "Give this wait a `name=`." if kind == "wait_for" else "In a loop, put the item into the name."
            raise StepError(f"{self.run.name} has used the name [{name}] for two steps. {advice}")
        step = known.get(name) or Step(len(known), name, kind, self.now())
        if step.kind != kind:
            raise StepError(f"The step [{name}] is stored as a `{step.kind}`, but is now a `{kind}`. Rename it.")
        if step.position >= MOST_STEPS:
            raise StepError(
                f"The step [{name}] is one too many: a job has at most {MOST_STEPS:,}. Do more in each step, or "
                "dispatch a new job for the rest."
            )
        self._used.add(name)
        return step

    def _steps(self) -> dict[str, Step]:
        if self._known is None:
            store, job_id = self.queue.store, self.run.claim.id
            steps = store.database.read(lambda connection: store.steps.journal.read(connection, job_id))
            self._known = {step.name: step for step in steps}
            if steps:
                self.run.claim = self.run.claim._replace(options=_with_steps(self.run.claim.options))
        return self._known

    def _store(self, step: Step, also: Callable[[Transitions], object] | None) -> None:
        run, claim, journal = self.run, self.run.claim, self.queue.store.steps.journal
        is_progress = step.finished_at is not None and step.error is None
        if not has_steps(claim.options):
            claim = claim._replace(options=_with_steps(claim.options))
        if step.result and payload.has_secret(Returned.load(step.result).value):
            claim = claim._replace(options=_marked(claim.options, "has_secret_step"))
        if is_progress and (claim.exceptions or claim.crashes or claim.interruptions):
            claim = claim._replace(exceptions=0, crashes=0, interruptions=0)
        marks = claim is not run.claim

        def record(transitions: Transitions) -> None:
            journal.write(transitions.connection, claim, run.worker_id, step, marks)
            if also:
                also(transitions)

        alone = None if also else partial(journal.commit, marks=marks)
        try:
            checkpoints.commit(run, self.queue.store, record, alone)
        except BaseException:
            self._known = None  # The commit may have got through, though its answer did not.
            raise
        run.claim = claim


def _with_steps(options: str | None) -> str | None:
    return options if has_steps(options) else _marked(options, "has_steps")


def _marked(options: str | None, mark: str) -> str:
    return json.dumps(json.loads(options or "{}") | {mark: True})
