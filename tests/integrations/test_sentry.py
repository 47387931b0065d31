"""Sentry's SDK patches much of the interpreter for good, so it runs in a worker of its own."""

import json

import pytest
from pydantic import SecretStr

pytestmark = pytest.mark.only("sqlite")

SECRET = "4711-private"
PROVIDER = """
    import atexit, json, os

    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration
    from sentry_sdk.transport import Transport

    from artisan_py.integrations.sentry import ArtisanIntegration

    events = []
    atexit.register(lambda: print(json.dumps(events)))

    class InMemory(Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    others = [LoggingIntegration(event_level=40)] if os.getenv("SENTRY_READS_LOGS") == "yes" else []
    sentry_sdk.init(transport=InMemory(), integrations=[ArtisanIntegration(), *others])
    sentry_sdk.get_global_scope().set_tag("service", "shop")
"""
JOBS = """
    from dataclasses import dataclass

    import sentry_sdk
    from pydantic import SecretStr
    from sqlalchemy import text

    from artisan_py import DB, Job, ShouldBeEncrypted

    @dataclass
    class Queries(Job):
        password: SecretStr

        def handle(self):
            DB.session().execute(text("SELECT 1"))
            raise EOFError(self.password)

    class Twice(Job):
        tries = 2
        queue = "mail"

        def handle(self):
            sentry_sdk.set_tag("customer", "ada")
            raise ValueError("plain")

        def failed(self, error):
            raise LookupError("hook")

    class Async(Job):
        async def handle(self):
            raise KeyError("async")

    class ReportsItself(Job):
        def handle(self):
            sentry_sdk.capture_message("message")
            sentry_sdk.capture_exception(error := OSError("reported"))
            raise error

    class LosesItsResult(Job):
        keep_result = 60

        def handle(self):
            return object()

    class Fine(Job):
        def handle(self):
            pass

    @dataclass
    class Encrypted(Job, ShouldBeEncrypted):
        text: str

        def handle(self):
            raise TypeError(self.text)
"""


def events_of(result):
    [events] = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("[")]
    return events


@pytest.mark.parametrize(("reads_logs", "concurrency"), [("no", 1), ("yes", 3)])
def test_each_error_arrives_once_with_its_job(project, boot, reads_logs, concurrency):
    key = "base64:" + "A" * 43 + "="
    boot(app_key=key)
    project.write("app/jobs/all.py", JOBS)
    from app.jobs import all as jobs

    kinds = [jobs.Twice(), jobs.Async(), jobs.ReportsItself(), jobs.LosesItsResult(), jobs.Fine()]
    ids = {
        type(job).__name__: job.dispatch() for job in [*kinds, jobs.Encrypted(SECRET), jobs.Queries(SecretStr(SECRET))]
    }
    project.write("app/providers/sentry.py", PROVIDER)
    flags = ["--stop-when-empty", "--queue=mail,default", f"--concurrency={concurrency}"]
    worker = project.run("queue:work", *flags, APP_KEY=key, SENTRY_READS_LOGS=reads_logs, SENTRY_DSN=None)
    events = events_of(worker)

    def summary(event):
        what = event["exception"]["values"][-1]["type"] if "exception" in event else "text"
        return event["transaction"], what, event["tags"]["job.attempt"]

    assert sorted(map(summary, events)) == [
        ("Async", "KeyError", "1"),
        ("Encrypted", "TypeError", "1"),
        ("LosesItsResult", "text", "1"),
        ("Queries", "EOFError", "1"),
        ("ReportsItself", "OSError", "1"),
        ("ReportsItself", "text", "1"),
        ("Twice", "LookupError", "2"),
        ("Twice", "ValueError", "1"),
        ("Twice", "ValueError", "2"),
    ]
    for event in events:
        tags, name = event["tags"], event["transaction"]
        assert (tags["job.name"], tags["job.id"], tags["service"]) == (name, str(ids[name]), "shop")
        assert (tags["job.queue"], tags.get("customer")) == (("mail", "ada") if name == "Twice" else ("default", None))
    assert SECRET not in json.dumps(events)
    assert "ValueError: plain" in worker.stderr


def test_a_timeout_arrives_however_slow_the_report_and_so_does_a_failed_task(project):
    project.write("app/providers/sentry.py", PROVIDER)
    project.write(
        "app/providers/tasks.py",
        """
        import time

        import sentry_sdk

        from artisan_py import Job, Schedule

        class Hangs(Job):
            timeout = 1

            def handle(self):
                time.sleep(600)

        @sentry_sdk.get_global_scope().add_event_processor
        def outlast_the_timeout(event, hint):
            time.sleep(1.5 * ("JobTimeoutError" in str(event.get("exception"))))
            return event

        def divide():
            return 1 / 0

        Schedule.job(Hangs()).every_minute()
        Schedule.call(divide).every_minute()
        """,
    )
    ticked = project.run("schedule:run", check=False, SENTRY_DSN=None)
    events = events_of(ticked) + events_of(project.run("queue:work", "--stop-when-empty", SENTRY_DSN=None))
    errors = {event["exception"]["values"][-1]["type"]: event.get("transaction") for event in events}
    assert (sorted(errors), len(events)) == (["JobTimeoutError", "ZeroDivisionError"], 2)
    assert errors["JobTimeoutError"] == "Hangs"
