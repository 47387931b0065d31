import asyncio
import json
import os
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import pytest
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.trace import SpanKind, StatusCode
from sqlalchemy import select, update

from artisan_py import (
    DB,
    Bus,
    Context,
    Event,
    Job,
    JobProcessed,
    Queue,
    ShouldBeEncrypted,
    ShouldDispatchAfterCommit,
    ShouldHandleEventsAfterCommit,
    ShouldQueue,
    Steps,
    WorkerStarting,
)
from artisan_py.errors import DispatchError, JobCancelledError
from artisan_py.integrations.opentelemetry import ArtisanInstrumentor
from tests.support.models import Note, saved
from tests.support.projects import CLI

pytestmark = pytest.mark.only("sqlite")

JOB, OUTCOME = "messaging.artisan_py.job.name", "messaging.artisan_py.job.outcome"
ATTEMPT, BATCH = "messaging.artisan_py.job.attempt", "messaging.artisan_py.batch.id"
SECRET = "4711-" + "private"  # Not in one piece, since a stack trace quotes source lines.
actions = {}


@dataclass
class Plain(Job):
    text: str = ""

    def handle(self):
        actions.get(self.text, lambda job: None)(self)


@dataclass
class Async(Job):
    text: str = ""

    async def handle(self):
        await asyncio.sleep(0)
        await Plain().adispatch(queue=self.text)


@dataclass
class Fails(Job):
    text: str = ""
    tries = 2

    def handle(self):
        raise ValueError(f"cannot {self.text}")

    def failed(self, error):
        Plain().dispatch(queue="alerts")


class Encrypted(Fails, ShouldBeEncrypted):
    tries = 1


@dataclass
class Renames(Job):
    note: Note

    def handle(self):
        self.note.title = "taken"


class Gathers(Job):
    def handle(self, steps: Steps):
        steps.gather("parts", [Plain(), Plain()])


@dataclass
class Placed:
    text: str = ""


class Committed(ShouldDispatchAfterCommit):
    pass


class Mails(ShouldQueue):
    queue = "mail"

    def handle(self, event):
        pass


class Later(ShouldHandleEventsAfterCommit):
    def handle(self, event):
        Plain().dispatch()


class Traces:
    def __init__(self, **options):
        self._exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def all(self):
        return self._exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.all() if span.name == name]

    def paths(self):
        """Each span with its ancestors, sorted."""
        by_id = {span.context.span_id: span for span in self.all()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, self.all()))

    def text(self):
        return "".join(span.to_json() for span in self.all())


@pytest.fixture
def traces(app):
    traces = Traces()
    ArtisanInstrumentor().instrument(tracer_provider=traces.provider)
    yield traces
    actions.clear()
    if ArtisanInstrumentor().is_instrumented_by_opentelemetry:
        ArtisanInstrumentor().uninstrument()


def messaging(operation, destination, **more):
    return {
        "messaging.system": "artisan_py",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": destination,
        **more,
    }


@pytest.mark.only("sqlite", "postgres")
def test_a_job_continues_the_trace_of_its_dispatch(traces, work):
    actions[SECRET] = lambda job: traces.provider.get_tracer("app").start_span("query").end()
    with traces.span("request"):
        job_id = Plain(SECRET).dispatch(queue="mail")
    work()
    assert traces.paths()[-1] == "request > send mail > process mail > query"
    [send], [process] = traces.named("send mail"), traces.named("process mail")
    job = {"messaging.message.id": str(job_id), JOB: "Plain"}
    assert (send.kind, send.attributes) == (SpanKind.PRODUCER, messaging("send", "mail", **job))
    assert process.attributes == messaging("process", "mail", **job, **{ATTEMPT: 1, OUTCOME: "done"})
    assert (process.kind, process.status.status_code) == (SpanKind.CONSUMER, StatusCode.UNSET)
    assert [link.context.span_id for link in process.links] == [send.context.span_id]
    assert SECRET not in traces.text()


@pytest.mark.parametrize("concurrency", [1, 4])
def test_neighbours_and_their_children_each_keep_their_own_trace(traces, work, concurrency):
    for name in "abcd":
        actions[name] = lambda job: Plain().dispatch(queue=job.text)
        with traces.span(name):
            (Async if name in "ab" else Plain)(name).dispatch()
    work(f"--concurrency={concurrency}")
    assert [path for path in traces.paths() if path.count(">") == 4] == [
        f"{name} > send default > process default > send {name} > process {name}" for name in "abcd"
    ]


def test_each_attempt_has_a_span_with_its_error_and_what_follows_belongs_to_it(traces, work, caplog):
    logged_in = []
    caplog.handler.addFilter(lambda record: logged_in.append(trace.get_current_span().get_span_context()))
    Fails("pay").dispatch()
    try:
        work()
    finally:
        caplog.handler.filters.clear()
    first, second = attempts = traces.named("process default")
    assert [(span.attributes[ATTEMPT], span.attributes[OUTCOME]) for span in attempts] == [(1, "retry"), (2, "fail")]
    for span in attempts:
        [event] = span.events
        assert (span.status.status_code, span.attributes["error.type"]) == (StatusCode.ERROR, "ValueError")
        assert (event.name, event.attributes["exception.message"]) == ("exception", "cannot pay")
        assert "in handle" in event.attributes["exception.stacktrace"]
    assert logged_in == [first.context, second.context]
    assert traces.paths()[-1] == "send default > process default > send alerts > process alerts"
    assert traces.named("send alerts")[0].parent.span_id == second.context.span_id
    assert not traces.named("settle default")


def test_a_release_is_no_error(traces, work):
    actions["wait"] = lambda job: job.release(600)
    Plain("wait").dispatch()
    work()
    [span] = traces.named("process default")
    assert (span.attributes[OUTCOME], span.status.status_code) == ("released", StatusCode.UNSET)


def test_a_write_that_the_database_refuses_in_the_end_is_recorded(traces, tables, work):
    note = saved(Note())
    with DB.transaction() as session:
        session.connection().exec_driver_sql(
            "CREATE TRIGGER refuse BEFORE UPDATE ON notes BEGIN SELECT raise(ABORT, 'title is taken'); END"
        )
    Renames(note).dispatch()
    work()
    [failed] = [span for span in traces.all() if span.status.status_code is StatusCode.ERROR]
    assert (failed.attributes[JOB], failed.attributes[OUTCOME]) == ("Renames", "fail")
    assert failed.name == "settle default"
    assert "title is taken" in failed.status.description
    assert len({span.context.trace_id for span in traces.all()}) == 1


@pytest.mark.parametrize("connection", ["database", "sync"])
def test_no_span_quotes_an_encrypted_job(traces, boot, work, connection):
    boot(queue_connection=connection, app_key="base64:" + "A" * 43 + "=")
    try:
        Encrypted(SECRET).dispatch()
    except ValueError:
        assert traces.named("send default")[0].attributes["error.type"] == "ValueError"
    work()
    assert traces.named("process default")[0].attributes["error.type"] == "ValueError"
    assert SECRET not in traces.text()


def test_a_refused_dispatch_is_an_error(traces):
    with pytest.raises(DispatchError):
        Queue.push(object())
    [span] = traces.all()
    assert (span.name, span.attributes["error.type"]) == ("send", "artisan_py.errors.DispatchError")


def test_a_bulk_is_one_dispatch(traces, work):
    Queue.bulk(Plain() for _ in range(3))
    work()
    assert traces.paths() == ["send default", *["send default > process default"] * 3]
    [send] = traces.named("send default")
    assert send.attributes == messaging("send", "default", **{JOB: "Plain", "messaging.batch.message_count": 3})


@pytest.mark.parametrize("connection", ["database", "sync"])
def test_links_members_and_callbacks_are_in_the_trace_of_their_flow(traces, boot, work, connection):
    boot(queue_connection=connection)
    actions["grow"] = lambda job: job.append_to_chain(Plain())
    actions["add"] = lambda job: job.batch().add([Plain()])
    batch = Bus.batch([Plain("add"), [Plain(), Plain()]]).then(Plain())
    Bus.chain([Plain("grow"), batch]).catch(Plain()).dispatch(queue="flow")
    work()
    assert traces.paths() == [
        "send flow",
        *["send flow > process flow"] * 5,
        "send flow > process flow > process flow",
        "send flow > process flow > send flow",
        "send flow > process flow > send flow > process flow",
    ]
    [first] = [span for span in traces.all() if not span.parent]
    assert first.attributes["messaging.batch.message_count"] == 4
    assert sum(BATCH in span.attributes for span in traces.named("process flow")) == 4


def test_a_batch_on_several_queues_names_itself_and_no_queue(traces):
    mail = Fails()
    mail.queue = "mail"
    batch = Bus.batch([Plain(), mail]).dispatch()
    [span] = traces.all()
    assert (span.name, span.attributes[BATCH], JOB in span.attributes) == ("send", batch.id, False)


def test_a_job_that_is_retried_by_hand_stays_in_its_trace(traces, work, artisan):
    Fails().dispatch()
    work()
    artisan("queue:retry all")
    work()
    assert traces.paths().count("send default > process default") == 4


def test_a_job_that_resumes_has_a_span_for_each_run_and_is_the_parent_of_what_it_gathers(traces, work):
    Gathers().dispatch(queue="long")
    work()
    assert traces.paths() == [
        "send long",
        *["send long > process long"] * 2,
        *["send long > process long > process default"] * 2,
    ]
    assert [span.attributes[OUTCOME] for span in traces.named("process long")] == ["released", "done"]
    assert {span.status.status_code for span in traces.all()} == {StatusCode.UNSET}


def test_a_job_that_runs_at_once_leaves_its_callers_span_current(traces):
    with traces.span("request") as request:
        Plain().dispatch_sync()
        assert trace.get_current_span() is request
    assert traces.paths() == ["request", "request > process default"]


def test_an_event_is_the_parent_of_its_listeners(traces, work):
    async def awaits(event):
        await asyncio.sleep(0)
        traces.provider.get_tracer("app").start_span("call").end()
        return "answer"

    Event.listen(Placed, awaits)
    Event.listen(Placed, Mails)
    assert Event.dispatch(Placed(SECRET)) == ["answer", None]
    Event.dispatch("unheard")
    work()
    name = f"{Placed.__module__}.Placed"
    assert [path.replace(name, "Placed") for path in traces.paths()] == [
        "send Placed",
        "send Placed > process Placed",
        "send Placed > process Placed > call",
        "send Placed > send mail",
        "send Placed > send mail > process mail",
    ]
    assert traces.named(f"process {name}")[0].attributes["messaging.destination.subscription.name"].endswith("awaits")
    assert traces.named("process mail")[0].attributes[JOB] == "Mails"
    assert SECRET not in traces.text()


def test_listeners_answer_stop_and_raise_as_ever(traces):
    Event.listen("asked", lambda: False)
    Event.listen("asked", lambda: 1 / 0)
    assert (Event.dispatch("asked"), Event.until("asked")) == ([], False)
    Event.listen("broken", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(Event.adispatch("broken"))
    failed = [span.name for span in traces.all() if span.attributes.get("error.type") == "ZeroDivisionError"]
    assert (failed, len(traces.named("process asked"))) == (["process broken", "send broken"], 2)


def test_a_name_that_only_a_wildcard_hears_does_not_name_the_span(traces):
    Event.listen("order.*", lambda name, payload: None)
    Event.dispatch("order.17")
    assert traces.paths() == ["send order.*", "send order.* > process order.*"]
    assert {span.attributes["messaging.destination.name"] for span in traces.all()} == {"order.17"}


def test_what_waits_for_a_commit_has_its_span_then(traces, tables):
    Event.listen("saved", Later)
    Event.listen(Committed, lambda event: None)
    with DB.transaction() as session:
        session.add(Note())
        Event.dispatch("saved", 1)
        Event.dispatch(Committed())
        assert traces.paths() == ["send saved"]
    assert [path.replace(f"{Committed.__module__}.", "") for path in traces.paths() if "Committed" in path] == [
        "send Committed",
        "send Committed > process Committed",
    ]
    assert "send saved > process saved > send default" in traces.paths()


def test_the_queues_own_events_join_a_trace_and_begin_none(traces, work):
    Event.listen([WorkerStarting, JobProcessed], lambda event: None)
    Plain().dispatch()
    work()
    assert len({span.context.trace_id for span in traces.all()}) == 1
    assert sum(span.name.endswith("JobProcessed") for span in traces.all()) == 2


def test_baggage_and_context_travel_and_the_trace_is_not_shown(traces, work, artisan):
    seen = []
    actions["look"] = lambda job: seen.append((baggage.get_baggage("shop"), Context.all(), Context.get_hidden("key")))
    token = context.attach(baggage.set_baggage("shop", "north"))
    with Context.scope(user=7, hidden={"key": 8}):
        job_id = Plain("look").dispatch()
        assert Context.all_hidden() == {"key": 8}
    context.detach(token)
    assert "traceparent" not in artisan(f"queue:show {job_id}")
    work()
    assert seen == [("north", {"user": 7}, 8)]


def test_a_dispatch_that_is_not_sampled_has_no_job_sampled(traces, work):
    with Traces(sampler=ALWAYS_OFF).span("request"):
        Plain().dispatch()
    work()
    assert (traces.paths(), Queue.size()) == ([], 0)


@pytest.mark.parametrize(
    ("stored", "outcome"),
    [
        (None, "done"),
        ('{"$hidden": {"opentelemetry": {"traceparent": "nonsense"}}}', "done"),
        ('{"$hidden": {"opentelemetry": 5}}', "done"),
        ("{corrupt", "fail"),
    ],
)
def test_a_job_without_a_readable_trace_begins_one(traces, app, sql, work, stored, outcome):
    Plain().dispatch()
    sql(update(app.database.tables.jobs).values(context=stored))
    work()
    [span] = traces.named("process default")
    assert (span.parent, span.attributes[OUTCOME]) == (None, outcome)


def test_uninstrumenting_ends_it_all(traces, app, sql, work):
    Event.listen("heard", lambda: Plain().dispatch())
    Event.dispatch("heard")
    before = traces.paths()
    ArtisanInstrumentor().uninstrument()
    with traces.span("request"):
        Event.dispatch("heard")
    jobs = app.database.tables.jobs
    assert [text is None for [text] in sql(select(jobs.c.context).order_by(jobs.c.id))] == [False, True]
    assert work().count("DONE") == 2
    assert (len(before), traces.paths()) == (3, ["request", *before])


def test_opentelemetry_instrument_reaches_a_workers_children_which_export_as_they_exit(traces, project, tmp_path):
    # The entry point as it is declared now, whenever the package was installed.
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["entry-points"]
    [(name, target)] = declared["opentelemetry_instrumentor"].items()
    project.write("site/artisan_py-0.dist-info/METADATA", "Name: artisan-py\nVersion: 0\n")
    project.write("site/artisan_py-0.dist-info/entry_points.txt", f"[opentelemetry_instrumentor]\n{name} = {target}\n")
    project.write(
        "app/providers/export.py",
        """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        exporter = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda span: span.to_json(None) + "\\n")
        trace.set_tracer_provider(TracerProvider())
        trace.get_tracer_provider().add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=3_600_000))
        """,
    )
    project.write(
        "app/jobs/ping.py",
        """
        import time

        from artisan_py import Job

        class Hangs(Job):
            timeout = 1

            def handle(self):
                time.sleep(600)

        class Ping(Job):
            async def handle(self):
                pass
        """,
    )
    from app.jobs.ping import Hangs, Ping

    Queue.bulk([Hangs(), Ping(), Ping()])
    launcher = [sys.executable, "-c", "from opentelemetry.instrumentation.auto_instrumentation import run; run()"]
    path = os.pathsep.join([str(project.root / "site"), os.environ["PYTHONPATH"]])
    worker = project.spawn([*launcher, *CLI, "queue:work", "--stop-when-empty"], PYTHONPATH=path)
    assert worker.wait(60) == 0, worker.stderr
    spans = [json.loads(line) for line in (project.root / "spans").read_text().splitlines()]
    [send] = traces.all()
    assert [(span["name"], int(span["parent_id"], 16), int(span["context"]["trace_id"], 16)) for span in spans] == [
        ("process default", send.context.span_id, send.context.trace_id)
    ] * 3
    errors = {span["attributes"][JOB]: span["attributes"].get("error.type") for span in spans}
    assert errors == {"Hangs": "artisan_py.errors.JobTimeoutError", "Ping": None}


def test_neither_side_loads_the_other_unasked(project):
    check = "import sys, {}; print(sorted({{'opentelemetry', 'sentry_sdk', 'sqlalchemy'}} & sys.modules.keys()))"
    assert project.python(check.format("artisan_py.integrations.opentelemetry")).stdout == "['opentelemetry']\n"
    assert project.python(check.format("artisan_py.application")).stdout == "['sqlalchemy']\n"


def test_an_attempt_that_is_cancelled_is_no_error(traces, work):
    def stop(job):
        raise JobCancelledError("The job was cancelled.")

    actions["stop"] = stop
    Plain("stop").dispatch()
    work()
    (attempt,) = (span for span in traces.all() if OUTCOME in span.attributes)
    assert (attempt.attributes[OUTCOME], attempt.status.status_code) == ("cancelled", StatusCode.UNSET)
