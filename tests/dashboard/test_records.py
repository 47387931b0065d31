"""One search over every state, and a job's page from its dispatch to its end."""

import importlib
import re

import pytest

from artisan_py import DB, Bus, Queue
from artisan_py.queue.encryption import generate_key
from tests.support import models

ORDERS = """
    from dataclasses import dataclass

    from pydantic import SecretStr

    from artisan_py import Dispatchable, Job, ShouldBeEncrypted, ShouldQueue
    from app.jobs.samples import Note
    from tests.support import models

    @dataclass
    class OrderPaid(Dispatchable):
        order_id: int

    class SendReceipt(ShouldQueue):
        def handle(self, event: OrderPaid):
            Note("copy").dispatch(delay=600)
            return {"sent": "by post"}

    @dataclass
    class Login(Job):
        password: SecretStr

        def handle(self):
            return self.password

    @dataclass
    class Ship(Job):
        note: models.Note

        def handle(self):
            pass

    class Sealed(Job, ShouldBeEncrypted):
        def handle(self):
            return "hunter2"
"""


@pytest.fixture
def orders(project, jobs, boot):
    project.write("app/listeners/orders.py", ORDERS)
    importlib.invalidate_caches()
    boot(app_key=generate_key())
    return importlib.import_module("app.listeners.orders")


def test_one_search_finds_an_order_in_every_state(visitor, jobs, work):
    jobs.Note("order 4711").dispatch()
    jobs.Broken("order 4711").dispatch()
    jobs.Note("order 4712").dispatch()
    work()
    Queue.cancel(jobs.Note("order 4711").dispatch())
    Bus.chain([jobs.Note("order 4711"), jobs.Note("order 4711")]).dispatch()
    page = visitor.read("/jobs", search="4711")
    assert re.findall(r"default (\w+) \d", page) == ["ready", "linked", "failed", "cancelled", "done"]
    assert "4712" not in page
    assert re.findall(r"default (\w+) \d", visitor.read("/jobs", search="4711", state="queued")) == ["ready"]


def test_a_search_finds_a_model_as_its_row_shows_it(visitor, orders, tables, work):
    with DB.transaction() as session:
        session.add_all(rows := [models.Note(id=4711), models.Note(id=47110)])
        session.flush()
        Queue.bulk(map(orders.Ship, rows))
    work()
    page = visitor.read("/jobs", search="Note(4711)")
    assert ("Ship #1 note=Note(4711) default done" in page, "Ship #2" in page) == (True, False)


def test_a_job_that_is_done_says_when_how_long_and_what_came_before_and_after(visitor, orders, work):
    orders.OrderPaid(4711).dispatch()
    work()
    page = visitor.read("/jobs/1")
    assert re.search(r"#1 done Done (just now|.{1,12} ago) , in [\d.]+ m?s\. That was", page)
    assert re.search(r"Cause and effect Event \S*OrderPaid SendReceipt #1 done Note #2 delayed Payload", page)
    assert 'Result { "sent": "by post" }' in page
    assert "SendReceipt #1 done Note #2 delayed" in visitor.read("/jobs/2")


def test_no_page_shows_a_secret_or_an_encrypted_result(visitor, orders, work):
    ids = orders.Login(orders.SecretStr("hunter2")).dispatch(), orders.Sealed().dispatch()
    for _ in ("queued", "done"):
        for path in ("/jobs", *(f"/jobs/{job_id}" for job_id in ids)):
            assert "hunter2" not in visitor.get(path).text
        work()
    assert Queue.find(ids[0]).state == "done"


def test_attempts_outlast_a_cancellation_and_a_retry(visitor, jobs, work, project):
    job_id = jobs.Retried().dispatch()
    work()
    visitor.press("cancel", job=job_id)
    page = visitor.read(f"/jobs/{job_id}")
    assert f"#{job_id} cancelled Retry Forget Cancelled" in page
    assert re.search(r"Attempts retried started .* ValueError: out of paper", page)
    assert "No failed jobs" in visitor.read("/failures")
    project.write("app/jobs/mended", "")
    visitor.press("retry", job=job_id)
    work()
    assert re.search(
        r"Attempts retried started .* ValueError: out of paper .* done started", visitor.read(f"/jobs/{job_id}")
    )
