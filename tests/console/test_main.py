import json
import os
import subprocess
import sys

import pytest


def test_no_command_lists_the_commands_by_group(console):
    result = console.run()
    assert result.code == 0
    assert "\n make\n  make:command " in result.out


@pytest.mark.parametrize("option", ["-V", "--version"])
def test_the_version_is_shown(console, option):
    assert console.run(option).out.startswith("artisan-py 0.")


@pytest.mark.parametrize("arguments", [["make:event", "-h"], ["help", "make:event"], ["--help", "make:event"]])
def test_a_command_has_help(console, arguments):
    assert "Usage: artisan-py make:event" in console.run(*arguments).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["make:evnt"], "Did you mean make:event"),
        (["make"], "make:job, make:job-middleware"),
        (["make:event"], "Missing argument"),
        (["make:event", "Paid", "--forse"], "--force"),
        (["--force", "make:event"], "after its name"),
        (["queue:clear", "--queue=a", "--queue=b"], "more than once. To name several, put commas"),
        (["queue:flush", "--class=A", "--class=B"], "--class is given more than once"),
        (["queue:clear", "mail", "--force"], "pass --queue=mail"),
        (["queue:work", "redis"], "the only one is [database]"),
        (["queue:listen", "database:mail"], "pass --queue=mail"),
        (["queue:work", "--once", "--max-jobs=5"], "either it or --max-jobs"),
        (["init", "--sessions="], "--sessions is empty"),
        (["list", "--project"], "needs a folder"),
        (["make:event", "Paid", "--project=missing"], "not a folder"),
    ],
)
def test_a_wrong_command_line_gets_one_message(console, arguments, message):
    result = console.run(*arguments)
    assert (result.code, result.out, result.err.count("ERROR")) == (1, "", 1)
    assert message in result.err and "Traceback" not in result.err


@pytest.mark.parametrize("line", ["--project other make:event Paid", "make:event --project=other Paid"])
def test_the_project_option_works_on_either_side_and_reaches_child_processes(console, line):
    (console.root / "other").mkdir()
    console.run(*line.split())
    assert (console.root / "other/app/events/paid.py").is_file()
    assert os.environ["ARTISAN_PROJECT"] == str(console.root / "other")


@pytest.mark.parametrize("arguments", [["--help"], ["make:job", "Send"]])
def test_help_and_generators_import_nothing_heavy_and_survive_a_broken_project(console, arguments):
    console.write(".env", "QUEUE_CONNECTION=wrong")
    for module in ("__init__", "commands/report", "listeners/count"):
        console.write(f"app/{module}.py", "raise RuntimeError")
    result = console.spawn(*arguments, python=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert result.code == 0 and "typer" in imported
    assert imported.isdisjoint({"sqlalchemy", "rich", "asyncio"})


def test_the_shell_completes_commands_and_options(console):
    console.run("make:command", "SendReport")

    def offered(*words_as_bash_splits_them):
        words = ["artisan-py", *words_as_bash_splits_them]
        variables = {"COMP_WORDS": "\n".join(words), "COMP_CWORD": str(len(words) - 1)}
        return console.spawn(_ARTISAN_PY_COMPLETE="complete_bash", **variables).out.split()

    assert offered("app") == ["app:send-report"]
    assert offered("app", ":") == ["send-report"]
    assert offered("make", ":", "ev") == ["event"]
    assert offered("make", ":", "listener", "--q") == ["--queued", "--quiet"]


def test_a_closed_pipe_ends_quietly(console):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([sys.executable, "-m", "artisan_py", "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("setup", ["", "logging.basicConfig()", "logging.basicConfig(filename='app.log')"])
def test_a_warning_is_shown_once_however_logging_is_configured(console, setup):
    script = f"import logging\n{setup}\nlogging.getLogger('artisan_py.worker').warning('careful')"
    assert console.spawn("tinker", "--execute", script).err.count("careful") == 1


def test_about_needs_no_database_and_hides_the_password(console):
    console.write(".env", f"DATABASE_URL=postgresql://me:hunter2@/shop?host={console.root}")
    assert "hunter2" not in console.run("about").out
    facts = json.loads(console.run("about", "--json", "--only=Drivers").out)
    assert list(facts) == ["drivers"]
    assert facts["drivers"]["queue"] == "database"
    assert "shop" in facts["drivers"]["database"] and "hunter2" not in facts["drivers"]["database"]
