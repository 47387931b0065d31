import enum
import uuid
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

import pytest
from pydantic import SecretStr

from artisan_py import DB, ArtisanError, Bus, Job, Queue, ShouldBeEncrypted
from artisan_py.monitor import Filter
from artisan_py.payload import summarize
from artisan_py.queue.encryption import generate_key
from artisan_py.storage import time_travel
from artisan_py.storage.reports import listing
from tests.support.models import Note

TOKEN = uuid.UUID(int=0xABCDEF)


class Color(enum.Enum):
    RED = 1


@dataclass
class Address:
    city: str
    code: int


@dataclass
class Mail(Job):
    about: object = None
    fails: bool = False

    def handle(self):
        if self.fails:
            raise ValueError("no such mailbox")


class Other(Job):
    def handle(self):
        pass


class Sealed(Mail, ShouldBeEncrypted):
    pass


@pytest.fixture
def found(artisan):
    return lambda flags: [job["state"] for job in artisan(f"queue:jobs --json {flags}")]


@pytest.fixture
def everywhere(work):
    """One job about the thing in each of these states."""

    def place(about):
        Mail(about).dispatch()
        Mail(about, fails=True).dispatch()
        Mail(about).dispatch(queue="old", delay=60)
        Queue.clear("old")
        Queue.cancel(Mail(about).dispatch())
        work()
        Mail(about).dispatch()
        Mail(about).dispatch(delay=600)
        Bus.chain([Other(), Bus.batch([Mail(about)]), Other()]).dispatch(delay=600)
        return ["ready", "delayed", "linked", "failed", "cancelled", "done", "cleared"]

    return place


@pytest.mark.usefixtures("tables")
def test_a_model_is_found_in_every_state_as_a_row_shows_it(everywhere, found, artisan):
    with DB.transaction() as session:
        session.add_all(notes := [Note(id=4711), Note(id=47110)])
    states = everywhere(notes[0])
    Mail(notes[1]).dispatch(queue="other")
    for text in ("Note(4711)", "note(4711)", "about=Note(4711), fails="):
        assert found(f"--search='{text}'") == states, text
    assert len(found("--search=4711")) == len(states) + 1
    assert found("--search='Note(471)'") == []
    assert "about=Note(4711), fails=false" in artisan("queue:jobs --state=done")


def test_whatever_a_row_shows_is_found(app, everywhere, artisan):
    about = [Address('Zürich "Nord"', 8050), Color.RED, date(2026, 5, 1), TOKEN, {"rate": "100%_off"}]
    states = everywhere(about)
    shown = artisan("queue:jobs --json --state=done")[0]["arguments"].removesuffix("false")
    assert shown.startswith('about=[Address(city="Zürich \\"Nord\\"", code=8050), Color.RED, "2026-05-01", ')
    pieces = [
        "Zürich",
        'Zürich "Nord"',
        "code=8050",
        "Color.RED",
        "2026-05-01",
        str(TOKEN),
        '"rate": "100%_off"',
        shown,
    ]
    for text in pieces:
        assert [job.state for job in app.monitor.jobs.stream(Filter("all", text=text))] == states, text
    for text in ("code=8051", "100%off", "1__%", "Color.BLUE", "'; --", "(", "=", "ü" * 9999, "\x00", "\ud800"):
        assert not {job.state for job in app.monitor.jobs.stream(Filter("all", text=text))}, text


def test_the_filters_narrow_each_other(app, everywhere, found, artisan):
    everywhere("x")
    assert found("--state=queued --class=mail") == ["ready", "delayed"]
    assert found("--state=' Linked '") == ["linked"] * 2
    assert found("--queue=old") == ["cleared"]
    assert found("--class=Other") == ["delayed", "linked"]
    assert found("--search=mailbox") == ["failed"]
    [done] = artisan("queue:jobs --json --state=done")
    assert "done" in found(f"--search={done['id']}")
    [head] = artisan("queue:jobs --json --state=delayed --class=Other")
    assert found(f"--search={head['chain_id']}") == ["delayed", "linked", "linked"]
    assert "These are the first 2." in artisan("queue:jobs --limit=2")
    assert "No jobs found." in artisan("queue:jobs --search=nothing")
    time_travel.advance(app.database, 300)
    yesterday = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    for since in ("10m", "'1 Hour ago'", "0.5d", yesterday, "2020-01-01"):
        assert len(found(f"--class=Mail --since={since}")) == 7
    assert found("--class=Mail --since=1m") == ["ready", "delayed", "linked"]
    for flag in ("--since=soon", "--since=5", "--since=5ms", "--state=finished", "--queue=a,b"):
        with pytest.raises(ArtisanError, match=flag.partition("=")[0]):
            artisan(f"queue:jobs {flag}")


def test_secrets_are_neither_shown_nor_found(boot, everywhere, found, artisan):
    boot(app_key=generate_key())
    states = everywhere([SecretStr("hunter2"), "order 77"])
    Bus.chain([Sealed("hunter2"), Sealed("hunter2")]).dispatch()
    long = Mail([SecretStr("hunter2"), "x" * 50_000]).dispatch()
    assert found("--search=hunter") == []
    assert found("--search='order 77'") == states
    ids = [job["id"] for job in artisan("queue:jobs --json") if job["id"]]
    shown = [artisan(line) for line in ("queue:jobs", *(f"queue:show {one}" for one in ids))]
    assert "hunter2" not in "".join(shown)
    assert "**********" in artisan(f"queue:show {long}")


@pytest.mark.parametrize("text", ["", "needle"])
@pytest.mark.parametrize("patience", [0, 60])
def test_pages_list_each_job_once_across_all_states(app, work, monkeypatch, text, patience):
    monkeypatch.setattr(listing, "PAGE_SIZE", 3)
    monkeypatch.setattr(listing.lanes, "_STEP", 2)
    monkeypatch.setattr(listing.history, "HISTORY_STEP", 2)
    names = [f"{'needle' if number % 3 else 'hay'} {number}" for number in range(40)]
    Queue.bulk(Mail(name, fails=at % 2 == 0) for at, name in enumerate(names[:20]))
    work()
    Queue.bulk(map(Mail, names[20:25]), "a")
    for chain in (names[25:32], names[32:]):
        Bus.chain(map(Mail, chain)).dispatch()
    listed, after = [], None
    while True:
        page = app.monitor.jobs.page(Filter("all", text=text), after, patience)
        listed += [job.arguments.split('"')[1] for job in page.jobs]
        if (after := page.next) is None:
            break
    assert sorted(listed) == sorted(name for name in names if text in name)


def test_a_summary_is_one_bounded_line():
    assert summarize('{"text":"a\\nb\\u001b\\u2028"}') == 'text="a\\nb\\u001b\\u2028"'
    assert len(summarize("[" * 900 + "]" * 900)) <= 300
    assert summarize('{"a":{"_secret_value":"hunt').endswith("**********")


@pytest.mark.usefixtures("app")
def test_a_job_with_long_arguments_is_shown_and_found_in_every_state(everywhere, artisan):
    states = everywhere([Color.RED, "x" * 5000])
    listed = artisan("queue:jobs --json --search=Color.RED")
    assert [
        job["state"] for job in listed if job["arguments"].replace('"', "").startswith("about=[Color.RED, xx")
    ] == states


@pytest.mark.parametrize("about", [None, SecretStr("x")])
def test_an_id_is_found_as_a_row_shows_it(app, found, about):
    Other().dispatch()
    assert found(f"--search=#{Mail(about).dispatch()}") == ["ready"]


@pytest.mark.parametrize("typed", ["иванов", "ИВАНОВ", "özil"])
def test_a_name_is_found_in_another_case_in_any_script(app, found, typed):
    Queue.bulk([Mail("Иванов, Özil"), Mail("Петров, Ozil")])
    assert found(f"--search={typed}") == ["ready"]
