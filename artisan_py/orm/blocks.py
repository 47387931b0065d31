"""A block that plain code enters with `with`, and async code with `async with`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any, Generic, Self, TypeVar

from artisan_py import bridge

Plain = TypeVar("Plain")
Async = TypeVar("Async")


class Block(ContextDecorator, Generic[Plain, Async]):
    """`make` is told whether the block is async. `face` turns what it gives into what async code gets."""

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
