"""`Artisan.queue`."""

import asyncio

import pytest
from sqlalchemy import func, update

from artisan_py import DB, Artisan, ArtisanError, Queue

NOTE = """
    import pathlib, time
    from artisan_py import Application

    {kind} note(app: Application, text: str, code: int = 0, stay: bool = False):
        (app.project.root / "note").write_text(text)
        print("noted", text)
        time.sleep(60 * stay)
        return code
"""


@pytest.fixture
def note(project, app):
    project.write("app/commands/note.py", NOTE.format(kind="def"))
    return project.root / "note"


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_worker_runs_the_command(project, note, kind):
    project.write("app/commands/note.py", NOTE.format(kind=kind))
    job_id = Artisan.queue("note", {"text": "-a b"}, queue="slow")
    later = asyncio.run(Artisan.aqueue("note later", queue="slow", delay=600))
    assert not note.exists()
    said = project.run("queue:work", "database", "--queue=slow", "--stop-when-empty").stdout
    assert "DONE" in said and note.read_text() == "-a b"
    assert (Queue.size("slow"), Queue.find(later).state) == (1, "delayed") and job_id < later


@pytest.mark.usefixtures("note")
def test_an_exit_code_fails_the_job_with_the_output(work):
    job_id = Artisan.queue("note x --code=3")
    assert "FAIL" in work()
    assert Queue.find(job_id).error.endswith("[note] ended with exit code 3.\nnoted x")


@pytest.mark.only("sqlite")
@pytest.mark.usefixtures("note")
def test_it_has_a_timeout_of_its_own(project):
    job_id = Artisan.queue("note x --stay", timeout=0.2)
    project.run("queue:work", "--stop-when-empty")
    assert "JobTimeoutError" in Queue.find(job_id).error


@pytest.mark.usefixtures("note")
def test_it_goes_with_a_rollback():
    with pytest.raises(KeyError), DB.transaction():
        Artisan.queue("cache:clear")
        raise KeyError
    assert Queue.size() == 0


@pytest.mark.only("sqlite")
@pytest.mark.usefixtures("note")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("nite x", "Did you mean note"),
        ("-q tinker", "cannot be queued"),
        ("", "needs a command"),
        ("note 'x", "be read"),
    ],
)
def test_a_line_that_no_worker_could_run_is_refused_at_once(line, message):
    with pytest.raises(ArtisanError, match=message):
        Artisan.queue(line)
    assert Queue.size() == 0


@pytest.mark.only("sqlite")
@pytest.mark.usefixtures("note")
def test_a_worker_refuses_a_row_that_names_tinker(app, sql, work):
    job_id, jobs = Artisan.queue("note x"), app.database.tables.jobs
    sql(update(jobs).values(payload=func.replace(jobs.c.payload, "note x", "tinker --execute 1")))
    work()
    assert "[tinker] cannot be queued" in Queue.find(job_id).error
