"""Where a tracer plugs in. While there is none, each place that would tell it something only tests `tracer`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from artisan_py.events.listener import Listener
    from artisan_py.model.job import NewJob
    from artisan_py.queue.dispatch.receiver import Receipt
    from artisan_py.queue.dispatch.submission import Submission
    from artisan_py.queue.run.run import Run

    Receive = Callable[[Any, Submission], Receipt]


class Tracer(Protocol):
    def to_carry(self) -> dict[str, object]:
        """Hidden values for the `Context` of a job that is being dispatched."""

    def dispatch(self, receive: Callable[[], "Receipt"]) -> "Receipt": ...

    def describe_dispatch(self, chunks: Iterable[Sequence["NewJob"]], batch_id: str | None) -> None:
        """Called within `dispatch`, once its rows are known."""

    def begin_attempt(self, run: "Run") -> Callable[[], None]:
        """Called in the run's own context. Returns what to call when the attempt is over."""

    def note_stored_error(self, run: "Run") -> None:
        """The run's outcome is stored, with an error that may have come only as it was being stored."""

    def event(self, name: str, template: str | None) -> AbstractContextManager[object]: ...

    def listener(self, name: str, template: str | None, listener: "Listener") -> AbstractContextManager[object]:
        """Called as the event is sent. The block may be entered later, after a commit."""


tracer: Tracer | None = None


def as_dispatch(receive: "Receive") -> "Receive":
    @functools.wraps(receive)
    def traced(receiver: Any, submission: "Submission") -> "Receipt":
        return tracer.dispatch(lambda: receive(receiver, submission)) if tracer else receive(receiver, submission)

    return traced
