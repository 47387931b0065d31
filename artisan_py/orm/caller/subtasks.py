"""A task or thread that the owner of a transaction awaits stands in for that owner, for one call of ours at a time.

Those of one owner take turns, and the owner sleeps meanwhile, so its session is never used by two of them at once.
"""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeVar

from artisan_py import bridge
from artisan_py.orm import blocks
from artisan_py.orm.caller import awaiting, joining, tracking
from artisan_py.orm.caller.awaiting import Future, Task
from artisan_py.orm.caller.transactions import Work
from artisan_py.orm.fair_lock import FairLock
from artisan_py.orm.job.sharing import Sharing

T = TypeVar("T")

_MOST_LOOKS = 50


class _Owner(NamedTuple):
    """A task that had transactions open when it started the caller, or the caller's parent."""

    thread: int
    records: list[tracking.Record]
    holders: set[object]


class _Loan:
    """It is used on its event loop only, but for `turn`."""

    def __init__(self, lender: Task) -> None:
        self.turn, self.borrowers, self._sleep = FairLock(), 0, awaiting.Sleep(lender)

    def give_back(self) -> None:
        self.borrowers -= 1
        if not self.borrowers:
            del _loans[self._sleep.task]
            self._sleep.end()


_loans: dict[Task, _Loan] = {}


def as_owner(operation: Callable[..., T], *arguments: Any) -> T:
    """Make a short call in the place of whoever awaits the caller."""
    if not (owners := _owners()):
        return operation(*arguments)
    origin = _origin(owners)

    def call() -> T:
        with _standing_in(origin, owners):
            return operation(*arguments)

    return _on_loop(origin, call) if origin and _is_async(owners) else call()


@contextmanager
def standing_in() -> Iterator[Callable[[], None]]:
    """For a stretch that may be long. It gives a way to stop early, once the owner's transaction proves of no use."""
    with ExitStack() as stack:
        if owners := _owners():
            stack.enter_context(_standing_in(_origin(owners), owners))
        yield stack.close


def _owners() -> dict[Task, _Owner]:
    """A job's session is left out, since all its tasks share that anyway."""
    owners: dict[Task, _Owner] = {}
    for task, thread, record in tracking.inherited():
        if (holder := _holder(record)) is not None and not Sharing.of(holder):
            owner = owners.setdefault(task, _Owner(thread, [], set()))
            owner.records.append(record)
            owner.holders.add(holder)
    block = blocks.inherited()
    if block and block.task:
        owners.setdefault(block.task, _Owner(block.thread, [], set())).holders.add(block.target)
    return owners


def _origin(owners: dict[Task, _Owner]) -> Future | None:
    """What an owner would have to await. None if the caller has a transaction of its own, which comes first."""
    theirs = {holder for owner in owners.values() for holder in owner.holders}
    block = blocks.lent()
    if block is not None and block not in theirs and not Sharing.of(block):
        return None
    if own := [record for record in tracking.own_records() if _holder(record) not in theirs]:
        with tracking.acting_for(own, None):
            callers = [*joining.writers(None), joining.begun(None)]
        if any(caller and not Sharing.of(caller.session) for caller in callers):
            return None
    # The threads in which FastAPI runs a request, one after another, count as that request as they are.
    also_anyio, thread = not tracking.current_request() or _is_async(owners), next(reversed(owners.values())).thread
    return bridge.current_task() or awaiting.future_of_this_thread(thread, also_anyio=also_anyio)


@contextmanager
def _standing_in(origin: Future | None, owners: dict[Task, _Owner]) -> Iterator[None]:
    found = _on_loop(origin, partial(_borrow, origin, owners)) if origin else None
    if origin is None or found is None:
        yield
        return
    (task, loan), is_in_task = found, bridge.current_task() is not None
    with ExitStack() as stack:
        stack.callback(loan.give_back) if is_in_task else stack.callback(_on_loop, origin, loan.give_back)
        # A plain call in a task cannot wait, and nothing else runs on its loop until it returns.
        if not is_in_task or bridge.can_suspend():
            loan.turn.take()
            stack.callback(loan.turn.give_back)
        block, request = blocks.inherited(), tracking.request_of(task)
        stack.enter_context(tracking.acting_for([*owners[task].records, *tracking.own_records()], request))
        if block and block.task is task:
            stack.enter_context(blocks.lending(block.target, is_detached=block.is_detached))
        yield


def _borrow(origin: Future, owners: dict[Task, _Owner]) -> tuple[Task, _Loan] | None:
    """The nearest owner that awaits the caller, and the loan of whoever first had that owner's session."""
    for looks in itertools.count():
        path = awaiting.waiting_for(origin)
        tasks = [task for task in path if isinstance(task, asyncio.Task) and task in owners]
        if not tasks:
            # An eager task takes its first step before its creator has come to await it.
            if looks or not bridge.can_suspend() or all(map(awaiting.awaited_by, owners)):
                return None
            bridge.sleep(0)
            continue
        lender = [task for task in tasks if owners[task].holders & owners[tasks[0]].holders][-1]
        if lender in _loans or not bridge.can_suspend() or _is_idle(lender, path, looks):
            break
        bridge.sleep(0.001)
    loan = _loans[lender] = _loans.get(lender) or _Loan(lender)
    loan.borrowers += 1
    return tasks[0], loan


def _is_idle(task: Task, path: list[Future], looks: int) -> bool:
    """In the body of a task group it may be using its session. One that polls with `sleep(0)` never awaits anything."""
    awaited = awaiting.awaited_by(task)
    return awaited in path or (not awaiting.is_in_sqlalchemy(task) and (awaited is not None or looks > _MOST_LOOKS))


def _on_loop(origin: Future, call: Callable[[], T]) -> T:
    if bridge.current_task():
        return call()
    return asyncio.run_coroutine_threadsafe(bridge.run_async(call), origin.get_loop()).result()


def _holder(record: tracking.Record) -> object:
    return tracking.session_of(record) or (record.connection() if isinstance(record, Work) else None)


def _is_async(owners: dict[Task, _Owner]) -> bool:
    holders: Iterator[Any] = (holder for owner in owners.values() for holder in owner.holders)
    return any(bind.dialect.is_async for holder in holders for bind in joining.binds_of(holder))
