"""What a class declares in Laravel's way works, or is refused with our form."""

from dataclasses import dataclass

import pydantic
import pytest

from artisan_py import (
    Cache,
    DiscoveryError,
    Dispatchable,
    DispatchError,
    Event,
    Job,
    Middleware,
    Queue,
    ServiceProvider,
    ShouldBeEncrypted,
    ShouldBeUnique,
    ShouldDispatchAfterCommit,
    ShouldHandleEventsAfterCommit,
    ShouldQueue,
    ThrottlesExceptions,
    WithoutOverlapping,
    job,
)

pytestmark = pytest.mark.only("sqlite")


def method(self, *arguments): ...


@dataclass
class Paid(Dispatchable):
    order: int


@pytest.mark.parametrize(
    ("bases", "body", "ours"),
    [
        ((Dispatchable, ShouldQueue), {"handle": method}, r"class Mine\(Job\)"),
        ((ShouldQueue, Dispatchable), {"handle": method}, r"class Mine\(Job\)"),
        ((Dispatchable, Job), {"handle": method}, r"class Mine\(Job\)"),
        ((Dispatchable, ShouldBeEncrypted), {}, "Give it to a listener"),
        ((Dispatchable, ShouldHandleEventsAfterCommit), {}, "Give it to a listener"),
        ((Dispatchable,), {"afterCommit": True}, "ShouldDispatchAfterCommit"),
        ((Dispatchable,), {"broadcastOn": method}, "no broadcasting"),
        ((WithoutOverlapping,), {"get_lock_key": method}, "`lock_key"),
        ((WithoutOverlapping,), {"getLockKey": method}, "`lock_key"),
        ((WithoutOverlapping,), {"lockKey": method}, "`lock_key`"),
        ((WithoutOverlapping,), {"release_after": 30}, "__init__"),
        ((WithoutOverlapping,), {"limit": 3}, "__init__"),
        ((ThrottlesExceptions,), {"getKey": method}, r"`by\(key\)`"),
        ((Middleware,), {"__call__": method}, "`handle`"),
        ((Job,), {"retryUntil": method}, "`retry_until`"),
        ((Job,), {"uniqueId": method}, "`unique_id`"),
        ((Job, ShouldBeUnique), {"__annotations__": {"uniqueId": str}}, "`unique_id`"),
        ((ShouldQueue,), {"shouldQueue": method}, "`should_queue`"),
        ((ShouldQueue,), {"via_queue": method}, "`queue`"),
        ((ShouldQueue,), {"viaQueue": method}, "`queue`"),
        ((ShouldQueue,), {"with_delay": method}, "`delay`"),
        ((Job,), {"after_commit": True}, "joins the caller's transaction"),
        ((Job,), {"__annotations__": {"afterCommit": bool}, "afterCommit": True}, "joins the caller's transaction"),
        ((Job,), {"connection": "sync"}, "dispatch_sync.*type annotation"),
        ((Job,), {"tags": method}, "`Context`"),
        ((Job,), {"__annotations__": {"maxExceptions": int}, "maxExceptions": 1}, "`max_exceptions`"),
        ((type("Retries", (), {"retryUntil": method}), Job), {}, "Retries.retryUntil.*`retry_until`"),
        ((ServiceProvider,), {"listen": {Paid: [method]}}, "Event.listen"),
        ((ServiceProvider,), {"singletons": {}}, "self.app.singleton"),
    ],
)
def test_a_declaration_that_nothing_would_read_is_refused(bases, body, ours):
    with pytest.raises(DispatchError, match=ours):
        type("Mine", bases, body)


@dataclass(slots=True)
class Copy(Job):
    connection: str
    chain: str
    uniqueId: int
    display_name: str = ""
    retry_after: int = 0

    def tags(self):
        return [self.connection, self.chain, self.uniqueId]

    def handle(self):
        return self.tags()


class CopyModel(Job, pydantic.BaseModel):
    connection: str = "replica"
    through: str

    def handle(self):
        return [self.connection, self.through]


class Helpers:
    def through(self):
        return "mine"


class Helped(Job, Helpers, Dispatchable):
    def __init__(self, connection):
        self.connection = connection

    def handle(self):
        return [self.connection, self.through()]


@job
def export(connection, after_commit, unique_for=3):
    return [connection, after_commit, unique_for]


def test_the_applications_own_words_are_data(app):
    assert Copy.dispatch_sync("replica", "main", 7) == ["replica", "main", 7]
    assert CopyModel.dispatch_sync(through="proxy") == ["replica", "proxy"]
    assert Helped.dispatch_sync(connection="replica") == ["replica", "mine"]
    assert export.dispatch_sync("replica", after_commit=True) == ["replica", True, 3]


def test_a_middleware_may_override_our_methods_and_read_its_own_attributes():
    class Three(WithoutOverlapping):
        limit = 3

        def __init__(self):
            super().__init__("key", limit=self.limit)

        def release_after(self, delay): ...

    assert Three().limit == 3


class Plain(Job):
    def handle(self): ...


class Reluctant(Plain):
    def should_queue(self):
        return False


class AlmostUnique(Plain):
    unique_for = 60


def test_an_option_that_this_job_cannot_use_is_refused_at_dispatch(app):
    in_constructor = Plain()
    in_constructor.maxExceptions = 3
    for given, ours in ((in_constructor, "max_exceptions"), (Reluctant(), "dispatch_if"), (AlmostUnique(), "BeUnique")):
        with pytest.raises(DispatchError, match=ours):
            given.dispatch()
    assert Queue.size() == 0


@pytest.mark.parametrize(
    ("options", "ours"), [({"after_commit": True}, "joins the"), ({"unique": False, "unique_for": 3}, "unique=False")]
)
def test_options_of_a_function_job(options, ours):
    with pytest.raises(DispatchError, match=ours):
        job(**options)(lambda: None)


def test_a_job_that_is_fired_as_an_event_is_refused_unless_somebody_listens(app):
    class ProcessFile(Dispatchable):
        def handle(self): ...

    for dispatch in (ProcessFile.dispatch, ProcessFile.dispatch, lambda: Event.dispatch(Plain())):
        with pytest.raises(DispatchError, match=r"nobody hears.*\(Job\)"):
            dispatch()
    Event.listen(ProcessFile, lambda event: "heard")
    assert ProcessFile.dispatch() == ["heard"]


@pytest.mark.parametrize(
    ("bases", "body", "ours"),
    [
        ((), {"after_commit": True}, "ShouldHandleEventsAfterCommit"),
        ((), {"queue": "mail"}, "`ShouldQueue`"),
        ((), {"should_queue": method}, "`ShouldQueue`"),
        ((ShouldBeUnique,), {}, "`ShouldQueue`"),
        ((ShouldDispatchAfterCommit,), {}, "ShouldHandleEventsAfterCommit"),
    ],
)
def test_a_listener_that_is_not_queued_has_no_options(app, bases, body, ours):
    with pytest.raises(DispatchError, match=ours):
        Event.listen(Paid, type("Mine", bases, {"handle": method, **body}))


def test_listeners_that_would_not_do_what_they_say(app):
    with pytest.raises(DispatchError, match="would run at once"):
        Event.listen(Paid, export)
    with pytest.raises(DispatchError, match="`Observer`"):
        Event.listen("eloquent.created: Note", lambda note: None)


@pytest.mark.parametrize(("name", "ours"), [("handlePaid", "handle_paid"), ("__invoke", "handle")])
def test_discovery_refuses_a_handler_under_laravels_name(project, boot, name, ours):
    source = f"from artisan_py import JobFailed\nclass Audit:\n    def {name}(self, event: JobFailed): ...\n"
    project.write("app/listeners/audit.py", source)
    with pytest.raises(DiscoveryError, match=f"audit.py.*`{ours}`"):
        boot()


class WithoutTheEvent(ShouldQueue, ShouldBeUnique):
    def queue(self):
        return "mail"

    def tries(self):
        return 2

    def retry_until(self):
        return None

    def should_queue(self):
        return True

    def unique_id(self):
        return "one"

    def middleware(self):
        return [WithoutOverlapping("mail")]

    def handle(self, paid):
        raise ValueError("no mail server")

    def failed(self, error):
        Cache.put("error", str(error))


class WithoutTheError(ShouldQueue):
    def handle(self, paid):
        raise ValueError

    def failed(self, paid):
        Cache.put("order", paid.order)


def test_a_listeners_hooks_may_leave_out_arguments(app, work):
    Event.listen(Paid, WithoutTheEvent)
    Event.listen(Paid, WithoutTheError)
    Paid.dispatch(7)
    Paid.dispatch(7)
    assert Queue.size("mail") == 1
    printed = work()
    assert (printed.count("RETRY"), printed.count("FAIL")) == (1, 3)
    assert (Cache.get("error"), Cache.get("order")) == ("no mail server", 7)
