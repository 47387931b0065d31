import pytest
from sqlalchemy import create_engine

from tests.support.models import create_tables


@pytest.fixture
def tables(app):
    create_tables()


@pytest.fixture
def own_engine(tables, database_url):
    """An engine as an application makes it, with nothing of ours in it."""
    engine = create_engine(database_url.replace("postgresql:", "postgresql+psycopg:"))
    yield engine
    engine.dispose()
