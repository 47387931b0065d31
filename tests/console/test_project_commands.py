import pytest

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
