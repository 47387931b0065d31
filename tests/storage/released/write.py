"""Writes sqlite.sql and postgres.sql. It needs the code of 0.1.0, an empty Postgres database and `pg_dump`:

PYTHONPATH=<a checkout of 0.1.0> python write.py <the database's URL>
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from sqlalchemy import text

from artisan_py import (
    DB,
    Application,
    Artisan,
    Bus,
    Cache,
    Caught,
    Context,
    Progress,
    Queue,
    QueueBusy,
    RateLimiter,
    WithoutOverlapping,
)

HERE = Path(__file__).parent
WORKER = "from artisan_py import Artisan; Artisan.call('queue:work --queue=stalls --concurrency=3')"


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def fill(url):
    os.environ.update(DATABASE_URL=url, OLD_RELEASE="1", APP_KEY="base64:" + "A" * 43 + "=")
    app = Application(HERE, database_url=url).boot()
    assert Artisan.call("migrate") == 0
    from app.jobs import work as jobs

    caught = Caught(7, "Import", "ValueError", "stored")
    jobs.Say({"pages": 3, "cause": caught}, "old").dispatch()  # 1
    jobs.Secret(caught, "old").dispatch()  # 2
    jobs.Holds("holder", "stalls").dispatch()  # 3
    jobs.Keyed("parked", "stalls").dispatch()  # 4
    jobs.Stalls("cancelled", "stalls").dispatch()  # 5
    jobs.Say("delayed").dispatch(delay=86_400)  # 6
    jobs.Unique("unique").dispatch()
    jobs.Secret(("secret", caught)).dispatch()
    jobs.Say(QueueBusy("mail", 9)).dispatch()
    jobs.FailsOnce("retried", "old").dispatch()
    jobs.Say("paused", "paused").dispatch()
    Queue.pause("paused")
    Context.add("cause", caught)
    jobs.SaysContext().dispatch()
    Context.forget("cause")

    links = [jobs.Say("link 1", "old"), jobs.Say("link 2"), jobs.Guarded("link 3"), jobs.Fails("link 4"), jobs.Say("5")]
    Bus.chain(links).catch(jobs.Callback("chain's catch")).dispatch()
    Bus.chain([jobs.Fails("early", "old")]).catch(jobs.Callback("queued catch")).dispatch()
    Bus.batch([]).name("Empty").then(jobs.Callback("failed then", "old")).dispatch()
    members = Bus.batch([jobs.Say("member 1", "old"), [jobs.Say("member 2"), jobs.Guarded("member 3")]]).name("Import")
    batch = members.then(jobs.Callback("then")).catch(jobs.Callback("no")).finally_(jobs.Callback("finally")).dispatch()
    stopped = Bus.batch([[jobs.Say("skipped"), jobs.Say("dropped")]]).name("Stopped")
    stopped.finally_(jobs.Callback("after the stop")).dispatch().cancel()
    assert Artisan.call("queue:work --queue=old --stop-when-empty") == 0
    batch.add([jobs.Say("added")])

    jobs.Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add_all([kept := jobs.Note(title="Draft"), gone := jobs.Note(title="Gone")])
        session.flush()
        kept.title = "Final"
        session.delete(gone)

    Cache.put("values", [caught, Progress(1, 2, "half"), WithoutOverlapping("printer")], 3600)
    Cache.increment("count", 41)
    assert Cache.lock("report", 3600).acquire()
    with RateLimiter.throttle("api", allow=1, every=3600):
        pass
    assert Artisan.call("schedule:run") == 0

    # Job 3 dies with its worker while it holds its key, and job 5 with the verdict of its cancellation.
    with subprocess.Popen([sys.executable, "-c", WORKER], cwd=HERE) as worker:
        try:
            wait_until(lambda: Queue.find(3).progress and Queue.find(4).state == "waiting" and Queue.find(5).progress)
        finally:
            worker.kill()
    assert Queue.cancel(5)
    # Tracebacks name this machine's folders.
    for table, column in (("failed_jobs", "traceback"), ("queue_workers", "host"), ("queue_workers", "name")):
        app.database.write(lambda connection: connection.execute(text(f"UPDATE {table} SET {column} = ''")))  # noqa: B023
    app.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fill(f"sqlite:///{folder}/queue.sqlite")
        (HERE / "sqlite.sql").write_text("\n".join(sqlite3.connect(f"{folder}/queue.sqlite").iterdump()) + "\n")
    fill(sys.argv[1])
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", sys.argv[1]], text=True)
    lines = [line for line in dump.splitlines() if line and not line.startswith(("--", "\\", "SET "))]
    (HERE / "postgres.sql").write_text("\n".join(lines) + "\n")
