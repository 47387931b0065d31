"""A transaction under a tenant's role, which has no rights on our tables."""

import asyncio
import secrets
from dataclasses import dataclass

import pytest
from sqlalchemy import insert, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from artisan_py import DB, Bus, DispatchError, Job, Queue
from tests.support.models import Note, titles

pytestmark = pytest.mark.only("postgres")
WHO = text("SELECT current_user")


@pytest.fixture
def tenant(own_engine):
    name = f"Tenant {secrets.token_hex(4)}"
    with own_engine.begin() as connection:
        connection.exec_driver_sql(f'CREATE ROLE "{name}"; GRANT ALL ON notes, notes_id_seq TO "{name}"')
    yield name
    with own_engine.begin() as connection:
        connection.exec_driver_sql(f'DROP OWNED BY "{name}"; DROP ROLE "{name}"')


class Child(Job):
    def handle(self):
        pass


@dataclass
class Writes(Job):
    tenant: str

    def handle(self, session: Session):
        for title in ("checkpoint", "outcome"):
            session.commit()
            session.execute(text(f'SET LOCAL ROLE "{self.tenant}"'))
            session.add(Note(title=title))
            Child().dispatch(queue="children")


def test_a_job_may_leave_its_role_set(tenant, work):
    Writes(tenant).dispatch()
    assert "DONE" in work("--queue=default")
    assert (titles(), Queue.size("children")) == (["checkpoint", "outcome"], 2)


@pytest.mark.parametrize("ending", ["commit", "rollback"])
@pytest.mark.parametrize("setting", ["SET LOCAL ROLE", "SET ROLE"])
def test_a_dispatch_joins_and_leaves_the_role_as_it_was(tenant, own_engine, setting, ending):
    earlier = Child().dispatch(queue="earlier")
    with Session(own_engine) as session:
        session.execute(text(f'{setting} "{tenant}"'))
        session.execute(insert(Note))
        Child.dispatch(), Bus.batch([Child()]).dispatch(), Queue.cancel(earlier)
        with pytest.raises(DispatchError):
            Queue.bulk([Child(), object()])
        assert session.scalar(WHO) == tenant
        getattr(session, ending)()
        assert (session.scalar(WHO) == tenant) == ((setting, ending) == ("SET ROLE", "commit"))
    own_engine.dispose()
    assert (Queue.size(), Queue.size("earlier")) == ((2, 0) if ending == "commit" else (0, 1))


def test_so_does_an_async_one(tenant, async_url):
    async def main():
        engine = create_async_engine(async_url)
        async with AsyncSession(engine) as session, session.begin():
            await session.execute(text(f'SET LOCAL ROLE "{tenant}"'))
            await Child.adispatch()
            assert await session.scalar(WHO) == tenant
        await engine.dispose()

    asyncio.run(main())
    with DB.engine().connect() as connection:
        assert connection.scalar(text("SELECT count(*) FROM jobs")) == 1
