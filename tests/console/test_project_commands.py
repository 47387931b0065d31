from contextlib import nullcontext

import pytest
from sqlalchemy import text

from artisan_py import Artisan, ArtisanError, Schedule

TYPER = "import typer\ncommands = typer.Typer()\n"


def test_the_function_named_like_its_file_is_the_only_command(console):
    console.write(
        "app/commands/say_hello.py",
        '''
        from shutil import rmtree
        def helper(): ...
        def say_hello(name: str, times: int = 1):
            """Greet somebody."""
            print(name * times)
        ''',
    )
    console.write("app/commands/rmtree.py", "from shutil import rmtree")
    listing = console.run("list").out
    assert "say-hello" in listing and "Greet somebody." in listing
    assert "helper" not in listing and "rmtree" not in listing
    assert console.run("say-hello", "Ada", "--times=2").out == "AdaAda\n"


def test_an_async_command_runs_booted_with_the_env_file_exported(console):
    console.write(".env", "GREETING=hi")
    console.write(
        "app/commands.py",
        """
        import asyncio, os, typer
        from artisan_py import runtime
        GREETING = os.environ["GREETING"]
        app = typer.Typer()
        @app.command("app:greet")
        async def greet():
            await asyncio.sleep(0)
            print(GREETING, runtime.running() is not None)
            raise typer.Exit(3)
        """,
    )
    result = console.run("app:greet")
    assert (result.code, result.out) == (3, "hi True\n")


def test_modules_may_share_one_typer(console):
    console.write("app/commands/__init__.py", TYPER)
    for name in ("one", "two"):
        console.write(f"app/commands/{name}.py", f"from . import commands\n@commands.command()\ndef {name}(): print(1)")
    assert console.run("two").out == "1\n"
    assert console.run("list").err == ""


def test_a_typer_with_a_callback_is_a_group(console):
    console.write(
        "app/commands/users.py",
        TYPER + "@commands.callback()\ndef first(): print('first')\n@commands.command()\nasync def add(): print('add')",
    )
    assert console.run("users", "add").out == "first\nadd\n"


@pytest.mark.parametrize("source", ["def broken(:", "import missing", "raise SystemExit"])
def test_a_broken_module_is_named_and_the_others_work(console, source):
    console.write("app/commands/broken.py", source)
    console.write("app/commands/fine.py", "def main(): print('fine')")
    assert console.run("fine").out == "fine\n"
    for arguments, code in [("list", 0), ("broken", 1)]:
        result = console.run(arguments)
        assert result.code == code and "[app/commands/broken.py] cannot be loaded" in result.err


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def report(rows: 'Missing'): ...", "cannot read the parameters"),
        ("def report(project: str = ''): ...", "--project"),
        (TYPER + "commands.command('report')(lambda: 1)\ncommands.command('report')(lambda: 2)", "defined again"),
    ],
)
def test_a_command_that_cannot_work_says_why(console, source, message):
    console.write("app/commands/report.py", source)
    result = console.run("report")
    assert result.code == 1 and message in result.err


def test_a_built_in_name_is_reported(console):
    console.write("app/commands/about.py", "def about(): ...")
    assert "[about] in [app.commands.about] is built in" in console.run("list").err


@pytest.mark.parametrize("error", ["KeyError", "BrokenPipeError"])
def test_an_exception_shows_only_the_users_frames(console, error):
    console.write("app/commands/report.py", f"def report():\n    raise {error}('mine')")
    result = console.run("report")
    assert result.code == 1
    assert result.err.count("File ") == 1 and f"raise {error}('mine')" in result.err


def test_ctrl_c_is_quiet(console):
    console.write("app/commands/report.py", "import signal\ndef report(): signal.raise_signal(signal.SIGINT)")
    result = console.run("report")
    assert (result.code, result.err) == (130, "")


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(
    ("value", "code"),
    [("1", 1), ("42", 42), ("0", 0), ("None", 0), ("256", 255), ("-1", 255), ("True", 0), ("False", 1), ("'text'", 0)],
)
def test_the_return_value_is_the_exit_code(console, kind, value, code):
    console.write("app/commands/report.py", f"{kind} report(): return {value}")
    assert console.run("report").code == Artisan.call("report") == code


def test_a_groups_callback_that_returns_a_code_stops_its_command(console):
    console.write(
        "app/commands/users.py",
        TYPER + "@commands.callback()\ndef first(): return 3\n@commands.command()\ndef add(): print('add')",
    )
    result = console.run("users", "add")
    assert (result.code, result.out) == (3, "")


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_services_are_injected_and_the_other_parameters_are_typed(console, future):
    console.write("app/mail.py", "class Mailer:\n    via = 'plain'\nclass Smtp(Mailer):\n    via = 'smtp'")
    console.write(
        "app/providers/mail.py",
        """
        from artisan_py import ServiceProvider
        from app.mail import Mailer, Smtp
        class Mail(ServiceProvider):
            def register(self): self.app.bind(Mailer, Smtp)
        """,
    )
    console.write(
        "app/commands/users.py",
        f"""
        {future}
        import enum, pathlib, typer
        from typing import Annotated
        from app.mail import Mailer
        class Tone(str, enum.Enum):
            warm = "warm"
        class Tag:
            def __init__(self, text): self.text = text
        users, inner = typer.Typer(name="users"), typer.Typer()
        users.add_typer(inner, name="inner")
        @inner.callback()
        def first(mailer: Mailer): print(mailer.via)
        @inner.command()
        def greet(
            context: typer.Context,
            mailer: Mailer,
            file: pathlib.Path,
            tag: Annotated[Tag, typer.Option("-t", parser=Tag)],
            tone: Tone = Tone.warm,
        ):
            print(context.info_name, mailer.via, file, tag.text, tone.value)
        """,
    )
    result = console.run("users", "inner", "greet", "a.txt", "-t", "new")
    assert (result.out, result.err) == ("smtp\ngreet smtp a.txt new warm\n", "")
    assert "mailer" not in console.run("users", "inner", "greet", "--help").out.lower()


def test_a_service_that_cannot_be_built_is_named(console):
    console.write(
        "app/commands/report.py", "import typing\nclass Mailer(typing.Protocol): ...\ndef report(m: Mailer): ..."
    )
    assert "[Mailer] is not instantiable" in console.run("report").err


@pytest.mark.parametrize(("kind", "session", "wait"), [("def", "Session", ""), ("async def", "AsyncSession", "await")])
@pytest.mark.parametrize(("end", "kept"), [("return", [1]), ("raise typer.Exit(2)", [1]), ("raise KeyError", [])])
def test_an_injected_session_commits_unless_the_command_raises(
    project, app, sql, committed, kind, session, wait, end, kept
):
    sql(text("CREATE TABLE marks (number INTEGER)"))
    project.write(
        "app/commands/mark.py",
        f"""
        import typer
        from sqlalchemy import text
        from sqlalchemy.ext.asyncio import AsyncSession
        from sqlalchemy.orm import Session
        {kind} mark(session: {session}):
            {wait and "await "}session.execute(text("INSERT INTO marks VALUES (1)"))
            {end}
        """,
    )
    with nullcontext() if kept else pytest.raises(KeyError):
        Artisan.call("mark")
    assert committed("SELECT number FROM marks") == kept


@pytest.mark.only("sqlite")
def test_a_scheduled_command_that_returns_1_is_not_done(project, app):
    project.write("app/commands/report.py", "def report(): return 1")
    app.has_booted = False
    Schedule.command("report").daily()
    with pytest.raises(ArtisanError, match="ended with exit code 1"):
        Artisan.call("schedule:test")
    assert "FAIL" in Artisan.output() and "DONE" not in Artisan.output()
