import enum
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from artisan_py import Artisan, ArtisanError


def test_a_commands_output_is_captured(console, capsys):
    assert Artisan.call("make:event", {"name": "Paid", "--force": True}) == 0
    assert "[app/events/paid.py] created" in Artisan.output()
    assert Artisan.call("make:event --help") == 0
    assert "Usage:" in Artisan.output() and "created" not in Artisan.output()
    assert capsys.readouterr() == ("", "")


def test_parameters_arrive_as_given(console):
    console.write(
        "app/commands/show.py",
        """
        import sys, typer
        def show(text: str, tag: list[str] = [], loud: bool = False, count: int = 1):
            typer.echo((text, tag, loud, count))
            sys.exit(4)
        """,
    )
    assert Artisan.call("show", {"text": "-a b", "--tag": ["x", "--y"], "--loud": False, "--count": 0}) == 4
    assert Artisan.output() == "('-a b', ['x', '--y'], False, 0)\n"


def test_exceptions_reach_the_caller_and_keep_the_output(console):
    console.write("app/commands/crash.py", "def crash():\n    print('before')\n    raise KeyError")
    stdout = sys.stdout
    with pytest.raises(KeyError):
        Artisan.call("crash")
    assert Artisan.output() == "before\n" and sys.stdout is stdout
    with pytest.raises(ArtisanError, match="not defined"):
        Artisan.call("missing")


def test_calls_nest(console):
    console.write("app/commands/inner.py", "def inner(): print('inner')")
    console.write(
        "app/commands/outer.py",
        "from artisan_py import Artisan\ndef outer():\n Artisan.call('inner')\n print(Artisan.output().upper())",
    )
    Artisan.call("outer")
    assert Artisan.output() == "INNER\n\n"


def test_threads_keep_their_own_output(console, capsys, monkeypatch):
    console.write(
        "app/commands/echo.py", "import app\ndef echo(text: str):\n app.meet.wait()\n print(text)\n app.meet.wait()"
    )
    Artisan.call("list")
    meet = sys.modules["app"].meet = threading.Barrier(3, timeout=30)

    def call(text):
        Artisan.call("echo", {"text": text})
        return Artisan.output()

    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(call, "ab")
        meet.wait()
        print("bystander")
        meet.wait()
        assert list(outputs) == ["a\n", "b\n"]
    assert capsys.readouterr().out == "bystander\n"


def test_a_worker_runs_classes_of_this_process_and_leaves_their_print_alone(console):
    script = """
        class Greet(Job):
            def handle(self) -> None:
                print("from the job")
        Greet.dispatch()
        Artisan.call("queue:work", {"--stop-when-empty": True})
        print("DONE" in Artisan.output(), "from the job" in Artisan.output())
    """
    assert console.run("tinker", "--execute", script).out == "from the job\nTrue False\n"


COPY = """
    import typer
    def copy(source: str, target: str = typer.Argument("."), mode: str = typer.Argument("r"), check: bool = True,
             owner: str = "me"):
        print(source, target, mode, check, owner)
"""


@pytest.mark.parametrize(
    ("line", "parameters", "printed"),
    [
        ("copy", {"target": "b", "source": "a"}, "a b r True me"),
        ("copy", {"first": "b", "second": "a"}, "b a r True me"),
        ("copy a", {"mode": "w", "target": "b"}, "a b w True me"),
        ("copy a", {"--check": False, "--owner": enum.Enum("Owner", {"ROOT": "root"}).ROOT}, "a . r False root"),
    ],
)
def test_parameters_go_where_their_names_say(console, line, parameters, printed):
    console.write("app/commands/copy.py", COPY)
    assert (Artisan.call(line, parameters), Artisan.output()) == (0, f"{printed}\n")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"source": "a", "owner": "you"}, 'as "--owner"'),
        ({"source": "a", "target": None, "mode": "w"}, r"without \[target\]"),
        ({"--owner": True, "source": "a"}, "takes a value"),
        ({"source": "a", "--check": "no"}, "takes True or False"),
        (["a"], "a mapping"),
    ],
)
def test_parameters_that_would_be_read_as_others_are_refused(console, parameters, message):
    console.write("app/commands/copy.py", COPY)
    with pytest.raises(ArtisanError, match=message):
        Artisan.call("copy", parameters)
