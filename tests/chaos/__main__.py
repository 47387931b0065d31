"""`make chaos`: work jobs while workers are killed, frozen and cut off, then check that nothing was lost or doubled.

The seed fixes the jobs and the faults. Where each fault lands within a job is up to the machine.
"""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import select, text

from artisan_py import DB, Application, Artisan, Bus, Queue
from tests.chaos.fleet import Fleet
from tests.support.postgres import PostgresServer
from tests.support.projects import ProjectFolder
from tests.support.waiting import wait_until

KEYS = 12


class Producer:
    def __init__(self, jobs, random):
        self._jobs, self._random = jobs, random
        self.count = 0
        self.increments = 0
        with DB.transaction() as session:
            self._counters = [jobs.Counter() for _ in range(KEYS)]
            session.add_all(self._counters)

    def dispatch_until(self, total):
        jobs = self._jobs
        with DB.transaction():
            while self.count < total:
                kind = self._random.choices(["plain", "key", "unique", "chain", "batch"], [60, 20, 5, 2, 1])[0]
                if kind == "plain":
                    plain = [jobs.Write, jobs.WriteEarly, jobs.WriteAsync, jobs.WriteAtSecondTry]
                    self._job(self._random.choices(plain, [10, 4, 5, 1])[0]).dispatch()
                elif kind == "key":
                    self._increment().dispatch()
                elif kind == "unique":
                    Queue.bulk([self._job(jobs.WriteUnique)] * 3)
                elif kind == "chain":
                    Bus.chain([self._job(jobs.Write), self._increment(), self._job(jobs.WriteAsync)]).dispatch()
                else:
                    members = [self._job(jobs.Write) for _ in range(8)] + [self._increment()]
                    batch = Bus.batch(members).allow_failures()
                    batch.then(self._job(jobs.Write)).finally_(self._job(jobs.Write)).dispatch()

    def _job(self, kind, *arguments):
        self.count += 1
        return kind(self.count, 1 if self._random.random() < 0.005 else self._random.uniform(0, 0.06), *arguments)

    def _increment(self):
        self.increments += 1
        counter = self._random.choice(self._counters)
        if self._random.random() < 0.25:
            return self._job(self._jobs.IncrementWithTwoKeys, counter, self._random.randrange(KEYS))
        return self._job(self._jobs.Increment, counter)


def column(statement):
    with DB.session() as session:
        return session.scalars(statement).all()


def running(app):
    return column(select(app.database.tables.jobs.c.id).where(app.database.tables.jobs.c.worker_id.is_not(None)))


def work_under_faults(app, fleet, producer, options):
    """Returns the exceptions of the jobs that failed. A third crash may fail a job; it is then retried."""
    for fault in range(options.faults):
        # Each fault gets its share of the jobs, so that the last one still finds work in progress.
        wait_until(lambda: Queue.size() < 3 * options.jobs / options.faults, 120)
        producer.dispatch_until(options.jobs * (fault + 1) / options.faults)
        wait_until(lambda: running(app) or not Queue.size(), 120)
        fleet.strike()
    fleet.heal()
    failures = Counter()
    for _ in range(3):
        wait_until(lambda: not Queue.size(), 300, describe=lambda: f"{Queue.size()} jobs are stuck.")
        failures.update(column(select(app.database.tables.failed_jobs.c.exception)))
        Artisan.call("queue:retry all")
    return failures


def findings(app, project, jobs, fleet, producer, failures):
    """Each check's name, with whatever violates it."""
    tables = app.database.tables
    # Waits for the takeover of the workers that were killed last.
    wait_until(lambda: len(column(select(tables.queue_workers.c.id))) == len(fleet.workers), 60)
    codes = fleet.stop()
    written = Counter(column(select(jobs.Row.number)))
    log = project.root / "overlaps"
    overlaps = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    overlaps = [overlap for overlap in overlaps if not fleet.excuses(overlap)]
    states = subprocess.run(
        ["ps", "-o", "pid=,stat=", "-p", ",".join(map(str, fleet.pids))], capture_output=True, text=True
    )
    batches = tables.job_batches
    leftovers = [select(table.c[0]) for table in (tables.job_keys, tables.job_links, tables.queue_workers)]
    if app.database.backend.spans_hosts:
        leftovers.append(text("SELECT pid FROM pg_locks WHERE locktype IN ('advisory', 'transactionid')"))
    return {
        "no job lost": [number for number in range(1, producer.count + 1) if number not in written],
        "no row written twice": [number for number, times in written.items() if times > 1],
        "no failure but a third crash": [name for name in failures if name != "JobCrashedError"],
        "no job live in two healthy workers": [one for one in overlaps if one["name"].startswith("job")],
        "never two holders of one key": [one for one in overlaps if one["name"].startswith("key")],
        "no update lost under a key": producer.increments - sum(column(select(jobs.Counter.value))),
        "every batch finished": column(select(batches.c.id).where(batches.c.finished_at.is_(None))),
        "no lock or worker row left": list(itertools.chain.from_iterable(map(column, leftovers))),
        "no healthy worker taken for dead": fleet.needless_takeovers(),
        "no worker broke down by itself": fleet.breakdowns(),
        "no process left": [line for line in states.stdout.splitlines() if "Z" not in line],
        "the workers stop cleanly": [code for code in codes if code],
    }


def run(dialect, options):
    folder, started = Path(tempfile.mkdtemp(prefix="artisan-chaos-")), time.monotonic()
    with ExitStack() as stack:
        server = stack.enter_context(PostgresServer()) if dialect == "postgres" else None
        project = ProjectFolder(folder, server.url if server else f"sqlite:///{folder / 'chaos.sqlite'}")
        stack.callback(project.close)
        project.write("app/jobs.py", Path(__file__).with_name("jobs.py").read_text())
        (folder / "witness").mkdir()
        app = Application(folder, database_url=project.database_url).boot()
        stack.callback(app.close)
        app.database.migrate()
        [jobs] = app.project.modules("jobs")
        jobs.Base.metadata.create_all(DB.engine())

        producer = Producer(jobs, random.Random(options.seed))
        fleet = Fleet(project, server, random.Random(options.seed))
        print(f"{dialect}: seed {options.seed}, logs in {folder / '.tmp'}", flush=True)
        failures = work_under_faults(app, fleet, producer, options)
        found = findings(app, project, jobs, fleet, producer, failures)

    print(f"  {producer.count} jobs, {fleet.faults.total()} faults, {time.monotonic() - started:.0f} s")
    print(f"  faults: {dict(fleet.faults)}\n  failed and retried: {dict(failures)}")
    for check, violations in found.items():
        print(f"  FAILED {check}: {str(violations)[:500]}" if violations else f"  ok     {check}")
    passed = not any(found.values())
    if passed:
        shutil.rmtree(folder)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--database", choices=["sqlite", "postgres"])
    options = parser.parse_args()
    if options.database:
        sys.exit(not run(options.database, options))
    # A process for each, since both projects have a package named `app`.
    command = [sys.executable, "-m", __package__, *sys.argv[1:], "--database"]
    sys.exit(max(subprocess.run([*command, dialect]).returncode for dialect in ("sqlite", "postgres")))


if __name__ == "__main__":
    main()
