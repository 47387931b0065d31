import io
import json
import sys
from datetime import date

import pytest

from artisan_py.console.output import terminal as output
from artisan_py.errors import ArtisanError


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_badges_have_artisans_shape_and_errors_go_to_stderr(capsys):
    output.info("Event [a.py] created")
    output.error("No.")
    assert capsys.readouterr() == ("\n   INFO  Event [a.py] created.\n\n", "\n   ERROR  No.\n\n")


@pytest.mark.parametrize("code", ["\x1b", "\r", "\x07", "\x9b", "\u202e", "\u2066", "\ud800"])
@pytest.mark.parametrize("show", [output.info, output.line, output.bullet, output.two_columns, output.json_output])
def test_control_codes_never_reach_the_stream(capsys, show, code):
    show(f"[red]a{code}b")
    shown = capsys.readouterr().out
    assert code not in shown
    assert "[red]a\\" in shown


def test_a_row_cannot_forge_another_row(capsys):
    output.two_columns("Job\n  Other", "DONE", detail="1ms")
    [row] = capsys.readouterr().out.splitlines()
    assert row.startswith("  Job\\n  Other ..") and row.endswith(".. 1ms DONE") and len(row) == 78


def test_a_narrow_encoding_spells_out_what_it_lacks(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "latin-1"))
    output.line("é☃")
    assert written.getvalue() == b"\xe9\\u2603\n"


@pytest.mark.parametrize(("no_color", "expected"), [("", "\x1b[32mok\x1b[0m\n"), ("1", "ok\n")])
def test_a_terminal_gets_colour_unless_no_color_is_set(monkeypatch, no_color, expected):
    monkeypatch.setenv("NO_COLOR", no_color)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    output.line("ok", color="green")
    assert terminal.getvalue() == expected


def test_a_task_that_raises_says_fail(capsys):
    with pytest.raises(KeyError), output.task("Retrying"):
        raise KeyError
    assert capsys.readouterr().out.endswith("ms FAIL\n")


@pytest.mark.parametrize(("items", "expected"), [([], []), ([1, {"on": date(2020, 1, 2)}], [1, {"on": "2020-01-02"}])])
def test_a_streamed_list_is_json(capsys, items, expected):
    output.json_list(iter(items))
    assert json.loads(capsys.readouterr().out) == expected


@pytest.mark.parametrize(
    ("stdin", "message"), [(io.StringIO("y\n"), "--force"), (Terminal(""), "--force"), (Terminal("\n"), "cancelled")]
)
def test_confirm_refuses_without_a_yes_from_a_terminal(monkeypatch, stdin, message):
    monkeypatch.setattr(sys, "stdin", stdin)
    output.confirm("Sure?", force=True)
    with pytest.raises(ArtisanError, match=message):
        output.confirm("Sure?", force=False)


def test_confirm_accepts_a_yes(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", Terminal(" Yes\r\n"))
    output.confirm("Sure?", force=False)
    assert "Sure? [y/N]" in capsys.readouterr().err
