from datetime import datetime

import pytest

from artisan_py.schedule.scheduler import Scheduler
from artisan_py.storage.schedule import ScheduleStore


@pytest.fixture
def app(app):
    """The tests define their tasks as a provider would."""
    app.has_booted = False
    return app


@pytest.fixture
def set_clock(monkeypatch):
    """Set what the scheduler reads as the database's time, in ISO 8601 or in seconds."""
    read = ScheduleStore.ticks

    def set_clock(moment):
        now = datetime.fromisoformat(moment).timestamp() if isinstance(moment, str) else moment
        monkeypatch.setattr(ScheduleStore, "ticks", lambda store: read(store)._replace(now=now))

    return set_clock


@pytest.fixture
def tick(app, set_clock):
    """Run a newly started scheduler once at the given time, and return what became of each tick."""

    def tick(moment):
        set_clock(moment)
        reports = []
        Scheduler(app).run_due(reports.append)
        return [report.status for report in reports]

    return tick
