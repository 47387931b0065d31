import asyncio
import functools
import sys
import threading

import pytest
from sqlalchemy.orm import Session

from artisan_py import INJECTED, Bus, Cache, DispatchError, Job, PayloadError, Queue, WithoutOverlapping, job
from tests.support.models import Note, create_tables, saved, titles

sqlite = pytest.mark.only("sqlite")
calls = []


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


class Mailer:
    name = "real"


@job
def greet(name: str, greeting: str = "Hello") -> str:
    """Greets."""
    calls.append(f"{greeting} {name}")
    return calls[-1]


@job(keep_result=60)
def rename(note: Note, mailer: Mailer = INJECTED, title: str = "", session: "Session" = INJECTED) -> bool:
    note.title = title + mailer.name
    return note in session


def test_a_function_job_gets_its_models_and_dependencies_and_commits_its_writes(app, work):
    create_tables()
    job_id = rename.dispatch(saved(Note()), title="a ")
    work()
    assert (titles(), Queue.find(job_id).result, Queue.find(job_id).name) == (["a real"], True, "rename")


def test_called_directly_it_is_the_function():
    assert (greet("Ada"), greet.__name__, greet.__doc__) == ("Hello Ada", "greet", "Greets.")


@sqlite
def test_a_direct_call_injects_only_what_is_not_given(app):
    double, note = Mailer(), Note()
    double.name = "double"
    rename(note, double)
    assert note.title == "double"
    rename(note, session=[])
    assert note.title == "real"


@sqlite
def test_every_form_of_dispatch(app, work):
    assert greet.dispatch_sync("sync") == "Hello sync"
    assert greet.dispatch_if(False, "no") is greet.dispatch_unless(True, "no") is None
    greet.dispatch_if(True, "if")
    asyncio.run(greet.adispatch("async", greeting="Hi"))
    Queue.bulk([greet.job("bulk")])
    Bus.chain([greet.job("first"), greet.job("second")]).dispatch()
    Bus.batch([greet.job("member")]).then(greet.job("then")).dispatch()
    greet.job("later").dispatch(queue="mail", delay=60)
    work()
    assert " ".join(call.split()[1] for call in calls) == "sync if async bulk first member second then"
    assert Queue.size("mail") == 1


@sqlite
def test_an_async_function_runs_on_the_workers_loop_and_reaches_its_job(app, work):
    @job(keep_result=60)
    async def export(this: Job = INJECTED) -> int:
        await asyncio.sleep(0)
        calls.append(threading.current_thread().name)
        if this.attempts() == 1:
            this.release()
        this.progress(1, 1)
        return this.attempts()

    job_id = export.dispatch()
    work()
    assert (Queue.find(job_id).result, calls) == (2, ["artisan-event-loop"] * 2)
    assert asyncio.run(export()) == 1


@sqlite
def test_parameters_of_any_kind_and_name_are_arguments_and_never_options(app, work):
    @job
    def odd(handle, /, queue, queue_=0, *rest, timeout="long", job_id, batch=1, **more):
        calls.append((handle, queue, queue_, rest, timeout, job_id, batch, more))

    odd.dispatch(1, "a,b", 2, 3, job_id=4, batch=6, tries=5)
    assert Queue.size("default") == 1
    work()
    assert calls == [(1, "a,b", 2, (3,), "long", 4, 6, {"tries": 5})]


@sqlite
def test_options_and_hooks(app, work):
    @job(
        tries=2,
        queue=lambda job: f"shard-{job.number}",
        middleware=lambda job: [WithoutOverlapping(job.number)],
        failed=functools.partial(lambda tag, job, error: calls.append((tag, job.number, str(error))), "failed"),
        unique=True,
    )
    def boom(number: int, loud: bool = False) -> None:
        calls.append("try")
        raise ValueError("boom")

    assert boom.dispatch(1)
    assert boom.dispatch(number=1, loud=False) is None
    assert Queue.size("shard-1") == 1
    work()
    assert calls == ["try", "try", ("failed", 1, "boom")]


@sqlite
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: greet.dispatch(), "missing a required argument: 'name'"),
        (lambda: greet.dispatch("Ada", delay=3), r"greet.job\(...\).dispatch\(delay=...\)"),
        (lambda: greet.dispatch(sys.stdout), "greet.name cannot be stored"),
        (lambda: rename.dispatch(None, Mailer()), "injects `mailer`"),
        (lambda: Queue.push(greet), r"greet.job\(...\)"),
        (lambda: job(trys=3), "Did you mean `tries`"),
        (lambda: job("mail"), "Options are keywords"),
        (lambda: job(lambda: (yield)), "generator"),
        (lambda: job(lambda self: None), "is a method"),
        (lambda: job(tries=-1)(lambda: None).dispatch(), "tries must be"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_queued(app, mistake, message):
    with pytest.raises((DispatchError, PayloadError), match=message):
        mistake()
    assert Queue.size("*") == 0


@sqlite
def test_a_queued_call_survives_a_deploy_that_renames_the_function_and_changes_its_parameters(app, project):
    source = "from artisan_py import Cache, job\n@job({})\ndef {}:\n    Cache.put('got', {})\n"
    project.write("app/jobs/mail.py", source.format("", "send(to, old)", "to"))
    project.python("from app.jobs.mail import send; send.dispatch('ada', 1)")
    options = "aliases=['app.jobs.mail:send'], removed_fields=['old']"
    project.write("app/jobs/mail.py", source.format(options, "post(to, cc='x')", "to + cc"))
    worker = project.run("queue:work", "--stop-when-empty")
    assert Cache.get("got") == "adax", worker.stdout + worker.stderr
