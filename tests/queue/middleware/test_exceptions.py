import builtins
from dataclasses import dataclass

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession

from artisan_py import DB, Artisan, DispatchError, Event, Job, Middleware, Queue
from artisan_py.queue.lifecycle import JobReleased
from artisan_py.queue.middleware.exceptions import FailOnException, ThrottlesExceptions

WRITE = text("INSERT INTO calls VALUES (1)")
stack = []
entered = []


@pytest.fixture(autouse=True)
def fresh(app):
    stack.clear()
    entered.clear()
    with DB.transaction() as session:
        session.execute(text("CREATE TABLE calls (id INTEGER)"))


@dataclass
class CallService(Job):
    error: str | None = "ConnectionError"

    def middleware(self):
        return stack

    def handle(self):
        DB.session().execute(WRITE)
        self.finish()

    def finish(self):
        entered.append(self.job_id)
        if self.error:
            raise getattr(builtins, self.error)("the service is down")


class CallServiceAsync(CallService):
    async def handle(self, session: AsyncSession):
        await session.execute(WRITE)
        self.finish()


class Persistent(CallService):
    tries = 3


class WithDeadline(CallService):
    max_exceptions = 1

    def retry_until(self):
        return 3600


class Broken(Middleware):
    def handle(self, job, next):
        raise ConnectionError


def work():
    """Works the queue, and gives the delays of the releases."""
    delays = []
    Event.listen(JobReleased, lambda event: delays.append(event.delay))
    assert Artisan.call("queue:work --stop-when-empty") == 0
    return delays


def stored_calls():
    with DB.session() as session:
        return session.scalar(text("SELECT count(*) FROM calls"))


def states(*job_ids):
    return [Queue.find(job_id).state for job_id in job_ids]


@pytest.mark.parametrize("job", [CallService, CallServiceAsync])
def test_exceptions_roll_back_cost_no_try_and_then_hold_the_whole_class_back(job):
    stack.append(ThrottlesExceptions(2, 600).backoff(30))
    job_ids = [job.dispatch() for _ in range(4)]
    delays = work()
    assert entered == job_ids[:2]
    assert states(*job_ids) == ["delayed"] * 4
    assert delays[:2] == [30, 30]
    assert all(550 < delay <= 600 for delay in delays[2:])
    assert stored_calls() == 0
    assert "ConnectionError: the service is down" in Artisan.output()


def test_a_success_resets_the_count():
    stack.append(ThrottlesExceptions(2).backoff(lambda error: len(str(error))))
    job_ids = [CallService.dispatch(error) for error in ["OSError", None, "OSError", None]]
    assert work() == [19, 19]
    assert entered == job_ids
    assert stored_calls() == 2


@pytest.mark.parametrize(
    ("scope", "runs"),
    [(lambda one: one, [0, 2]), (lambda one: one.by("service"), [0]), (lambda one: one.by_job(), [0, 1, 2])],
)
def test_the_count_is_for_a_class_a_key_or_one_job(scope, runs):
    stack.append(scope(ThrottlesExceptions(1)))
    job_ids = [job.dispatch() for job in [CallService, CallService, Persistent]]
    work()
    assert entered == [job_ids[index] for index in runs]


@pytest.mark.parametrize(("job", "attempts"), [(CallService, 6), (Persistent, 8)])
def test_a_job_that_always_raises_ends_by_itself(job, attempts):
    stack.append(ThrottlesExceptions(2, 0.05))
    job_id = job.dispatch()
    while Queue.size():
        work()
    assert len(entered) == attempts
    assert Queue.find(job_id).error == "ConnectionError: the service is down"


def test_a_deadline_replaces_the_bound_on_attempts():
    stack.append(ThrottlesExceptions(1, 0.02))
    job_id = WithDeadline.dispatch()
    while len(entered) < 5:
        Artisan.call("queue:work --once")
        assert states(job_id) != ["failed"]


def test_the_bound_on_attempts_can_be_given():
    stack.append(ThrottlesExceptions().give_up_after(2))
    job_id = WithDeadline.dispatch()
    work()
    assert (len(entered), states(job_id)) == (2, ["failed"])


def test_an_error_from_inner_middleware_spends_a_try():
    stack.extend([ThrottlesExceptions(), Broken()])
    job_id = CallService.dispatch()
    work()
    assert states(job_id) == ["failed"]


def test_modifiers_choose_what_each_exception_means(caplog):
    throttles = ThrottlesExceptions().backoff(60).when([OSError, LookupError]).report(TimeoutError)
    stack.append(throttles.delete_when(KeyError).fail_when(lambda error: isinstance(error, PermissionError)))
    errors = ["TimeoutError", "OSError", "KeyError", "PermissionError", "ValueError"]
    job_ids = [Persistent.dispatch(error) for error in errors]
    work()
    assert states(*job_ids) == ["delayed", "delayed", "done", "failed", "failed"]
    assert [entered.count(job_id) for job_id in job_ids] == [1, 1, 1, 1, 3]
    assert stored_calls() == 0
    reported = [record.exc_info[0] for record in caplog.records if "raised an exception" in record.getMessage()]
    assert reported == [TimeoutError]


def test_a_synchronous_caller_gets_the_error_and_it_counts():
    stack.append(ThrottlesExceptions(1))
    with pytest.raises(ConnectionError):
        CallService.dispatch_sync()
    with pytest.raises(DispatchError, match="throttled"):
        CallService.dispatch_sync()
    assert stored_calls() == 0


@pytest.mark.parametrize(
    "middleware",
    [
        FailOnException(KeyError, OSError),
        FailOnException([OSError]),
        FailOnException(lambda error, job: job.error == type(error).__name__ == "ConnectionError"),
    ],
)
def test_a_matching_exception_fails_the_job_at_once(middleware):
    stack.append(middleware)
    job_ids = [Persistent.dispatch(error) for error in ["ConnectionError", "ValueError"]]
    work()
    assert states(*job_ids) == ["failed", "failed"]
    assert [entered.count(job_id) for job_id in job_ids] == [1, 3]
    assert stored_calls() == 0


def test_an_outer_throttle_does_not_revive_a_failed_job():
    stack.extend([ThrottlesExceptions(), FailOnException(OSError)])
    job_id = Persistent.dispatch()
    work()
    assert (entered, states(job_id)) == ([job_id], ["failed"])


@pytest.mark.parametrize("match", ["ValueError", ValueError(), int, [ValueError, None]])
def test_what_is_no_exception_class_is_refused(match):
    with pytest.raises(DispatchError, match="exception classes or a function"):
        FailOnException(match)
