"""What `dispatch` returns."""

from typing import TYPE_CHECKING, Any

from artisan_py import laravel


class JobId(int):
    """An int, which also tells whoever chains Laravel's options to it that they came too late."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise laravel.no_attribute(JobId, name, "The job is queued already, and its id")


def returned_id(number: int | None) -> int | None:
    return None if number is None else JobId(number)
