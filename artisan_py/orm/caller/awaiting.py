"""Who awaits a task or a thread. asyncio has no public answer, so this follows its callbacks and frames."""

import asyncio
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType
from typing import Any

from artisan_py.orm import internals

Future = asyncio.Future[Any]
Task = asyncio.Task[Any]

_LIBRARIES = ("asyncio.", "anyio.")


class Sleep:
    """Keeps a task from going on until `end`, also if what it awaits is done by then."""

    def __init__(self, task: Task) -> None:
        self.task, self._awaited = task, awaited_by(task)
        self._wake_ups = [
            one for one in internals.callbacks_of(self._awaited) if getattr(one[0], "__self__", None) is task
        ]
        if self._awaited:
            for wake_up, _ in self._wake_ups:
                self._awaited.remove_done_callback(wake_up)
            self._awaited.add_done_callback(self._when_due)

    def end(self) -> None:
        if self._awaited:
            self._awaited.remove_done_callback(self._when_due)
            while self._wake_ups:
                wake_up, context = self._wake_ups.pop()
                self._awaited.add_done_callback(wake_up, context=context)

    def _when_due(self, awaited: Future) -> None:
        # A timeout must still work. These two wake up only to cancel their tasks, and then wait for them.
        for frame in _frames_of(self.task)[-1:]:
            name, is_library = frame.f_code.co_name, frame.f_globals.get("__name__", "").startswith(_LIBRARIES)
            has_timed_out = is_library and name == "wait_for" and not frame.f_locals["fut"].done()
            if has_timed_out or (is_library and name in ("__aexit__", "_aexit")):
                self.end()


def waiting_for(start: Future) -> list[Future]:
    """`start`, then the futures and tasks that wait for it, nearest first. A task waits for all in its group."""
    found = [start]
    for future in found:
        for callback, _ in internals.callbacks_of(future):
            found += [one for one in _woken_by(callback) if not one.done() and one not in found]
    return found


def awaits(waiter: object, task: object) -> bool:
    """Whether a task or future waits for `task`, directly or through `gather`."""
    awaited = [internals.future_awaited_by(waiter), *internals.gathered_by(waiter)]
    return any(one is task or awaits(one, task) for one in awaited if one is not None)


def awaited_by(task: Task) -> Future | None:
    """None for a task that runs, or is about to."""
    awaited = internals.future_awaited_by(task)
    return None if awaited is None or awaited.done() else awaited


def is_in_sqlalchemy(task: Task) -> bool:
    """Whether the task is suspended in plain code, as in any call of an `AsyncSession`."""
    names = [frame.f_code.co_name for frame in _frames_of(task)]
    is_in_greenlet = "greenlet_spawn" in names or getattr(task.get_coro(), "cr_running", False)
    return is_in_greenlet and names[-1:] != ["_yield_to_task"]


def future_of_this_thread(loop_thread: int, *, also_anyio: bool) -> Future | None:
    """What async code awaits for the call that this thread of a pool is making."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        pool = frame.f_globals.get("__name__")
        if (
            pool == "anyio._backends._asyncio"
            and also_anyio
            and asyncio.isfuture(future := frame.f_locals.get("future"))
        ):
            return future
        if pool == "concurrent.futures.thread" and (work := getattr(frame.f_locals.get("self"), "future", None)):
            # This thread can get here before the call that started it has returned.
            while _is_starting_a_thread(loop_thread) and not _wrappers_of(work):
                time.sleep(0.0001)
            return next(iter(_wrappers_of(work)), None)
    return None


def _wrappers_of(work: Any) -> list[Future]:
    return [one for callback in internals.thread_callbacks_of(work) for one in _woken_by(callback)]


def _is_starting_a_thread(thread: int) -> bool:
    frame = sys._current_frames().get(thread)
    frames = traceback.walk_stack(frame) if frame else ()
    return any(frame.f_code.co_name in ("to_thread", "run_in_executor") for frame, _ in frames)


def _woken_by(callback: Any) -> Iterator[Future]:
    """Only asyncio's and anyio's own callbacks count. One that the application has added waits for nothing."""
    owner, function = getattr(callback, "__self__", None), getattr(callback, "func", callback)
    if isinstance(owner, Sleep):
        yield owner.task
    elif asyncio.isfuture(owner) and getattr(callback, "__name__", "").endswith("wakeup"):
        yield owner
    elif (getattr(function, "__module__", None) or "").startswith(_LIBRARIES):
        known = [owner, *getattr(callback, "args", ())]
        for cell in getattr(function, "__closure__", None) or ():
            with suppress(ValueError):
                known.append(cell.cell_contents)
        for one in known:
            yield from _waiters_in(one)


def _waiters_in(known: Any) -> list[Future]:
    if isinstance(known, asyncio.Future):
        return [] if isinstance(known, asyncio.Task) else [known]
    is_a_librarys = isinstance(known, asyncio.TaskGroup) or type(known).__module__.startswith(_LIBRARIES)
    return internals.waiting_on(known) if is_a_librarys else []


def _frames_of(task: Task) -> list[FrameType]:
    step: object = task.get_coro()
    frames = list[FrameType]()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        frames.append(frame)
        step = getattr(step, "cr_await", None)
    return frames
