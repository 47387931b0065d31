import subprocess
import sys
from pathlib import Path

import pytest

import artisan_py

MODEL = """\
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
"""


@pytest.mark.parametrize(
    ("typed", "path", "name"),
    [
        ("NoteArchived", "note_archived", "NoteArchived"),
        ("note_archived", "note_archived", "NoteArchived"),
        (" note-archived.py ", "note_archived", "NoteArchived"),
        ("NOTE_ARCHIVED", "note_archived", "NoteArchived"),
        ("app/events/noteArchived", "note_archived", "NoteArchived"),
        ("Billing\\InvoicePaid", "billing/invoice_paid", "InvoicePaid"),
        ("SendSMS", "send_sms", "SendSMS"),
        ("HTTPRequestSent", "http_request_sent", "HTTPRequestSent"),
        ("SyncURLs", "sync_urls", "SyncURLs"),
        ("S3Uploaded", "s3_uploaded", "S3Uploaded"),
        ("ÜberGröße", "über_größe", "ÜberGröße"),
    ],
)
def test_a_name_is_understood_however_it_is_typed(console, typed, path, name):
    result = console.run("make:event", typed)
    assert (result.code, result.out.strip()) == (0, f"INFO  Event [app/events/{path}.py] created successfully.")
    assert f"class {name}(Dispatchable)" in console.read(f"app/events/{path}.py")
    assert all((folder / "__init__.py").is_file() for folder in list(Path(f"app/events/{path}").parents)[:-1])


@pytest.mark.parametrize(
    ("existing", "arguments", "cause"),
    [
        ("app/events/paid.py", ["make:event", "Paid"], "already exists"),
        ("", ["make:event", "9-bad"], "start with a letter"),
        ("", ["make:event", "../../x"], "start with a letter"),
        ("", ["make:event", "/x"], "start with a letter"),
        ("", ["make:event", ""], "start with a letter"),
        ("", ["make:event", "x" * 300], "at most 200"),
        ("", ["make:event", "class"], "reserved by Python"),
        ("", ["make:event", "none"], "reserved by Python"),
        ("", ["make:event", "Import/Done"], "reserved by Python"),
        ("", ["make:job", "Job"], "already used"),
        ("", ["make:command", "Commands"], "already used"),
        ("", ["make:command", "Report", '--command=a")'], "cannot name a command"),
        ("", ["make:command", "Report", "--command=tinker"], "built in"),
        ("", ["make:observer", "NoteObserver", "--model=Note"], "[Note] was not found"),
        ("app/events.py", ["make:event", "Paid", "--force"], "move it to [app/events/__init__.py]"),
        ("app.py", ["make:event", "Paid"], "would shadow it"),
        ("app/jobs/middleware.py", ["make:job-middleware", "Slow"], "would shadow it"),
        ("app/events/billing/paid.py", ["make:event", "Billing"], "The package [app/events/billing] exists"),
        ("app", ["make:event", "Paid"], "cannot be written"),
    ],
)
def test_a_mistake_names_its_cause_and_writes_nothing(console, existing, arguments, cause):
    if existing:
        console.write(existing, "# mine")
    before = console.files()
    result = console.run(*arguments)
    assert (result.code, result.out) == (1, "")
    assert cause in result.err
    assert console.files() == before


def test_force_overwrites(console):
    console.write("app/events/paid.py", "# mine")
    assert console.run("make:event", "Paid", "-f").code == 0
    assert "class Paid" in console.read("app/events/paid.py")


def test_an_unknown_event_gets_the_nearest_names_and_the_command_that_creates_it(console):
    console.run("make:event", "NoteArchived")
    result = console.run("make:listener", "Count", "--event=NoteArchive")
    assert result.code == 1
    assert "Did you mean NoteArchived?" in result.err and "make:event NoteArchive`" in result.err
    assert not Path("app/listeners").exists()


@pytest.mark.parametrize("typed", ["Billing/Paid", "billing/paid", "app.events.billing.paid.Paid"])
def test_events_of_one_name_are_told_apart_by_their_folder(console, typed):
    console.run("make:event", "Billing/Paid")
    console.run("make:event", "Payroll/Paid")
    assert "ambiguous" in console.run("make:listener", "Count", "-e", "Paid").err
    console.run("make:listener", "Count", "-e", typed)
    assert "from app.events.billing.paid import Paid\n" in console.read("app/listeners/count.py")


def test_an_event_is_found_without_running_the_projects_code(console):
    console.write("app/events.py", "raise SystemExit\nclass Paid: ...")
    assert console.run("make:listener", "Count", "-e", "paid").code == 0
    assert "from app.events import Paid\n" in console.read("app/listeners/count.py")


def test_the_configured_package_is_used(console):
    console.write("pyproject.toml", '[tool.artisan]\npackage = "src/shop"')
    console.run("make:event", "Paid")
    console.run("make:listener", "Count", "-e", "Paid")
    assert "from shop.events.paid import Paid" in console.read("src/shop/listeners/count.py")
    assert not Path("src/__init__.py").exists()


def test_a_published_stub_wins_and_is_kept_when_publishing_again(console):
    console.run("stub:publish")
    assert "Dispatchable" in console.read("stubs/event.py.jinja")
    Path("stubs/event.py.jinja").write_bytes(b"\xef\xbb\xbfclass {{ class_name }}:\r\n    pass\r\n")
    assert "KEPT" in console.run("stub:publish").out
    console.run("make:event", "Paid")
    assert Path("app/events/paid.py").read_bytes() == b"class Paid:\n    pass\n"


@pytest.mark.parametrize("stub", [b"{% if %}", b"{{ misspelt }}", b"class {{ class_name }}", b"\xff\xfe"])
def test_a_broken_stub_is_named_and_writes_nothing(console, stub):
    console.write("stubs/event.py.jinja")
    Path("stubs/event.py.jinja").write_bytes(stub)
    result = console.run("make:event", "Paid")
    assert result.code == 1 and "stubs/event.py.jinja" in result.err
    assert not Path("app").exists()


def test_generated_code_runs_unedited_and_passes_ruff_and_mypy(console, mypy_cache):
    for line in [
        "make:event Billing/Paid",
        "make:listener Plain",
        "make:listener PlainQueued --queued",
        "make:listener Count --event=Paid",
        "make:listener Paid --event=Paid --queued",
        "make:job SendSMS",
        "make:job-middleware Slow",
        "make:provider AppProvider",
        "make:listener Alert --event=JobFailed --queued",
        "make:command SendReport",
    ]:
        assert console.run(*line.split()).code == 0
    assert console.run("app:send-report").out == "Done.\n"
    script = "Paid.dispatch(); SendSMS.dispatch(); Slow(); print(Queue.size())"
    assert console.run("tinker", "--execute", script).out == "2\n"
    assert_passes_ruff_and_mypy(mypy_cache)


def test_generated_observers_boot_and_pass_ruff_and_mypy(console, mypy_cache):
    console.write("app/models.py", MODEL)
    console.run("make:observer", "NoteObserver", "--model=Note")
    console.run("make:observer", "EmptyObserver")
    assert "def created(self, note: Note) -> None:" in console.read("app/observers/note_observer.py")
    assert console.run("tinker", "--execute", "import app.observers.note_observer").code == 0
    assert_passes_ruff_and_mypy(mypy_cache)


def assert_passes_ruff_and_mypy(mypy_cache):
    for check in [
        "ruff check --isolated --select=E,F,W,I,B,UP,SIM,RUF --line-length=120 app",
        "ruff format --isolated --check app",
        "mypy --strict --follow-imports=silent app",
    ]:
        done = subprocess.run(
            [sys.executable, "-m", *check.split()],
            capture_output=True,
            text=True,
            env={"MYPYPATH": str(Path(artisan_py.__file__).parents[1]), "MYPY_CACHE_DIR": str(mypy_cache)},
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_model_is_found_in_a_flask_application_of_one_file(console):
    console.write("pyproject.toml", '[tool.artisan]\npackage = "background"\nflask = "shop:app"\n')
    console.write("shop.py", "class Post: ...")
    console.run("make:observer", "PostObserver", "--model=Post")
    assert "from shop import Post" in console.read("background/observers/post_observer.py")


@pytest.mark.parametrize("package", ["app", "shop"])
@pytest.mark.parametrize("typed", ["\\App\\Events\\Paid", "App\\Events\\Paid"])
def test_laravels_name_of_an_event_is_understood(console, package, typed):
    console.write("pyproject.toml", f'[tool.artisan]\npackage = "{package}"')
    assert console.run("make:event", typed).code == console.run("make:listener", "Count", f"--event={typed}").code == 0
    assert f"from {package}.events.paid import Paid\n" in console.read(f"{package}/listeners/count.py")
    if package == "app":
        assert "events.paid.Paid" in console.run("event:list", f"--event={typed}").out
    console.run("make:listener", "Alert", "--event=\\Illuminate\\Queue\\Events\\JobFailed")
    assert "from artisan_py import JobFailed\n" in console.read(f"{package}/listeners/alert.py")


@pytest.mark.parametrize(
    ("command", "answers", "file", "code"),
    [
        ("make:job", [" SendMail\r"], "jobs/send_mail", "class SendMail"),
        ("make:command", ["Report"], "commands/report", "app:report"),
        ("make:listener", ["Count", ""], "listeners/count", "event: object"),
        ("make:listener", ["Count", "JobFailed"], "listeners/count", "event: JobFailed"),
        ("make:observer", ["Watch", "Note"], "observers/watch", "note: Note"),
    ],
)
def test_a_missing_name_is_asked_for_at_a_terminal(console, command, answers, file, code):
    console.write("app/models.py", "class Note: ...")
    console.type(*answers)
    result = console.run(command)
    assert result.code == 0 and "be named?" in result.err
    assert code in console.read(f"app/{file}.py")


def test_a_missing_event_is_created_if_the_user_agrees(console):
    console.type("y")
    result = console.run("make:listener", "Count", "--event=\\App\\Events\\Billing\\Paid")
    assert result.code == 0 and "Create the event [app/events/billing/paid.py]?" in result.err
    assert "class Paid(Dispatchable)" in console.read("app/events/billing/paid.py")
    assert "from app.events.billing.paid import Paid\n" in console.read("app/listeners/count.py")


@pytest.mark.parametrize(
    ("line", "answer", "cause"),
    [
        ("make:job", "", "Missing argument"),
        ("make:listener Count -e Paid", "n", "cancelled"),
        ("make:listener Taken -e Paid", "y", "already exists"),
        ("make:listener Count -e Broken --force", "y", "[app/events/broken.py] cannot be loaded"),
    ],
)
def test_nothing_is_written_when_a_question_leads_nowhere(console, line, answer, cause):
    console.write("app/listeners/taken.py")
    console.write("app/events/broken.py", "class Broken(:")
    before = console.files()
    console.type(answer)
    result = console.run(*line.split())
    assert result.code == 1 and cause in result.err and console.files() == before
