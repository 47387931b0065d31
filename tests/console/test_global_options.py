"""`-q`, `-v`, `-n` and `--no-ansi`."""

import os
import sys

import pytest

from artisan_py import Artisan, ArtisanError
from artisan_py.console.catalog import built_in_commands

REPORT = """
    import sys, typer
    def report(title: str = ""):
        print("plain", title)
        typer.secho("green", fg="green")
        print("trouble", file=sys.stderr)
"""
JOB = """
    from artisan_py import Job
    class Loud(Job):
        def handle(self):
            print("from the job")
            raise ValueError("first\\nsecond")
"""


def test_every_built_in_command_takes_them(console):
    for command in built_in_commands():
        result = console.run(command.name, "-vvv", "--no-interaction", "--no-ansi", "--help")
        assert result.code == 0 and "-q, --quiet" in result.out, command.name


@pytest.mark.parametrize(
    "line", ["-q make:job Send", "make:job Send --quiet", "make:job -fq Send", "-nq make:job Send"]
)
def test_quiet_does_the_work_and_says_nothing(console, line):
    result = console.run(*line.split())
    assert (result.code, result.out, result.err) == (0, "", "")
    assert "class Send" in console.read("app/jobs/send.py")
    assert "already exists" in console.run("-q", "make:job", "Send").err
    assert "created" in console.run("make:job", "Other").out


@pytest.mark.parametrize("line", ["-q report", "report -q"])
def test_quiet_drops_what_a_command_of_the_project_prints_but_not_its_errors(console, line):
    console.write("app/commands/report.py", REPORT)
    result = console.run(*line.split())
    assert (result.code, result.out, result.err) == (0, "", "trouble\n")
    assert (Artisan.call(line), Artisan.output()) == (0, "")
    assert (Artisan.call("report"), Artisan.output()) == (0, "plain \ngreen\n")


def test_a_value_that_looks_like_one_stays_a_value(console):
    console.write("app/commands/report.py", REPORT)
    assert console.run("report", "--title", "-q").out == "plain -q\ngreen\n"


def test_a_commands_own_option_of_the_same_name_wins(console):
    console.write(
        "app/commands/report.py",
        """
        import typer
        def report(verbose: bool = False, number: int = typer.Option(1, "-n")):
            print(verbose, number)
        """,
    )
    assert console.run("report", "--verbose", "-n", "3", "--no-interaction").out == "True 3\n"
    assert console.run("--verbose", "-n", "report").out == "False 1\n"


def test_a_subcommand_takes_them_too(console):
    source = "import typer\nusers = typer.Typer(name='users')\n@users.command()\ndef add(): print('added')"
    console.write("app/commands/users.py", source)
    assert [console.run(*line.split()).out for line in ("users add", "users add -q", "users -q add")] == [
        "added\n",
        "",
        "",
    ]


def test_verbose_shows_every_frame_also_of_a_mistake(console):
    console.write("app/commands/report.py", "def report(): raise KeyError")
    assert "runner.py" not in console.run("report").err
    assert "runner.py" in console.run("report", "-v").err
    mistake = console.run("-vv", "make:job", "9-bad").err
    assert "names.py" in mistake and "ERROR  The name [9-bad]" in mistake


def test_a_workers_processes_follow_them_and_leave_a_jobs_print_alone(console):
    console.write("app/jobs/loud.py", JOB)
    console.run("tinker", "--execute", "Loud.dispatch(); Loud.dispatch()")
    assert console.spawn("queue:work", "database", "--once", "-q").out == "from the job\n"
    assert " #2 [default] RUNNING" in console.spawn("-v", "queue:work", "--once").out
    assert "second" not in console.run("queue:failed").out
    assert "second" in console.run("queue:failed", "-v").out


@pytest.mark.parametrize("option", ["-n", "--no-interaction", "-q"])
def test_nothing_is_asked_at_a_terminal(console, option):
    console.write("app/commands/report.py", "import typer\ndef report(): typer.confirm('Sure?')")
    keyboard = console.type("yes", "yes", "yes")
    for line, message in [
        ("queue:flush", "pass --force"),
        ("make:job", "Missing argument"),
        ("report", "cancelled"),
        ("tinker", "--execute"),
    ]:
        result = console.run(line, option)
        assert result.code == 1 and message in result.err
    with pytest.raises(ArtisanError, match="cancelled"):
        Artisan.call(f"{option} report")
    assert sys.stdin is keyboard and keyboard.tell() == 0


@pytest.mark.parametrize("line", ["list", "report", "missing", "make:job --wrong"])
@pytest.mark.parametrize("place", ["--no-ansi {}", "{} --no-ansi"])
def test_no_ansi_keeps_colour_off_a_terminal(console, monkeypatch, line, place):
    console.write("app/commands/report.py", REPORT)
    os.environ.update(TERM="xterm", NO_COLOR="")
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True)
    coloured, plain = console.run(*line.split()), console.run(*place.format(line).split())
    assert "\x1b" in coloured.out + coloured.err
    assert "\x1b" not in plain.out + plain.err and plain.code == coloured.code


@pytest.mark.parametrize("line", ["-q", "-q --version", "--version -q", "help -q", "help make:job -q"])
def test_they_hold_for_the_overview_the_version_and_help(console, line):
    result = console.run(*line.split())
    assert (result.code, result.out) == (0, "")
