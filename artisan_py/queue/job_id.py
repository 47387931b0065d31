"""What `dispatch` returns."""

from typing import TYPE_CHECKING, Any

from artisan_py import laravel

if TYPE_CHECKING:
    from artisan_py.queue.status import JobStatus


class JobId(int):
    """An int, which also tells whoever chains Laravel's options to it that they came too late."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise laravel.no_attribute(JobId, name, "The job is queued already, and its id")


class RanAtOnce(JobId):
    """The 0 that QUEUE_CONNECTION=sync gives. Nothing is stored of its job, so it carries the job's end itself."""

    status: "JobStatus"

    @classmethod
    def of(cls, status: "JobStatus") -> "RanAtOnce":
        job_id = cls(0)
        job_id.status = status
        return job_id


def returned_id(number: int | None) -> int | None:
    return number if number is None or type(number) is RanAtOnce else JobId(number)
