"""Handing a key on: no deadlock, no lost wake-up, and never before the holder's writes are committed."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pytest
from sqlalchemy import delete, select, text

from artisan_py import DB, Artisan, DispatchError, Job, Middleware, Queue, ShouldBeUnique, WithoutOverlapping
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.keys.lost_wakeups import LostWakeUps
from artisan_py.storage.reports.keys import held_keys
from artisan_py.storage.workers.register import WorkerStore
from tests.storage.test_plans import Effort
from tests.support.models import Note, create_tables
from tests.support.waiting import wait_until

SEVERAL_KEYS = """
    from dataclasses import dataclass
    from sqlalchemy import text
    from artisan_py import DB, Job, WithoutOverlapping

    @dataclass
    class Several(Job):
        keys: list

        def middleware(self):
            return [WithoutOverlapping(key) for key in self.keys]

        def handle(self):
            if self.keys[0] % 2:
                DB.session().execute(text("INSERT INTO written VALUES (1)"))
"""


@dataclass
class Keyed(Job):
    keys: str = "k"
    limit: int = 1
    timeout = 5

    def middleware(self):
        return [WithoutOverlapping(key, limit=self.limit).shared() for key in self.keys]

    def handle(self):
        pass


class Writes(Keyed):
    def handle(self):
        DB.session().add(Note(title="written"))


@pytest.fixture
def turn(app):
    """Finishes the given claims, and returns all that can then start."""
    WorkerStore(app.queue.store).register(1, "test", 1, ["default"], 9, 20)
    claims = Claims(app.queue.store, 1)
    yield lambda *done: claims.turn([Settlement(one, Outcome.DONE) for one in done], ["default"], 9).claims
    claims.close()


def strand(app, *holders):
    tables, ids = app.database.tables, [holder.id for holder in holders]
    for column in (tables.jobs.c.id, tables.job_keys.c.job_id):
        app.database.write(lambda connection, c=column: connection.execute(delete(c.table).where(c.in_(ids))))


@pytest.mark.only("postgres")
def test_jobs_with_several_keys_cause_no_deadlock_and_no_second_attempt(app, project):
    project.write("app/jobs.py", SEVERAL_KEYS)
    [jobs], chance = app.project.modules("jobs"), random.Random(1)
    with DB.transaction() as session:
        session.execute(text("CREATE TABLE written (id int)"))
        Queue.bulk(jobs.Several(chance.sample(range(30), 3)) for _ in range(300))
    printed = project.run("queue:work", "--stop-when-empty", "--processes=4", "--concurrency=3").stdout
    with DB.engine().connect() as connection:
        assert connection.scalar(text("SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()")) == 0
    assert printed.count("RUNNING") == printed.count("DONE") == 300


class Unique(Keyed, ShouldBeUnique):
    pass


@pytest.mark.only("postgres")
@pytest.mark.parametrize("job", [Keyed("a"), Keyed("ab"), Unique("a")], ids=["one key", "two keys", "unique"])
@pytest.mark.parametrize(
    "meanwhile",
    [
        "UPDATE jobs SET worker_id = 2; UPDATE job_keys SET held = 1",
        "UPDATE jobs SET worker_id = NULL, state = 1",
        "DELETE FROM jobs; DELETE FROM job_keys",
    ],
    ids=["taken over", "handed back", "cleared"],
)
def test_a_job_that_is_lost_between_its_claim_and_its_keys_is_left_alone(app, turn, job, meanwhile):
    def rows(connection):
        return [connection.execute(select(table).order_by(*table.c)).all() for table in (tables.jobs, tables.job_keys)]

    tables, job_id = app.database.tables, job.dispatch()
    with ThreadPoolExecutor() as threads, DB.engine().begin() as connection:
        app.database.backend.lock(connection, connection.scalars(select(tables.job_keys.c.key)))
        started = threads.submit(turn)
        wait_until(lambda: Queue.find(job_id).state == "running")
        connection.exec_driver_sql(meanwhile)
        expected = rows(connection)
    assert (started.result(), app.database.read(rows)) == ([], expected)


def test_a_head_that_waits_for_another_key_is_left_to_that_key(app, turn):
    *_, both, behind = (Keyed.dispatch(keys) for keys in ("a", "b", "ba", "a"))
    a, b = turn()
    assert (turn(a), Queue.find(both).state) == ([], "waiting")
    [next_one] = turn(b)
    assert [next_one.id, turn(next_one)[0].id] == [both, behind]


def test_keys_that_read_alike_are_waited_for_apart(app, turn):
    one, other = ("a:b", "c"), ("a", "b:c")
    Queue.bulk([Keyed([one]), Keyed([other])])
    first, second = turn()
    ahead, both = Keyed.dispatch([one]), Keyed.dispatch([one, other])
    assert (turn(), turn()) == ([], [])
    settlement = Settlement(second, Outcome.DONE)
    app.queue.store.change(lambda transitions: transitions.settle([settlement], 1))
    assert Queue.find(both).state == "waiting"
    [third] = turn(first)
    assert [third.id, turn(third)[0].id] == [ahead, both]


@pytest.mark.parametrize("seed", range(3))
def test_no_wake_up_is_lost_whatever_the_keys_and_limits(app, turn, seed):
    chance = random.Random(seed)
    Queue.bulk(Keyed("".join(chance.sample("abcde", chance.randint(1, 3))), chance.randint(1, 3)) for _ in range(40))
    running = turn()
    while running:
        running += turn(running.pop(chance.randrange(len(running))))
        for _ in range(5):
            running += turn()
    assert Queue.size() == 0


def test_a_job_is_not_dropped_for_a_key_that_is_only_waited_for(app, turn):
    class Drops(Keyed):
        def middleware(self):
            return [one.dont_release() for one in super().middleware()]

    holder, _, dropper = Keyed.dispatch("a"), Keyed.dispatch("ab"), Drops.dispatch("b")
    assert [claim.id for claim in turn()] == [holder, dropper]


def test_a_stranded_line_is_listed_and_woken_without_being_read(app, turn):
    Queue.bulk([Keyed()] * 2000)
    [holder] = turn()
    assert turn() == []  # It parks the rest of the line.
    net = LostWakeUps(app.queue.store)
    assert not net.wake()
    strand(app, holder)
    Artisan.call("queue:locks")
    assert "1999 waiting" in Artisan.output()
    assert "held by nobody" in Artisan.output()
    if not app.database.backend.spans_hosts:
        with app.database.connect() as connection:
            effort = Effort(connection)
            assert net._find(connection)
            assert effort() < 200
    assert net.wake()
    assert [claim.id for claim in turn()] == [holder.id + 1]


def test_a_worker_wakes_a_stranded_line_whose_key_has_room(app, turn, work):
    Queue.bulk([Keyed("k", 2)] * 4)
    holders = turn()
    strand(app, holders[0])
    assert LostWakeUps(app.queue.store).wake()
    strand(app, holders[1], *turn())
    work()
    assert Queue.size() == 0


@pytest.mark.only("postgres")
def test_a_holder_that_raised_its_isolation_level_wakes_a_waiter_it_cannot_see(app, turn, work):
    class Isolated(Keyed):
        def handle(self):
            DB.session().execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"))
            DB.session().execute(text("CREATE TABLE written (id int)"))
            with app.database.engine.connect() as other:
                other.execute(text(f"UPDATE jobs SET available_at = 0 WHERE id = {waiter}"))
            assert (turn(), Queue.find(waiter).state) == ([], "waiting")

    Isolated.dispatch()
    waiter = Keyed().dispatch(delay=600)
    Artisan.call("queue:work --once")
    assert "DONE" in Artisan.output()
    assert Queue.find(waiter).state != "waiting"


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_synchronous_job_keeps_its_key_until_its_callers_transaction_ends(app, ending):
    create_tables()
    with DB.session() as session:
        with DB.join(session):
            Writes.dispatch_sync()
            Writes.dispatch_sync()
        assert [len(key.holders) for key in held_keys(app.database)] == [1]
        getattr(session, ending)()
    assert held_keys(app.database) == []


def test_a_synchronous_job_may_use_the_key_of_any_job_around_it(app, work):
    class Middle(Job):
        def handle(self):
            Keyed.dispatch_sync()

    class Outer(Keyed):
        def handle(self):
            Middle.dispatch_sync()

    Outer.dispatch()
    assert "DONE" in work()


def test_a_key_that_is_only_wrapped_is_refused_but_a_listed_one_may_change(app):
    class Wrapper(Middleware):
        def handle(self, job, next):
            return WithoutOverlapping("k").shared().handle(job, next)

    class Wrapped(Keyed):
        def middleware(self):
            return [*super().middleware(), Wrapper()]

    class Changing(Keyed):
        def middleware(self):
            return [WithoutOverlapping(next(keys))]

    keys = iter(range(9))
    Changing.dispatch_sync()
    Wrapped.dispatch_sync("k")
    with pytest.raises(DispatchError, match=r"does not hold the key \[k\]"):
        Wrapped.dispatch_sync("")


def test_a_unique_id_is_the_same_as_a_number_and_as_text(app):
    @dataclass
    class Once(Job, ShouldBeUnique):
        unique_id: object

        def handle(self):
            pass

    assert [Once.dispatch(one) is None for one in (7, "7", (7, "a"), ("7", "a"), 8)] == [
        False,
        True,
        False,
        True,
        False,
    ]
