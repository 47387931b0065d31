"""A job's one session among its tasks and threads: they take turns, and each `DB.transaction()` block is one turn.

What is started inside a block takes its turns within that block.
"""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.errors import ClaimLostError, DispatchError
from artisan_py.model.scope import job_scope
from artisan_py.orm import internals
from artisan_py.orm.job.turns import Turn

T = TypeVar("T")

_SHARING = "artisan_sharing"
_IN_TURN = (
    "execute",
    "scalar",
    "scalars",
    "get",
    "merge",
    "delete",
    "refresh",
    "connection",
    "flush",
    "commit",
    "rollback",
)
_LOOP_PATIENCE = 10.0


class Level:
    """The job as a whole, or a turn that is being taken. Whoever is inside it takes `turn` to use the session."""

    __slots__ = ("holder", "is_open", "outer", "postponed", "sharing", "thread", "turn")

    def __init__(self, sharing: "Sharing", outer: "Level | None") -> None:
        self.sharing, self.outer, self.turn, self.is_open = sharing, outer, Turn(), True
        self.holder: asyncio.Task[Any] | None = None
        self.thread: int | None = None
        """With `holder`: the task and thread that have the turn."""
        self.postponed: list[Callable[[], object]] = []


_levels: ContextVar[tuple[Level, ...]] = ContextVar("artisan_session_levels", default=())


class Sharing:
    def __init__(self, session: Session, loop: asyncio.AbstractEventLoop | None) -> None:
        self._session, self._scope, self._process = session, job_scope.get(), os.getpid()
        self._job = self._innermost_block = Level(self, None)
        is_async = session.bind is not None and session.bind.dialect.is_async
        self._loop = loop if is_async else None
        session.info[_SHARING] = self
        for name in _IN_TURN:
            vars(session)[name] = partial(self.call, getattr(session, name))
        internals.intercept_changes(session, self._change)

    @staticmethod
    def of(session: object) -> "Sharing | None":
        return session.info.get(_SHARING) if isinstance(session, Session) else None

    def call(self, operation: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Use the session: in the caller's turn and, if its driver is async, on its event loop."""
        level = self.enter()
        try:
            return self.on_its_loop(operation, *args, **kwargs)
        finally:
            self.leave(level)

    def enter(self, *, is_block: bool = False) -> Level:
        if os.getpid() != self._process:
            raise DispatchError("A job's session cannot be used in another process. Use DB.transaction() there.")
        while True:
            outer = self._level()
            outer.turn.take(partial(self._may_wait, outer))
            if outer.is_open:
                break
            outer.turn.give_back()
            if outer is self._job:
                raise ClaimLostError(
                    "The job has ended, and its session with it. Await a job's tasks before it returns."
                )
        outer.holder, outer.thread = bridge.current_task(), threading.get_ident()
        _levels.set((*_levels.get(), level := Level(self, outer)))
        if is_block:
            self._innermost_block = level
        return level

    def close(self, level: Level) -> None:
        """Wait for those who have their turn inside it. From then on the caller has the session to itself."""
        _take_despite_cancellation(level.turn)
        level.is_open = False
        _levels.set((*_levels.get(), Level(self, level)))

    def leave(self, level: Level) -> None:
        outer = level.outer
        assert outer is not None
        levels = _levels.get()
        if not level.is_open:
            level.turn.give_back()
        level.is_open = False
        _levels.set(levels[: levels.index(level)] if level in levels else levels)
        if self._innermost_block is level:
            self._innermost_block = outer
        outer.holder = outer.thread = None
        try:
            while outer.postponed:
                self._as_inside(outer, outer.postponed.pop(0))
        finally:
            outer.turn.give_back()

    def is_busy(self) -> bool:
        """Whether another task or thread has the turn that the caller would need."""
        return self._level().thread is not None

    def end(self) -> None:
        """Roll back, and refuse any later use. A task that is still in its block can no longer commit, so it ends."""
        if self._job.holder and self._job.holder is not bridge.current_task():
            self._job.holder.get_loop().call_soon_threadsafe(self._job.holder.cancel)
        _take_despite_cancellation(self._job.turn)
        try:
            for ending in (self._session.rollback,) * self._session.in_transaction() + (self._session.close,):
                with suppress(Exception):  # A session on a broken connection has nothing left to lose.
                    self._as_inside(self._job, ending)
        finally:
            self._job.is_open = False
            self._job.turn.give_back()

    def on_its_loop(self, operation: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if self._loop is None or asyncio._get_running_loop() is self._loop:
            return operation(*args, **kwargs)
        started = concurrent.futures.Future[None]()

        async def call() -> T:
            if not started.set_running_or_notify_cancel():
                raise asyncio.CancelledError
            return await bridge.run_async(operation, *args, **kwargs)

        result = asyncio.run_coroutine_threadsafe(call(), self._loop)
        if not concurrent.futures.wait([result], _LOOP_PATIENCE).done and started.cancel():
            raise DispatchError(
                "This thread uses an async job's session, but the event loop is blocked and seems to be waiting for "
                "the thread. Wait for it with `await asyncio.to_thread(...)` or `await asyncio.wrap_future(...)`."
            )
        return result.result()

    def _level(self) -> Level:
        for level in reversed(_levels.get()):
            if level.sharing is self and level.is_open:
                return level
        # A thread without the job's context was handed the session, perhaps by a block that waits for it.
        return self._innermost_block if job_scope.get() is None and self._scope else self._job

    def _as_inside(self, level: Level, operation: Callable[[], object]) -> None:
        token = _levels.set((*_levels.get(), Level(self, level)))
        try:
            operation()
        finally:
            _levels.reset(token)

    def _change(self, change: Callable[[], object]) -> None:
        """`add` and assignments cannot wait, and must not be flushed into another's savepoint, so they are put off."""
        level = self._level()
        if level.turn.take(lambda waited: False):
            try:
                self._as_inside(level, change)
            finally:
                level.turn.give_back()
        elif bridge.current_task() is None:
            self.call(change)
        else:
            level.postponed.append(change)

    def _may_wait(self, level: Level, waited: int) -> bool:
        task, holder = bridge.current_task(), level.holder
        if level.thread == threading.get_ident() and not bridge.can_suspend():
            raise DispatchError(
                "Another task of this job is in a DB.transaction() block, and a plain call would wait for it for ever. "
                "Use the async form, such as `async with DB.transaction():` or `await job.adispatch()`."
            )
        if waited and task and holder and internals.awaits(holder, task):
            raise DispatchError(
                "A DB.transaction() block awaits this task, which was started outside it and waits for the job's "
                "session. Start the task inside the block, or await it after the block."
            )
        return True


def _take_despite_cancellation(turn: Turn) -> None:
    """The session must be put in order whatever happens. The task hears of its cancellation at its next wait."""
    task = None
    while True:
        with suppress(asyncio.CancelledError):
            turn.take()
            break
        task = bridge.current_task()
    if task:
        task.uncancel()
        task.cancel()
