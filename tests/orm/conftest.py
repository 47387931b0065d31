import importlib

import pytest

from artisan_py import Application

ASYNC_DRIVERS = {"aiosqlite": "sqlite", "asyncpg": "postgres", "psycopg": "postgres"}


def pytest_collection_modifyitems(items):
    """Each async driver runs only on its own database."""

    def fits(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return "async_url" not in given or ASYNC_DRIVERS[given["async_url"]] == given["dialect"]

    items[:] = filter(fits, items)


@pytest.fixture(params=ASYNC_DRIVERS)
def async_url(request, url_for):
    return url_for(request.param)


@pytest.fixture
def adopt(project):
    """Write `[tool.artisan]` and boot as an application does: with no DATABASE_URL given in code."""
    apps = []

    def adopt(module=None, **table):
        project.write("pyproject.toml", "[tool.artisan]\n" + "".join(f'{k} = "{v}"\n' for k, v in table.items()))
        del project.environment["DATABASE_URL"]
        apps.append(Application(project.root).boot())
        return importlib.import_module(module) if module else apps[-1]

    yield adopt
    for app in apps:
        app.close()
