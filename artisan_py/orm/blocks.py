"""A block of `DB`, which lends its session to the code inside."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from sqlalchemy import Connection
from sqlalchemy.orm import Session

from artisan_py import bridge
from artisan_py.orm.job.sharing import Sharing

Plain = TypeVar("Plain")
Async = TypeVar("Async")
Target = Session | Connection


class Block(ContextDecorator, Generic[Plain, Async]):
    """Plain code enters it with `with`, and async code with `async with`.

    `make` is told which. `face` turns what it gives into what async code gets.
    """

    def __init__(self, make: Callable[[bool], AbstractContextManager[Plain]], face: Callable[[Plain], Async]) -> None:
        self._make, self._face = make, face

    def _recreate_cm(self) -> Self:
        return type(self)(self._make, self._face)

    def __enter__(self) -> Plain:
        self._entered = self._make(False)
        return self._entered.__enter__()

    def __exit__(self, *error: Any) -> None:
        self._entered.__exit__(*error)

    async def __aenter__(self) -> Async:
        self._entered = self._make(True)
        return self._face(await bridge.run_async(self._entered.__enter__))

    async def __aexit__(self, *error: Any) -> None:
        await bridge.run_async(self._entered.__exit__, *error)


@dataclass(eq=False)
class OpenBlock:
    target: Target | None
    thread: int
    task: "asyncio.Task[Any] | None"
    outer: "OpenBlock | None"
    is_detached: bool
    has_raised: bool = False


_block: ContextVar[OpenBlock | None] = ContextVar("artisan_block", default=None)
innermost = _block.get


def keep_open(session: Session) -> bool:
    """Make `close` do nothing, and say whether that is news.

    A job or a `DB` block lends its session to whatever it calls. A helper's `with DB.session() as session:`, which is
    right everywhere else, would silently discard the lender's writes.
    """
    is_news = "close" not in vars(session)
    vars(session)["close"] = lambda: None
    return is_news


def allow_closing(session: Session) -> None:
    vars(session).pop("close", None)


@contextmanager
def lending(target: Target | None, *, is_detached: bool = False) -> Iterator[None]:
    entered = OpenBlock(target, bridge.thread_id(), bridge.current_task(), _block.get(), is_detached)
    _block.set(entered)
    kept = target if isinstance(target, Session) and keep_open(target) else None
    try:
        yield
    except BaseException:
        entered.has_raised = True
        raise
    finally:
        if kept:
            allow_closing(kept)
        # Contexts copied inside the block outlive it, and a framework may leave it in another context than it entered.
        entered.target, entered.is_detached = None, False
        _block.set(entered.outer)


def leave_all() -> None:
    _block.set(None)


def enclosing() -> list[OpenBlock]:
    blocks, entered = [], _block.get()
    while entered is not None:
        blocks.append(entered)
        entered = entered.outer
    return blocks


def lent() -> Target | None:
    """The session of the enclosing `DB` block. It reaches the threads that the block waits for, and a job's tasks."""
    entered = _block.get()
    if entered is None or Sharing.of(entered.target):
        return entered.target if entered else None
    task = bridge.current_task()
    is_ours = task is None or task is entered.task or (entered.task is None and entered.thread == bridge.thread_id())
    return entered.target if is_ours else None


def inherited() -> OpenBlock | None:
    """The innermost `DB` block, if another task is in it and has started this task or thread there."""
    entered = _block.get()
    is_anothers = entered and entered.target and entered.task not in (None, bridge.current_task())
    return entered if entered and is_anothers and not Sharing.of(entered.target) else None
