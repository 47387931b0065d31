"""Spans for dispatches, events, listeners and attempts, by OpenTelemetry's conventions for messaging.

`opentelemetry-instrument` imports this module as any Python program starts, so it imports nothing heavy of ours.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from opentelemetry import context as ambient
from opentelemetry import propagate, trace
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from artisan_py import tracing

if TYPE_CHECKING:
    from artisan_py.events.listener import Listener
    from artisan_py.model.job import NewJob
    from artisan_py.queue.dispatch.receiver import Receipt
    from artisan_py.queue.run.run import Run

_SYSTEM = "artisan_py"
_CARRIER = "opentelemetry"
_DESTINATION, _TEMPLATE = "messaging.destination.name", "messaging.destination.template"
_MESSAGE_ID, _COUNT = "messaging.message.id", "messaging.batch.message_count"
_JOB, _ATTEMPT, _OUTCOME, _BATCH = (
    f"messaging.{_SYSTEM}.{name}" for name in ("job.name", "job.attempt", "job.outcome", "batch.id")
)
_KINDS = {"send": SpanKind.PRODUCER, "process": SpanKind.CONSUMER, "settle": SpanKind.CLIENT}

_error_of_attempt: ContextVar[BaseException | None] = ContextVar("artisan_traced_error", default=None)


class ArtisanInstrumentor(BaseInstrumentor):
    """`instrument` takes a `tracer_provider`, and otherwise uses the global one."""

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()

    def _instrument(self, **kwargs: Any) -> None:
        tracing.tracer = _Spans(trace.get_tracer(_SYSTEM, version("artisan-py"), kwargs.get("tracer_provider")))

    def _uninstrument(self, **kwargs: Any) -> None:
        tracing.tracer = None


class _Spans:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def to_carry(self) -> dict[str, object]:
        carrier: dict[str, str] = {}
        propagate.inject(carrier)
        return {_CARRIER: carrier} if carrier else {}

    def dispatch(self, receive: Callable[[], "Receipt"]) -> "Receipt":
        with _current(self._start("send", {})) as span:
            receipt = receive()
            if receipt.first_id and receipt.queued == 1:
                span.set_attribute(_MESSAGE_ID, str(receipt.first_id))
            return receipt

    def describe_dispatch(self, chunks: Iterable[Sequence["NewJob"]], batch_id: str | None) -> None:
        from artisan_py.model.flows import BATCH_BEGINS, BATCH_ENDS, is_catch
        from artisan_py.payload import display_name

        if not (span := trace.get_current_span()).is_recording():
            return
        count, queues, names = 0, set[str](), set[str]()
        for chunk in chunks:
            jobs = [job for job in chunk if job.name not in (BATCH_BEGINS, BATCH_ENDS) and not is_catch(job)]
            count += len(jobs)
            queues.update(job.queue for job in jobs)
            names.update(job.name for job in jobs)
        if len(queues) == 1:
            span.set_attribute(_DESTINATION, queue := queues.pop())
            span.update_name(f"send {queue}")
        if len(names) == 1:
            span.set_attribute(_JOB, display_name(names.pop()))
        if count != 1:
            span.set_attribute(_COUNT, count)
        if batch_id:
            span.set_attribute(_BATCH, batch_id)

    def begin_attempt(self, run: "Run") -> Callable[[], None]:
        parent = _context_of_dispatch(run)
        creator = trace.get_current_span(parent).get_span_context()
        span = self._start("process", _about(run), parent, [Link(creator)] if creator.is_valid else [])
        # Never detached: the context ends with the run, and the log record and hooks that follow belong to this span.
        ambient.attach(trace.set_span_in_context(span, parent))

        def end() -> None:
            _error_of_attempt.set(run.exception)
            _end_with_outcome(span, run)

        return end

    def note_stored_error(self, run: "Run") -> None:
        if run.exception is not _error_of_attempt.get():
            _end_with_outcome(self._start("settle", _about(run)), run)

    def event(self, name: str, template: str | None) -> AbstractContextManager[object]:
        if _would_be_noise(name):
            return nullcontext()
        return _current(self._start("send", {_DESTINATION: name, _TEMPLATE: template}))

    def listener(self, name: str, template: str | None, listener: "Listener") -> AbstractContextManager[object]:
        attributes = {_DESTINATION: name, _TEMPLATE: template, "messaging.destination.subscription.name": listener.name}
        # A queued listener has the spans of any job.
        return self._listening(ambient.get_current(), None if listener.queued or _would_be_noise(name) else attributes)

    @contextmanager
    def _listening(self, parent: ambient.Context, attributes: dict[str, Any] | None) -> Iterator[None]:
        token = ambient.attach(parent)
        try:
            with _current(self._start("process", attributes)) if attributes else nullcontext():
                yield
        finally:
            ambient.detach(token)

    def _start(
        self,
        operation: str,
        attributes: dict[str, Any],
        parent: ambient.Context | None = None,
        links: list[Link] | None = None,
    ) -> Span:
        destination = attributes.get(_TEMPLATE) or attributes.get(_DESTINATION)
        known = {key: value for key, value in attributes.items() if value is not None} | {
            "messaging.system": _SYSTEM,
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
        }
        name = f"{operation} {destination}" if destination else operation
        return self._tracer.start_span(name, parent, _KINDS[operation], known, links)


@contextmanager
def _current(span: Span) -> Iterator[Span]:
    # The SDK's own record of an exception would quote an encrypted job's.
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except Exception as error:
            _record(span, error)
            raise


def _context_of_dispatch(run: "Run") -> ambient.Context:
    from artisan_py import context

    current = ambient.get_current()
    if run.claim.context:
        with suppress(Exception):  # The attempt itself fails a job whose context is corrupt.
            context.restore(run.claim.context)
            return propagate.extract(context.Context.get_hidden(_CARRIER, {}), current)
    return current


def _about(run: "Run") -> dict[str, Any]:
    claim = run.claim
    return {
        _DESTINATION: claim.queue,
        _MESSAGE_ID: str(claim.id) if claim.id else None,
        _JOB: run.name,
        _ATTEMPT: claim.attempts,
        _BATCH: claim.batch_id,
    }


def _end_with_outcome(span: Span, run: "Run") -> None:
    is_cancelled = False
    if hasattr(run, "settlement"):  # There is none if the run was interrupted, as by Ctrl-C.
        is_cancelled = run.settlement.is_cancelled
        span.set_attribute(_OUTCOME, "cancelled" if is_cancelled else run.settlement.outcome.value.lower())
    if run.exception is not None and not is_cancelled:
        _record(span, run.exception)
    span.end()


def _record(span: Span, error: BaseException) -> None:
    from artisan_py.queue.run.failures import describe

    kind, failure = type(error), describe(error)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    span.set_attribute("error.type", name)
    span.set_status(StatusCode.ERROR, failure.message)
    details = {"exception.type": name, "exception.message": failure.message, "exception.stacktrace": failure.traceback}
    span.add_event("exception", details)


def _would_be_noise(event: str) -> bool:
    """Our own events, such as `WorkerStarting`, join a trace but begin none."""
    return event.startswith("artisan_py.") and not trace.get_current_span().get_span_context().is_valid
