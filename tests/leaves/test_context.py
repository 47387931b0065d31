import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import flask
import pytest

from artisan_py import Bus, Context, PayloadError, job

sqlite = pytest.mark.only("sqlite")
seen = []


@pytest.fixture(autouse=True)
def clean():
    seen.clear()
    with Context.scope():
        yield


@job
def note_context(onward: bool = False) -> None:
    seen.append(Context.all())
    Context.add("added", "by a job")
    if onward:
        note_context.dispatch()


def test_values_are_added_read_and_forgotten():
    Context.add("a", None)
    Context.add({"b": 2, "c": 3})
    Context.forget("c", "unknown")
    assert (Context.has("a"), Context.has("c"), Context.get("b"), Context.get("c", 0)) == (True, False, 2, 0)


def test_a_scope_undoes_everything_even_on_an_error():
    Context.add("a", 1)
    with pytest.raises(KeyError), Context.scope({"b": 2}, c=3):
        Context.forget("a")
        assert Context.all() == {"b": 2, "c": 3}
        raise KeyError
    assert Context.all() == {"a": 1}


@pytest.mark.parametrize("arguments", [({"ok": 1, "bad": print},), ("only a key",), (1, 1), ({}, 1)])
def test_what_could_not_travel_is_refused_whole(arguments):
    with pytest.raises(PayloadError):
        Context.add(*arguments)
    assert Context.all() == {}


def test_values_travel_with_jobs_chains_and_onward_dispatches_and_nowhere_else(app, work):
    with Context.scope(request=(1, 2)):
        note_context.dispatch(onward=True)
    note_context.dispatch()
    with Context.scope(request="chain"):
        Bus.chain([note_context.job(), note_context.job()]).dispatch()
    Context.add("request", "the worker's")
    work()
    chain = {"request": "chain"}
    assert seen == [{"request": (1, 2)}, {}, chain, {"request": (1, 2), "added": "by a job"}, chain]
    note_context.dispatch_sync()
    assert seen[-1] == Context.all() == {"request": "the worker's"}


def test_tasks_do_not_share_values():
    async def task(number):
        Context.add("number", number)
        await asyncio.sleep(0)
        return Context.get("number")

    async def both():
        return await asyncio.gather(task(1), task(2))

    assert (asyncio.run(both()), Context.all()) == ([1, 2], {})


def test_a_flask_request_leaves_nothing_for_the_next_on_its_thread():
    web = flask.Flask(__name__)

    @web.get("/<key>")
    def view(key):
        Context.add(key, 1)
        return Context.all()

    with ThreadPoolExecutor(1) as thread:
        answers = list(thread.map(lambda path: web.test_client().get(path).json, ["/a", "/b", "/c"]))
    assert answers == [{"a": 1}, {"b": 1}, {"c": 1}]


@sqlite
def test_log_records_carry_the_job_and_its_values_beside_extra_and_the_applications_factory(app, work, caplog):
    @job
    def talk() -> None:
        logging.getLogger("any").warning("in", extra={"job_id": "theirs", "context": 1})

    def own_factory(*args, **kwargs):
        record = logging.LogRecord(*args, **kwargs)
        record.own = "own"
        return record

    before = logging.getLogRecordFactory()
    logging.setLogRecordFactory(own_factory)
    try:
        with Context.scope(request="a\nb"):
            job_id = talk.dispatch()
        work()
        logging.getLogger("any").warning("out")
    finally:
        logging.setLogRecordFactory(before)
    formatter = logging.Formatter("{own} {message} [{artisan_context}] {artisan_context[job_id]}", style="{")
    assert [formatter.format(record) for record in caplog.records] == [
        f"own in [request='a\\nb' job_id={job_id} job_name=talk] {job_id}",
        "own out [] -",
    ]


@sqlite
def test_the_format_works_before_the_project_has_booted(project):
    script = """
        import logging
        from artisan_py import Job
        logging.basicConfig(format="%(message)s[%(artisan_context)s]")
        logging.warning("early")
    """
    assert project.python(script).stderr == "early[]\n"


def test_forget_takes_lists_and_get_a_function():
    Context.add({"a": 1, "b": 2, "c": 3, "d": 4})
    Context.forget(["a", "b"], "c")
    assert (Context.all(), Context.get("a", lambda: 7)) == ({"d": 4}, 7)
    with pytest.raises(PayloadError, match="must be text"):
        Context.forget(7)


def test_a_scope_calls_a_function_and_gives_its_result():
    def read():
        Context.add("c", 3)
        return Context.all(), Context.all_hidden()

    async def read_later():
        await asyncio.sleep(0)
        return read()

    assert Context.scope(read, {"a": 1}, {"b": 2}) == ({"a": 1, "c": 3}, {"b": 2})
    assert asyncio.run(Context.scope(read_later, data={"a": 1}, hidden={"b": 2})) == ({"a": 1, "c": 3}, {"b": 2})
    assert (Context.all(), Context.all_hidden()) == ({}, {})


def test_hidden_values_are_kept_apart():
    Context.add("a", "shown")
    with Context.scope(hidden={"b": 2}):
        Context.add_hidden("a", "hidden")
        assert (Context.get("a"), Context.get_hidden("a"), Context.has("b")) == ("shown", "hidden", False)
        Context.forget_hidden(["a"])
        assert (Context.all(), Context.all_hidden()) == ({"a": "shown"}, {"b": 2})
    assert not Context.has_hidden("b")
    with pytest.raises(PayloadError, match="another key"):
        Context.add("$hidden", 1)


@job
def note_hidden(onward: bool = False) -> None:
    seen.append((Context.get_hidden("token"), str(logging.makeLogRecord({}).artisan_context)))
    if onward:
        note_hidden.dispatch()


@sqlite
@pytest.mark.parametrize("key", ["tenant", "$"])
def test_hidden_values_travel_but_are_not_logged_or_shown(app, work, artisan, key):
    with Context.scope({key: "acme"}, hidden={"token": "sesame"}):
        job_id = note_hidden.dispatch(onward=True)
    shown = app.monitor.jobs.find(job_id).context
    assert ("acme" in shown, "sesame" in shown + artisan(f"queue:show {job_id}")) == (True, False)
    work()
    assert [(token, "acme" in logged, "sesame" in logged) for token, logged in seen] == [("sesame", True, False)] * 2
