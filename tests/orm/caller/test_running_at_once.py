"""`dispatch_sync` beside a transaction that it must not, or cannot, join."""

import asyncio
from dataclasses import dataclass

import pytest
from sqlalchemy import NullPool, event
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import DispatchError, Event, Job, JobFailed, Queue
from tests.support.models import Note, titles

pytestmark = pytest.mark.usefixtures("tables")


class Child(Job):
    def handle(self):
        pass


@dataclass
class Adds(Job):
    writes_first: bool = True

    def handle(self, session: Session):
        if self.writes_first:
            session.add(Note(title="job"))
        Child.dispatch()
        if not self.writes_first:
            session.add(Note(title="job"))


async def call(function, in_thread, **options):
    return await asyncio.to_thread(function, **options) if in_thread else function(**options)


@pytest.mark.parametrize("in_thread", [False, True])
@pytest.mark.parametrize("writes_first", [False, True])
def test_the_children_of_a_detached_job_outlive_its_callers_rollback(own_engine, writes_first, in_thread):
    async def main():
        with Session(own_engine) as session:
            session.add(Note(title="caller"))
            await call(Adds(writes_first).dispatch_sync, in_thread, detached=True)
            Child().dispatch(queue="callers")
            session.rollback()

    asyncio.run(main())
    assert (titles(), Queue.size(), Queue.size("callers")) == (["job"], 1, 0)


@pytest.mark.parametrize("in_thread", [False, True])
def test_an_async_transaction_survives_the_refusal_and_the_advice_works(async_url, in_thread):
    async def main():
        async with AsyncSession(create_async_engine(async_url, poolclass=NullPool)) as session:
            session.add(Note(title="caller"))
            with pytest.raises(DispatchError, match="run_sync"):
                await call(Adds().dispatch_sync, in_thread)
            await session.run_sync(lambda _: Adds().dispatch_sync())
            await session.commit()

    asyncio.run(main())
    assert (titles(), Queue.size()) == (["caller", "job"], 1)


@pytest.mark.parametrize("hook", ["before_flush", "after_flush", "after_flush_postexec"])
@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_a_job_that_runs_in_a_hook_of_a_flush_shares_its_fate(own_engine, hook, ending):
    with Session(own_engine) as session:
        session.add(note := Note(title="old"))
        session.commit()
        event.listen(session, hook, lambda *_: Adds().dispatch_sync(), once=True)
        note.title = "changed"
        session.flush()
        getattr(session, ending)()
    assert (titles(), Queue.size()) == ((["changed", "job"], 1) if ending == "commit" else (["old"], 0))


def test_a_listener_does_not_hide_why_the_outer_jobs_flush_failed(work):
    class Outer(Job):
        def handle(self, session: Session):
            session.add_all([Note(id=1), Note(id=1)])
            Adds().dispatch_sync()

    Event.listen(JobFailed, lambda event: None)
    job_id = Outer.dispatch()
    work()
    assert Queue.find(job_id).error.startswith("IntegrityError")
