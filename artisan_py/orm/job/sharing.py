"""A job's one session among its tasks and threads: they take turns, and each block is one turn.

A block is a `DB.transaction()`, a `begin_nested()` or a `begin()`. What is started inside it takes its turns within it,
and what is dispatched inside it goes if it is rolled back.
"""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar, cast

from sqlalchemy.orm import Session, SessionTransaction

from artisan_py import bridge
from artisan_py.errors import ClaimLostError, DispatchError
from artisan_py.model.parcel import Parcel
from artisan_py.model.scope import JobScope, job_scope
from artisan_py.orm import internals
from artisan_py.orm.caller import awaiting
from artisan_py.orm.fair_lock import FairLock

T = TypeVar("T")

_SHARING = "artisan_sharing"
_IN_TURN = ("execute", "scalar", "scalars", "get", "merge", "delete", "refresh", "connection", "flush", "commit")
_LOOP_PATIENCE = 10.0


class Level:
    """The job as a whole, or a turn that is being taken. Whoever is inside it takes `turn` to use the session."""

    __slots__ = ("block", "holder", "inner", "is_open", "outer", "postponed", "sharing", "thread", "turn")

    def __init__(self, sharing: "Sharing", outer: "Level | None") -> None:
        self.sharing, self.outer, self.turn, self.is_open = sharing, outer, FairLock(), True
        self.holder: asyncio.Task[Any] | None = None
        self.thread: int | None = None
        self.inner: Level | None = None
        """With `holder` and `thread`: who has the turn."""
        self.block: _TurnTransaction | None = None
        self.postponed: list[Callable[[], object]] = []


class _TurnTransaction(SessionTransaction):
    """A transaction or savepoint that the job has begun in so many words. It has the turn until it ends."""

    level: Level
    children: list[Parcel]
    is_entered = is_kept = is_closed = False

    def __enter__(self) -> Self:
        self.is_entered = True
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        with self.level.sharing.ending(self.level):
            self.is_entered = False
            self.level.sharing.on_its_loop(super().__exit__, *error)

    def commit(self, *args: Any, **kwargs: Any) -> None:
        self._end(partial(super().commit, *args, **kwargs), is_kept=True)

    def rollback(self, *args: Any, **kwargs: Any) -> None:
        self._end(partial(super().rollback, *args, **kwargs), is_kept=False)

    def close(self, invalidate: bool = False) -> None:
        children, self.children, self.is_closed = self.children, [], True
        if not self.is_kept:
            self.level.sharing.drop(children)
        elif isinstance(self.parent, _TurnTransaction):
            self.parent.children += children
        self._end(partial(super().close, invalidate), is_kept=False)

    def _end(self, ending: Callable[[], None], *, is_kept: bool) -> None:
        with self.level.sharing.ending(self.level):
            self.is_kept = is_kept
            try:
                self.level.sharing.on_its_loop(ending)
            finally:
                self.is_kept = False


_levels: ContextVar[tuple[Level, ...]] = ContextVar("artisan_session_levels", default=())


class Sharing:
    holds_children = True
    """False for a job that runs in its dispatcher's transaction, where its children are stored as they come."""
    loop: asyncio.AbstractEventLoop | None = None
    _is_ending = False

    def __init__(self) -> None:
        self._scope, self._process = job_scope.get(), os.getpid()
        self._job = self._innermost_block = Level(self, None)

    def share(self, session: Session, loop: asyncio.AbstractEventLoop | None) -> None:
        """There may be turns before there is a session."""
        self._session = session
        is_async = session.bind is not None and session.bind.dialect.is_async
        self.loop = loop if is_async else None
        session.info[_SHARING] = self
        for name in _IN_TURN:
            vars(session)[name] = partial(self.call, getattr(session, name))
        vars(session).update(
            begin=partial(self._begin, session.begin), rollback=partial(self.call, self._roll_back, session.rollback)
        )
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

    def enter(self, level: Level | None = None, *, must: bool = False) -> Level:
        """Wait for the turn. `level` is one that was `promised`. With `must`, nothing ends the wait."""
        if os.getpid() != self._process:
            raise DispatchError("A job's session cannot be used in another process. Use DB.transaction() there.")
        while True:
            outer = self._level()
            self._take_despite_cancellation(outer) if must else outer.turn.take(partial(self._may_wait, outer))
            if outer.is_open:
                break
            outer.turn.give_back()
            if outer is self._job:
                raise ClaimLostError(
                    "The job has ended, and its session with it. Await a job's tasks before it returns."
                )
        if level is None:
            _levels.set((*_levels.get(), level := Level(self, outer)))
        else:
            level.outer, level.is_open = outer, True
        outer.holder, outer.thread, outer.inner = bridge.current_task(), threading.get_ident(), level
        return level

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
        outer.holder = outer.thread = outer.inner = None
        try:
            while outer.postponed:
                self._as_inside(outer, outer.postponed.pop(0))
        finally:
            if (block := outer.block) and block.is_closed and not block.is_entered:
                outer.is_open = False
                self.leave(outer)
            else:
                outer.turn.give_back()

    @contextmanager
    def promised(self) -> Iterator[Level]:
        """A turn that any task or thread in here may `enter`, for all of them and until the end."""
        level = Level(self, None)
        level.is_open = False
        token = _levels.set((*_levels.get(), level))
        try:
            yield level
        finally:
            if level.is_open:
                self._take_despite_cancellation(level)
                level.is_open = False
                self.leave(level)
            _levels.reset(token)

    @contextmanager
    def ending(self, block: Level) -> Iterator[None]:
        """Wait for those who have their turn inside the block. Its own turn is over once it is closed."""
        if block.is_open and block not in _levels.get():
            _levels.set((*_levels.get(), block))
        level = self.enter(must=True)
        try:
            yield
        finally:
            self.leave(level)

    def note_children(self, parcels: Iterable[Parcel]) -> None:
        level: Level | None = self._level()
        while level and not level.block:
            level = level.outer
        if level and level.block:
            level.block.children += parcels

    def drop(self, parcels: Iterable[Parcel]) -> None:
        if self._scope and (held := self._scope.held):
            for parcel in parcels:
                with suppress(ValueError):  # A checkpoint has stored it. One at a time, since a thread may add some.
                    held.remove(parcel)
                    parcel.is_held = False

    def is_busy(self) -> bool:
        """Whether another task or thread has the turn that the caller would need."""
        return self._level().thread is not None

    def end(self) -> None:
        """Roll back, and refuse any later use. A task that is still in its block can no longer commit, so it ends."""
        if self._job.holder and self._job.holder is not bridge.current_task():
            self._job.holder.get_loop().call_soon_threadsafe(self._job.holder.cancel)
        self._is_ending = True
        self._take_despite_cancellation(self._job)
        try:
            for ending in (self._session.rollback,) * self._session.in_transaction() + (self._session.close,):
                with suppress(Exception):  # A session on a broken connection has nothing left to lose.
                    self._as_inside(self._job, ending)
        finally:
            self._job.is_open = False
            self._job.turn.give_back()

    def on_its_loop(self, operation: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        if self.loop is None or bridge.running_loop() is self.loop:
            return operation(*args, **kwargs)
        started = concurrent.futures.Future[None]()

        async def call() -> T:
            if not started.set_running_or_notify_cancel():
                raise asyncio.CancelledError
            return await bridge.run_async(operation, *args, **kwargs)

        result = asyncio.run_coroutine_threadsafe(call(), self.loop)
        if not concurrent.futures.wait([result], _LOOP_PATIENCE).done and started.cancel():
            raise DispatchError(
                "This thread uses an async job's session, but the event loop is blocked and seems to be waiting for "
                "the thread. Wait for it with `await asyncio.to_thread(...)` or `await asyncio.wrap_future(...)`."
            )
        return result.result()

    def _begin(self, begin: Callable[..., SessionTransaction], nested: bool = False) -> SessionTransaction:
        level = self.enter()
        try:
            block: Any = self.on_its_loop(begin, nested=nested)
        except BaseException:
            self.leave(level)
            raise
        # `with` looks its methods up on the class, and the turn must outlast `__exit__`.
        block.__class__, block.level, block.children = _TurnTransaction, level, []
        level.block, self._innermost_block = block, level
        return cast(_TurnTransaction, block)

    def _roll_back(self, rollback: Callable[[], None]) -> None:
        self.drop(list(self._scope.held or ()) if self._scope else ())
        rollback()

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
        self._take_back_if_left_open(level)
        task, holder = bridge.current_task(), level.holder
        if level.thread == threading.get_ident() and not bridge.can_suspend():
            raise DispatchError(
                "Another task of this job is in a DB.transaction() block, and a plain call would wait for it for ever. "
                "Use the async form, such as `async with DB.transaction():` or `await job.adispatch()`."
            )
        if waited and task and holder and awaiting.awaits(holder, task):
            raise DispatchError(
                "A DB.transaction() block awaits this task, which was started outside it and waits for the job's "
                "session. Start the task inside the block, or await it after the block."
            )
        return True

    def _take_back_if_left_open(self, level: Level) -> bool:
        """A savepoint that was begun without `with` may never be ended. It then lasts, but its turn must not."""
        inner, holder = level.inner, level.holder
        if inner and inner.block and not inner.block.is_entered:
            has_left = holder.done() if holder else bool(self._scope and self._scope.held is None)
            if has_left or self._is_ending:
                self._take_back_if_left_open(inner)
                if inner.turn.take(lambda waited: False):
                    was_open, inner.is_open = inner.is_open, False
                    self.leave(inner) if was_open else inner.turn.give_back()
        return True

    def _take_despite_cancellation(self, level: Level) -> None:
        """The session must be put in order whatever happens. The task hears of its cancellation at its next wait."""
        task = None
        while True:
            with suppress(asyncio.CancelledError):
                level.turn.take(lambda waited: self._take_back_if_left_open(level))
                break
            task = bridge.current_task()
        if task:
            task.uncancel()
            task.cancel()


def hold_for_job(scope: JobScope, parcels: Sequence[Parcel]) -> None:
    """They share the fate of the job, and of the block of its session that the caller is in."""
    assert scope.held is not None
    scope.held.extend(parcels)
    if sharing := Sharing.of(scope.opened_session):
        sharing.note_children(parcels)
