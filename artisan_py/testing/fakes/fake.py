"""The life of a fake: it records inside its `with` block, and lets nothing through before that."""

import traceback
from typing import Self

from artisan_py import laravel
from artisan_py.errors import DispatchError

unentered: list["Fake"] = []
"""The fakes that were made, but not yet put into a `with`."""


class Fake(laravel.Explained):
    """In Laravel `Queue::fake()` is enough. Here only its block ends a fake, so one without is refused."""

    facade: str

    def __init__(self, only: object) -> None:
        if isinstance(only, list | tuple | set | frozenset) and not only:
            raise DispatchError(f"An empty list would fake nothing. To fake everything, use `{self.facade}.fake()`.")
        callers = (frame for frame, _ in traceback.walk_stack(None))
        caller = next(frame for frame in callers if not frame.f_globals.get("__name__", "").startswith("artisan_py."))
        self._origin = f"{caller.f_code.co_filename}, line {caller.f_lineno}"
        self._entered = False
        unentered.append(self)
        self._install()

    def __enter__(self) -> Self:
        self.withdraw()
        self._entered = True
        self._install()
        return self

    def __exit__(self, *_: object) -> None:
        self._remove()

    def withdraw(self) -> None:
        """Stop refusing dispatches, if it was never entered."""
        if self in unentered:
            unentered.remove(self)
            self._remove()

    def refuse_outside_a_block(self) -> None:
        if not self._entered:
            raise AssertionError(
                f"The {self.facade}.fake() in {self._origin}, was never active, so this would not be faked. "
                f"Write `with {self.facade}.fake() as fake:`."
            )

    def _require_entered(self) -> None:
        if not self._entered:
            self.withdraw()
            raise AssertionError(f"This fake was never active. Write `with {self.facade}.fake() as fake:`.")

    def _install(self) -> None:
        raise NotImplementedError

    def _remove(self) -> None:
        raise NotImplementedError
