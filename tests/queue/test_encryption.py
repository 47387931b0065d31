"""Nothing of an encrypted job's arguments is stored or logged in clear."""

import asyncio
import json
from dataclasses import dataclass

import pytest
from sqlalchemy import select, text

from artisan_py import (
    DB,
    Bus,
    Event,
    Job,
    JobFailed,
    Queue,
    ShouldBeEncrypted,
    ShouldBeUnique,
    ShouldQueue,
    ThrottlesExceptions,
    WithoutOverlapping,
)
from artisan_py.model.guards import Guards, key_number
from artisan_py.payload import class_name
from artisan_py.queue.encryption import generate_key
from artisan_py.storage.reports.job import find_job

SECRET = "hunter" + "2"
heard = []


@dataclass
class Leaks(Job, ShouldBeEncrypted):
    secret: str
    how: str

    def middleware(self):
        throttle = [ThrottlesExceptions().backoff(600).report()] if self.how == "throttled" else []
        return [WithoutOverlapping(self.secret), WithoutOverlapping(self.secret).shared(), *throttle]

    def handle(self):
        if self.how == "database":
            DB.session().execute(text("INSERT INTO once VALUES (:secret), (:secret)"), {"secret": self.secret})
        elif self.how == "fail":
            self.fail(f"{self.secret} is wrong")
        elif self.how == "group":
            raise ExceptionGroup("several", [KeyError(self.secret)])
        else:
            raise ValueError(self.secret)

    def failed(self, error):
        heard.append(error)
        raise RuntimeError(self.secret)


class Alert(ShouldQueue):
    queue, delay = "alerts", 600

    def handle(self, event: JobFailed):
        pass


class Catches(Job):
    delay = 600

    def handle(self):
        pass


@dataclass
class Charge(Job, ShouldBeEncrypted, ShouldBeUnique):
    card: str

    def middleware(self):
        return [WithoutOverlapping(self.card)]

    def handle(self):
        pass


@pytest.fixture
def stored(app):
    return lambda job_id: find_job(app.database, job_id)


def everything_stored(app, sql):
    return str([sql(select(table)) for table in app.database.tables.jobs.metadata.sorted_tables])


def test_no_error_of_an_encrypted_job_quotes_its_arguments(boot, sql, work, stored, caplog):
    class Outer(Job):
        def handle(self):
            try:
                Leaks(SECRET, "raise").dispatch_sync()
            except ValueError as error:
                raise LookupError(f"because of {error}") from error

    app = boot(app_key=generate_key())
    heard.clear()
    sql(text("CREATE TABLE once (secret text UNIQUE)"))
    Event.listen(JobFailed, Alert)
    ids = [Leaks(SECRET, how).dispatch() for how in ("database", "fail", "group", "throttled")]
    Leaks(SECRET, "raise").dispatch(delay=600)
    Bus.chain([Leaks(SECRET, "raise")]).catch(Catches()).dispatch()
    Outer.dispatch()
    printed = work("--json")
    assert SECRET not in everything_stored(app, sql) + printed + caplog.text
    assert {record.exc_info[2] for record in caplog.records if "Leaks" in record.getMessage()} == {None}
    assert Queue.find(ids[0]).error.startswith("IntegrityError: (the message is withheld")
    assert "DB.session().execute(" in stored(ids[0]).traceback
    assert "KeyError" in stored(ids[2]).traceback
    assert SECRET in str(heard[0])


@pytest.mark.only("sqlite")
def test_a_timeout_of_an_encrypted_job_still_says_what_and_where(boot, work, stored):
    class Naps(Job, ShouldBeEncrypted):
        timeout = 0.05

        async def handle(self):
            await asyncio.sleep(600)

    boot(app_key=generate_key())
    job_id = Naps.dispatch()
    work()
    assert stored(job_id).error == "JobTimeoutError: The job timed out after 0.05 s."
    assert "asyncio.sleep(600)" in stored(job_id).traceback


def test_keys_cannot_be_guessed_and_outlast_a_rotation(boot, sql):
    def guards():
        return [Guards.load(row.guards) for row in sql(select(jobs).order_by(jobs.c.id))]

    old, new = generate_key(), generate_key()
    jobs = boot(app_key=old).database.tables.jobs
    assert [bool(Charge.dispatch(card)) for card in ("4111", "4111")] == [True, False]
    name = class_name(Charge)
    guesses = ["unique", f"{name}.handle", {"card": "4111"}], ["overlap", "", name, "4111"]
    assert {key_number(json.dumps(guess)) for guess in guesses}.isdisjoint(guards()[0].numbers())

    boot(app_key=new, app_previous_keys=old)
    assert [bool(Charge.dispatch(card)) for card in ("4111", "5500")] == [False, True]
    sql(jobs.update().values(unique_key=None).where(jobs.c.id == 1))
    Charge.dispatch("4111")
    before, _, after = guards()
    assert before.keys[0].number in {key.number for key in after.keys}

    boot(app_key=new)
    assert [bool(Charge.dispatch(card)) for card in ("4111", "5500")] == [False, False]
