from dataclasses import dataclass

import pytest

from artisan_py import Bus, Event, Job, Queue, Schedule, ServiceProvider, ShouldQueue
from artisan_py.storage.reports import causes


@dataclass
class Paid:
    order: int


class Leaf(Job):
    def handle(self):
        pass


class Broken(Job):
    def handle(self):
        raise ValueError("no\x1b[31m good")


class Notify(ShouldQueue):
    def handle(self, event):
        Leaf.dispatch()


class Inline(Job):
    def handle(self):
        Leaf.dispatch()


class Checkout(Job):
    def handle(self):
        Event.dispatch(Paid(1))
        Bus.batch([Leaf(), Leaf()]).name("labels").then(Leaf()).dispatch()
        Bus.chain([Leaf(), Broken(), Leaf()]).catch(Inline()).dispatch()


@pytest.fixture
def tree(app):
    def tree(job_id):
        nodes = app.monitor.jobs.tree(app.monitor.jobs.find(job_id))
        return [f"{'.' * one.depth}{one.name} {one.state or one.kind}{'*' * one.is_subject}" for one in nodes]

    return tree


def test_the_tree_leads_from_a_job_to_its_causes_and_to_all_that_it_queued(work, tree, artisan):
    Event.listen(Paid, Notify)
    root = Checkout.dispatch()
    work()
    assert tree(root) == [
        "Checkout done*",
        *(".Paid event", "..Notify done", "...Leaf done"),
        *(".labels batch", "..Leaf done", "..Leaf done", "..Leaf done"),
        *(".Leaf done", "..Broken failed", "...Inline done", "....Leaf done", "...Leaf link"),
    ]
    [listener] = artisan("queue:jobs --json --class=Notify")
    assert tree(listener["id"]) == ["Checkout done", ".Paid event", "..Notify done*", "...Leaf done"]
    assert len(artisan(f"queue:jobs --json --state=done --parent={root}")) == 5

    [broken] = artisan("queue:jobs --json --state=failed")
    artisan("queue:retry all")
    work()
    shown = artisan(f"queue:show {broken['id']}")
    assert f"       └─ Broken (job {broken['id']}) failed  <- this job\n" in shown
    assert "├─ Inline" in shown
    assert shown.partition("  Attempts\n")[2].count("ValueError: no\\x1b[31m good") == 2
    sheet = artisan(f"queue:show {broken['id']} --json")
    assert [one["outcome"] for one in sheet["attempt_log"]] == ["failed", "failed"]
    assert sheet["tree"][1]["id"] == sheet["parent_id"]


def test_a_named_event_and_a_job_that_runs_inline_are_traced_too(work, tree):
    class Outer(Job):
        def handle(self):
            Inline.dispatch_sync()
            Event.dispatch("order.paid", 1)

    Event.listen("order.paid", Notify)
    root = Outer.dispatch()
    work()
    assert tree(root) == ["Outer done*", ".Leaf done", ".order.paid event", "..Notify done", "...Leaf done"]


def test_a_scheduled_job_names_its_task(boot, artisan):
    class Sweeping(ServiceProvider):
        def boot(self):
            Schedule.job(Leaf()).every_minute().name("sweep")

    boot(providers=[Sweeping])
    artisan("schedule:run")
    [job] = artisan("queue:jobs --json")
    assert f"    Task sweep\n    └─ Leaf (job {job['id']}) ready" in artisan(f"queue:show {job['id']}")


def test_the_tree_is_bounded_and_outlives_a_parents_record(app, work, tree, monkeypatch, sql, artisan):
    class Many(Job):
        def handle(self):
            Queue.bulk([Leaf()] * 5)

    monkeypatch.setattr(causes, "MOST_CHILDREN", 2)
    root = Many.dispatch()
    work()
    assert tree(root) == ["Many done*", ".Leaf done", ".Leaf done", ".and more more"]
    assert f"queue:jobs --parent={root}" in artisan(f"queue:show {root}")
    records = app.database.tables.job_history
    sql(records.delete().where(records.c.id == root))
    assert tree(root + 1) == ["A job that is no longer known job", ".Leaf done*"]
