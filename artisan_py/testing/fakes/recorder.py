"""What `Queue.fake` and `Bus.fake` have in common: they check each job as a dispatch would, and keep it in a list."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, cast

from artisan_py.errors import DispatchError
from artisan_py.events.listener import describe
from artisan_py.hints import is_function
from artisan_py.model.guards import Guards
from artisan_py.model.job import NewJob
from artisan_py.orm.models import Snapshots
from artisan_py.queue.dispatch.receiver import Receiver
from artisan_py.queue.flows.pending import PendingBatch, PendingChain, without_none
from artisan_py.queue.job import Job, ShouldQueue
from artisan_py.queue.manager import QueueManager, active_fakes
from artisan_py.testing.fakes import assertions
from artisan_py.testing.fakes.assertions import Check, name_of, show
from artisan_py.testing.fakes.fake import Fake

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True

_ids = itertools.count(1)


@dataclass
class Recorded:
    job: object
    row: NewJob
    arguments: Sequence[object] | None = None
    """For a queued listener, what its method would get."""
    chain: Sequence[object] = ()
    """The links after it."""
    is_sync: bool = False
    options: Mapping[str, object] = field(default_factory=dict)
    """The `queue`, `delay` and `priority` that its dispatch was given."""
    id: int = field(default_factory=_ids.__next__)

    def passes(self, check: Check) -> bool:
        """As in Laravel, the check reads the dispatch's options from the job, which is then left as it was."""
        if self.arguments is not None:
            return bool(check(*self.arguments))
        attributes = getattr(self.job, "__dict__", {})
        own = {name: attributes[name] for name in self.options if name in attributes}
        attributes.update(self.options)
        try:
            return bool(check(self.job))
        finally:
            for name in self.options:
                del attributes[name]
            attributes.update(own)

    def __str__(self) -> str:
        what = show(self.job) if self.arguments is None else f"{name_of(type(self.job))} for {show(self.arguments)}"
        where = "synchronously" if self.is_sync else f"on [{self.row.queue}]"
        delay = f" in {self.row.delay:g} s" if self.row.delay else ""
        return f"{what} {where}{delay}" + (f", then {show(self.chain)}" if self.chain else "")


class Recorder(Fake):
    """A job is given as its class, its `@job` function, an instance with the same fields, or a check with its hint."""

    verb: ClassVar[str]

    def __init__(self, only: object, except_: object) -> None:
        self._only = None if only is None else tuple(map(_class_of, assertions.as_list(only)))
        self._except = () if except_ is None else tuple(map(_class_of, assertions.as_list(except_)))
        self.recorded: list[Recorded] = []
        self._chains: list[PendingChain] = []
        self._batches: list[PendingBatch] = []
        self._unique: set[int] = set()
        self._snapshots = Snapshots()
        super().__init__(only)

    def receiver(self, queue: QueueManager) -> Receiver:
        from artisan_py.testing.fakes.receiver import FakeReceiver

        for fake in active_fakes:
            fake.refuse_outside_a_block()
        return FakeReceiver(queue)

    @property
    def fakes_everything(self) -> bool:
        return self._only is None and not self._except

    def takes(self, kind: type, *, is_sync: bool = False) -> bool:
        return (self._only is None or issubclass(kind, self._only)) and not issubclass(kind, self._except)

    def record(self, entry: Recorded) -> bool:
        """False for the twin of a unique job."""
        if not entry.is_sync and (unique := Guards.load(entry.row.guards).unique):
            if unique.number in self._unique:
                return False
            self._unique.add(unique.number)
        self._snapshots.take([entry.job, *(entry.arguments or ()), *entry.chain])
        self.recorded.append(entry)
        return True

    def takes_flow(self, flow: PendingChain | PendingBatch) -> bool:
        return self.fakes_everything or any(self.takes(type(job)) for job in jobs_in(flow))

    def record_flow(self, flow: PendingChain | PendingBatch, heads: list[Recorded]) -> None:
        """`heads` are the jobs that would be queued at once."""
        raise NotImplementedError

    def _install(self) -> None:
        active_fakes.append(self)

    def _remove(self) -> None:
        active_fakes.remove(self)

    def _find(self, wanted: object, check: Check | None, *, is_sync: bool = False) -> list[Recorded]:
        self._require_use()
        jobs, check = assertions.typed(wanted, check)
        for job in jobs:
            if not self.takes(_class_of(job), is_sync=is_sync):
                raise AssertionError(f"[{name_of(job)}] is not among the faked jobs, so nothing is known of it.")
        found = (e for e in self.recorded if e.is_sync == is_sync and any(matches(e.job, job) for job in jobs))
        return [e for e in found if check is None or e.passes(check)]

    def _expect(
        self, found: Sequence[object], times: int | None, wanted: object, check: Check | None, how: str = ""
    ) -> None:
        subject = assertions.subject_of(wanted, check, "job")
        assertions.expect_times(len(found), times, subject, self.verb + how, self._listing)

    def _fail_if(self, condition: object, problem: str) -> None:
        self._require_use()
        if condition:
            raise AssertionError(f"{problem}\n{self._listing()}")

    def _require_use(self) -> None:
        self._require_entered()
        self._snapshots.restore()

    def _listing(self) -> str:
        lines = [f"a batch [{batch.batch_name}] of {show(_shown(batch))}" for batch in self._batches]
        return assertions.listing([*map(str, self.recorded), *lines], self.verb)


def matches(job: object, wanted: object) -> bool:
    """A batch is given as its jobs in order, as a batch of them, or as a check. A job's check needs its hint."""
    is_check = callable(wanted) and not isinstance(wanted, type | ShouldQueue) and not hasattr(wanted, "job_class")
    if isinstance(job, PendingBatch):
        jobs = jobs_in(wanted) if isinstance(wanted, PendingBatch) else wanted
        if isinstance(jobs, list | tuple):
            is_named = not isinstance(wanted, PendingBatch) or wanted.name in ("", job.name)
            return is_named and all_match(jobs_in(job), jobs)
        return is_check and bool(cast(Check, wanted)(job))
    if is_function(wanted):
        return isinstance(job, tuple(describe(wanted).hinted_events())) and bool(cast(Check, wanted)(job))
    if is_check or isinstance(wanted, PendingBatch | list | tuple):
        return False
    if not isinstance(wanted, ShouldQueue):
        return isinstance(job, _class_of(wanted))
    return type(job) is type(wanted) and (job == wanted or assertions.fields_of(job) == assertions.fields_of(wanted))


def all_match(jobs: Sequence[object], wanted: Sequence[object]) -> bool:
    return len(jobs) == len(wanted) and all(map(matches, jobs, wanted))


def lines_of(pending: PendingChain | PendingBatch) -> list[list[Any]]:
    """The chains in it, with a single job as a chain of one."""
    members: Iterable[Any] = [pending] if isinstance(pending, PendingChain) else pending.jobs
    lines = (each.jobs if isinstance(each, PendingChain) else each for each in members)
    return [list(without_none(line)) if isinstance(line, list | tuple) else [line] for line in lines]


def jobs_in(pending: PendingChain | PendingBatch) -> list[Job]:
    """With the members of the links that are batches."""
    links = (link for line in lines_of(pending) for link in line)
    return [job for link in links for job in (jobs_in(link) if isinstance(link, PendingBatch) else [link])]


def first_batch_of(flow: PendingChain | PendingBatch) -> PendingBatch | None:
    """The batch that its dispatch creates at once."""
    first = next(iter(flow.jobs), None) if isinstance(flow, PendingChain) else flow
    return first if isinstance(first, PendingBatch) else None


def _shown(batch: PendingBatch) -> list[object]:
    return [line[0] if len(line) == 1 else line for line in lines_of(batch)]


def _class_of(wanted: object) -> type:
    kind = type(wanted) if isinstance(wanted, ShouldQueue) else getattr(wanted, "job_class", wanted)
    if not isinstance(kind, type) or not issubclass(kind, ShouldQueue):
        raise DispatchError(f"{name_of(wanted)} is neither a job nor a queued listener, so it could never be queued.")
    return kind
