import importlib
from pathlib import Path

import pytest

from artisan_py.storage.reports.job import find_job
from artisan_py.storage.workers.register import WorkerStore


@pytest.fixture
def probes(project, app):
    project.write("app/jobs/probes.py", Path(__file__).with_name("probes.py").read_text())
    importlib.invalidate_caches()
    module = importlib.import_module("app.jobs.probes")
    module.execute("CREATE TABLE writes (label text)")
    return module


@pytest.fixture
def stored(app):
    """All that the database knows of a job."""
    return lambda job_id: find_job(app.database, job_id)


@pytest.fixture
def workers(app):
    """The registered workers."""
    return lambda: app.database.read(WorkerStore(app.queue.store).all)


@pytest.fixture
def no_polling(project):
    """Keeps a Postgres worker from looking again after a hint, so that under a huge --sleep only a hint wakes it."""
    project.write(
        "app/providers/no_polling.py",
        """
        from artisan_py.storage.backends.postgres.wakeups import PostgresWakeUps

        PostgresWakeUps.patience = lambda self: float("inf")
        """,
    )


@pytest.fixture
def other_host(tmp_path):
    """The environment of a worker that cannot see the lock files of this host."""
    (tmp_path / "other-host").mkdir()
    return {"TMPDIR": tmp_path / "other-host"}
