"""What is called in Laravel's way works, or is refused with our form."""

import asyncio
import copy
import json
import pickle
from dataclasses import dataclass
from enum import Enum, IntEnum, StrEnum, auto

import pydantic
import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

import artisan_py
from artisan_py import (
    Artisan,
    ArtisanError,
    Bus,
    Cache,
    Container,
    Dispatchable,
    DispatchError,
    Event,
    FailOnException,
    Job,
    Limit,
    Queue,
    RateLimiter,
    ResolutionError,
    Schedule,
    ShouldQueue,
    Skip,
    WithoutOverlapping,
    job,
)
from artisan_py.testing import isolated_queue

sqlite = pytest.mark.only("sqlite")


@dataclass
class Ship(Job):
    order: int

    def handle(self):
        return self.order


class ShipModel(Job, pydantic.BaseModel):
    def handle(self): ...


@dataclass
class Paid(Dispatchable):
    order: int


@job
def ship(order): ...


@sqlite
@pytest.mark.parametrize(
    ("written", "ours"),
    [
        ("Ship.dispatch(1).delay(5)", 'queued already.*dispatch\\(queue="mail", delay=5\\)'),
        ("Ship.dispatch(1).on_queue('a')", 'queue="mail"'),
        ("ship.dispatch(1).onQueue('a')", 'queue="mail"'),
        ("Ship.dispatch(1).afterCommit()", "joins the caller's transaction"),
        ("Bus.chain([Ship(1)]).dispatch().onQueue('a')", 'queue="mail"'),
        ("Ship(1).delay(5)", "delay=5"),
        ("Ship(1).onQueue('a')", 'queue="mail"'),
        ("Ship.dispatchSync(1)", "`dispatch_sync`"),
        ("Ship.with_chain([])", "Bus.chain"),
        ("ship.delay(1)", "delay=5"),
        ("ShipModel.dispatch(after_commit=True)", "joins the caller's transaction"),
        ("ShipModel.dispatch_if(lambda job: True, queue='a')", r"ShipModel\(...\).dispatch\(queue"),
        ("Paid.dispatchIf(True, 1)", "`dispatch_if`"),
        ("Bus.chain([]).delay(5)", "delay=5"),
        ("Bus.batch([]).onQueue('a')", 'queue="mail"'),
        ("Bus.batch([]).allowFailures()", "`allow_failures`"),
        ("Bus.dispatch(Ship(1))", r"job.dispatch\(\)"),
        ("Queue.failing(print)", "Queue has no `failing`.*JobFailed"),
        ("Queue.isPaused()", "`is_paused`"),
        ("Queue.assertPushed(Ship)", "with Queue.fake"),
        ("Event.assert_dispatched(Paid)", "with Event.fake"),
        ("Event.defer(lambda: None)", "with Event.defer"),
        ("DB.beginTransaction()", "with DB.transaction"),
        ("Cache.forever('a', 1)", "Cache.put"),
        ("Cache.lock('a', 10).get()", r"acquire\(\)"),
        ("Cache.lock('a', 10).block(5)", "wait=5"),
        ("RateLimiter.for_('a', print)", "RateLimiter.define"),
        ("RateLimiter.throttle('a', allow=1, every=1).then(print)", "with RateLimiter.throttle"),
        ("Limit.perMinute(5)", "`per_minute`"),
        ("Context.addHidden('a', 1)", "`add_hidden`"),
        ("Container().bindIf(Ship)", r"bound\(abstract\)"),
        ("WithoutOverlapping('a', 300, 30)", "release_after=30, expires_after=300"),
        ("WithoutOverlapping('a', releaseAfter=5)", "WithoutOverlapping takes no `releaseAfter`.*`release_after`"),
        ("WithoutOverlapping('a', expire_after=5)", "It takes key, release_after, expires_after, limit"),
        ("ThrottlesExceptions(maxAttempts=5)", "`max_attempts`"),
        ("Limit.per_minute(5, decayMinutes=2)", "It takes allow, minutes"),
        ("Bus.chain([]).prepend(Ship(1))", "prepend_to_chain"),
        ("Schedule.MONDAY", 'days\\("monday"'),
        ("Event.listen(Ship, print)", "Ship is a job.*JobQueued"),
        (r"Event.listen(r'Illuminate\Queue\Events\JobFailed', print)", "artisan_py.JobFailed"),
        ("Event.fake([Ship])", "Ship is a job.*Queue.fake"),
        ("WithoutOverlapping('a').dontRelease()", "`dont_release`"),
        ("Schedule.job(Ship(1)).everyFiveMinutes()", "`every_five_minutes`"),
        ("Schedule.job(Ship(1)).run_in_background()", "runs in a worker"),
    ],
)
def test_the_error_shows_our_form(app, written, ours):
    app.has_booted = False  # As in a provider, where tasks are scheduled.
    with pytest.raises((AttributeError, TypeError, ArtisanError), match=ours):
        eval(written, {name: getattr(artisan_py, name) for name in artisan_py.__all__} | globals())


@sqlite
def test_other_missing_attributes_are_missing_as_usual(app):
    for owner in (Ship, Ship(1), Ship.dispatch(1), ship, Queue, Cache.lock("a", 1), WithoutOverlapping()):
        assert not hasattr(owner, "nonsense")
        assert not hasattr(owner, "on_queue")
    assert copy.deepcopy(WithoutOverlapping("a")).key == "a"


@pytest.mark.parametrize(("name", "ours"), [("SerializesModels", "Take it out"), ("Queueable", "`Job`")])
def test_an_import_says_what_to_use(name, ours):
    with pytest.raises(ImportError, match=f"has no {name}.*{ours}"):
        exec(f"from artisan_py import {name}")
    assert not hasattr(artisan_py, "Nonsense")


def test_the_id_is_an_int_wherever_it_goes(app, database_url, url_for, dialect):
    job_id = Ship.dispatch(1)
    assert (job_id, repr(job_id), f"{job_id:03}", json.dumps([job_id])) == (1, "1", "001", "[1]")
    assert pydantic.TypeAdapter(pydantic.StrictInt).validate_python(job_id) == 1
    Cache.put("id", job_id)
    assert Cache.increment("id") == 2
    copies = [pickle.loads(pickle.dumps(job_id)), Ship.dispatch_sync(job_id), Ship.dispatch_sync([job_id])[0]]
    assert [(type(each), each) for each in copies] == [(int, 1)] * 3
    assert Queue.find(job_id).state == "ready"

    query = text("SELECT id FROM jobs WHERE id = :id")
    for driver in ["pysqlite"] if dialect == "sqlite" else ["psycopg", "psycopg2"]:
        engine = create_engine(url_for(driver))
        with engine.connect() as connection:
            assert connection.scalar(query, {"id": job_id}) == 1
        engine.dispose()

    async def find():
        engine = create_async_engine(url_for("aiosqlite" if dialect == "sqlite" else "asyncpg"))
        async with engine.connect() as connection:
            assert await connection.scalar(query, {"id": job_id}) == 1
        await engine.dispose()

    asyncio.run(find())


@sqlite
def test_a_function_as_condition_gets_the_job(app):
    async def never():
        return False

    skipped = [
        Ship.dispatch_if(lambda job: False, 1),
        Ship.dispatch_if(never, 1),
        Ship(1).dispatch_if(lambda job: job.order == 2, queue="a"),
        Ship.dispatch_unless(lambda job: job.order == 1, 1),
        ship.dispatch_if(lambda job: job.order == 2, 1),
        ship.dispatch_unless(lambda: True, 1),
        Paid.dispatch_if(lambda event: event.order == 2, 1),
    ]
    assert (skipped, Queue.size("*")) == ([None] * 7, 0)
    Ship.dispatch_if(lambda job: job.order == 1, 1)
    Ship(1).dispatch_unless(lambda job: False, queue="a")
    ship.dispatch_if(lambda job: job.order == 1, 1)
    ship.dispatch_unless(lambda job: False, 1)
    assert (Queue.size(), Queue.size("a")) == (3, 1)


@sqlite
def test_a_function_as_default_is_called_only_if_it_is_needed(app):
    assert (Cache.get("a", lambda: 7), Cache.pull("a", lambda: 8), Cache.get("a", list)) == (7, 8, list)
    Cache.put("a", None)
    assert Cache.get("a", lambda: 1 / 0) is None


@sqlite
def test_a_limiter_may_leave_out_its_argument(app):
    RateLimiter.define("mail", lambda: Limit.per_minute(1))
    assert [RateLimiter.attempt("mail") == 0 for _ in range(2)] == [True, False]


def test_arguments_for_a_finished_object_are_not_dropped():
    container = Container()
    container.instance(Ship, Ship(1))
    with pytest.raises(ResolutionError, match="cannot take order="):
        container.make(Ship, order=2)


class Text(Enum):
    FAST = "urgent"


class Numbered(Enum):
    urgent = auto()


class Ranked(IntEnum):
    urgent = 1


class Named(StrEnum):
    URGENT = auto()


class Notify(ShouldQueue):
    queue = Text.FAST

    def handle(self, event): ...


@sqlite
@pytest.mark.parametrize("queue", [Text.FAST, Numbered.urgent, Ranked.urgent, Named.URGENT], ids=repr)
def test_any_enum_names_a_queue(app, queue):
    with Queue.fake() as fake:
        Ship(1).dispatch(queue=queue)
    fake.assert_pushed_on(queue, Ship)
    app.has_booted = False
    assert Schedule.job(Ship(1), queue).queue == "urgent"

    with isolated_queue() as isolated:
        Event.listen(Paid, Notify)
        assert [each.queue for listing in Event.listing() for each in listing.listeners] == ["urgent"]
        Paid.dispatch(1)
        Ship(1).dispatch(queue=queue)
        Queue.bulk([Ship(2)], queue)
        Bus.chain([Ship(3), Ship(4)]).dispatch(queue=queue)
        Bus.batch([Ship(5)]).then(Ship(6)).dispatch(queue=queue)
        assert Queue.size(queue) == Queue.size("urgent") == 5
        Queue.pause(queue)
        assert Queue.is_paused("urgent") and Queue.is_paused(queue)
        Queue.resume(queue)
        assert isolated.work(queue) == 7
        Queue.later(60, Ship(7), queue)
        assert Queue.clear(queue) == 1
    Ship(1).dispatch(queue=queue)
    Artisan.call("queue:work", {"--queue": queue, "--stop-when-empty": True})
    assert Queue.size(queue) == 0


def doubled(job, next):
    next(job)
    next(job)


async def noted(job, next):
    Wrapped.calls.append("before")
    await next(job)


def generator(job, next):
    yield


class Wrapped(Job):
    calls = stack = None

    def middleware(self):
        return Wrapped.stack

    def handle(self):
        Wrapped.calls.append("handle")
        if len(Wrapped.stack) == 1:
            raise ValueError


@sqlite
def test_a_function_is_middleware(app, work):
    Wrapped.calls, Wrapped.stack = [], [noted, doubled]
    Queue.middleware([lambda job, next: Wrapped.calls.append("global") or next(job)])
    Wrapped.dispatch()
    assert "DONE" in work()
    assert Wrapped.calls == ["global", "before", "handle", "handle"]


@sqlite
@pytest.mark.parametrize(("given", "problem"), [(lambda job: None, r"\(job, next\)"), (generator, "is a generator")])
def test_a_function_that_could_not_run_the_job_is_refused(app, given, problem):
    Wrapped.stack = [given]
    with pytest.raises(DispatchError, match=problem):
        Wrapped.dispatch()


@sqlite
@pytest.mark.parametrize(
    ("middleware", "ending"),
    [(Skip.when(lambda job: isinstance(job, Wrapped)), "SKIPPED"), (FailOnException(lambda error: True), "FAIL")],
)
def test_a_middlewares_predicate_takes_what_it_needs(app, work, middleware, ending):
    Wrapped.calls, Wrapped.stack = [], [middleware]
    Wrapped.dispatch()
    printed = work("--tries=2")
    assert ending in printed
    assert "RETRY" not in printed


@sqlite
def test_a_job_is_not_fired_as_an_event_even_if_a_wildcard_would_hear_it(app):
    heard = []
    Event.listen("*", lambda name, payload: heard.append(name))
    assert Event.has_listeners(Ship)
    with pytest.raises(DispatchError, match="its own `dispatch`"):
        Event.dispatch(Ship(1))
    assert heard == []
    with Event.fake() as events, pytest.raises(DispatchError, match="Ship is a job"):
        events.assert_not_dispatched(Ship)


@sqlite
@pytest.mark.parametrize(("name", "value"), [("middleware", lambda self: [Skip.when(True)]), ("delay", 60)])
def test_a_listener_that_is_not_queued_has_no_middleware_or_delay(app, name, value):
    listener = type("Plain", (), {"handle": lambda self, event: None, name: value, "__module__": __name__})
    with pytest.raises(DispatchError, match=f"Plain.{name} would be ignored.*ShouldQueue"):
        Event.listen(Paid, listener)


@sqlite
@pytest.mark.parametrize("way", [lambda job: job, lambda job: Bus.chain([job]), lambda job: Bus.batch([job])])
def test_a_fakes_check_reads_the_dispatchs_queue_and_delay_from_the_job(app, way):
    shipment = Ship(1)
    with Queue.fake() as fake:
        way(shipment).dispatch(queue="mail", delay=5)
    fake.assert_pushed(Ship, lambda job: job is shipment and (job.queue, job.delay) == ("mail", 5))
    fake.assert_not_pushed(Ship, lambda job: job.queue == "default")
    assert vars(shipment) == {"order": 1}


@sqlite
def test_a_typed_function_is_a_check_of_a_link(app):
    def is_second(job: Ship):
        return job.order == 2

    with Bus.fake() as fake:
        Bus.chain([ShipModel(), Ship(2)]).dispatch()
    fake.assert_chained([ShipModel, is_second])
    with pytest.raises(AssertionError):
        fake.assert_chained([is_second, Ship])


@sqlite
def test_a_conditional_chain_or_batch_can_be_detached(app):
    with pytest.raises(ZeroDivisionError), artisan_py.DB.transaction():
        for flow in (Bus.chain, Bus.batch):
            flow([Ship(1)]).dispatch_if(True, detached=True)
            flow([Ship(2)]).dispatch_unless(False, detached=True)
        Ship.dispatch(3)
        raise ZeroDivisionError
    assert Queue.size() == 4


@sqlite
def test_another_connection_before_a_queues_name_gets_a_warning(app):
    Artisan.call("queue:monitor redis:default")
    assert "no connection [redis]" in Artisan.output()
    Ship(1).dispatch(queue="redis:default")
    Artisan.call("queue:monitor redis:default")
    assert "no connection" not in Artisan.output()
