"""`make chaos`: work jobs while workers are killed, frozen and cut off, then check that nothing was lost or doubled.

The seed fixes the faults, unless `--minutes` is given, and the jobs. Where a fault lands is up to the machine.
"""

import argparse
import itertools
import json
import math
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path

from sqlalchemy import func, select, text

from artisan_py import DB, Application, Artisan, Queue
from tests.chaos.fleet import Fleet
from tests.chaos.producer import Producer
from tests.support.postgres import PostgresServer
from tests.support.projects import ProjectFolder
from tests.support.waiting import wait_until

# The database's own errors cost a try if the worker does not see the outage too.
MAY_FAIL_A_JOB = re.compile(
    r"JobCrashedError|.*(failed with JobCrashedError|statement timeout|read-only transaction)", re.DOTALL
)


def column(statement):
    with DB.session() as session:
        return session.scalars(statement).all()


def running(app):
    return column(select(app.database.tables.jobs.c.id).where(app.database.tables.jobs.c.worker_id.is_not(None)))


def rows(statement):
    with DB.session() as session:
        return session.execute(statement).all()


def backlog(app):
    """Without the jobs that wait for a newer worker, which only a further fault brings."""
    jobs = app.database.tables.jobs
    return column(select(func.count()).where(jobs.c.refused_at.is_(None)))[0]


def work_under_faults(app, fleet, producer, options):
    """Returns the errors of the jobs that were not meant to fail. Those are retried."""

    def wait(condition, timeout):
        wait_until(lambda: producer.cancel_hung() or condition(), timeout, lambda: f"{Queue.size()} jobs are stuck.")

    started = time.monotonic()
    for fault in range(options.faults):
        # Each fault gets its share of the jobs, so that the last one still finds work in progress.
        wait(lambda: backlog(app) < max(3 * options.jobs / options.faults, 100), 120)
        producer.dispatch_until(options.jobs * (fault + 1) / options.faults)
        producer.approve_some()
        wait(lambda: running(app) or not backlog(app), 120)
        fleet.strike(lightly=time.monotonic() - started > 60 * options.minutes * (fault + 1) / options.faults)
        if (fault + 1) % 100 == 0:
            print(f"  {time.strftime('%X')} {fault + 1} faults", flush=True)
    fleet.heal()
    fleet.finish_on_newest_release()
    failures, failed = Counter(), app.database.tables.failed_jobs.c
    for _ in range(3):
        wait(lambda: not Queue.size(), 300)
        for job_id, exception, message in rows(select(failed.id, failed.exception, failed.message)):
            if producer.doomed.get(job_id) != exception:
                failures[exception if exception == "JobCrashedError" else f"{exception}: {message[:200]}"] += 1
                Artisan.call(f"queue:retry {job_id}")
    return failures


def findings_in_traces(jobs, producer):
    """Only the run that wrote a job's row may have left anything, and it must have left each part once."""
    runs = dict(rows(select(jobs.Row.number, jobs.Row.run)))
    left = defaultdict(list)
    for number, run, part in rows(select(jobs.Trace.number, jobs.Trace.run, jobs.Trace.part)):
        left[number].append(part if run == runs.get(number) else f"{part}, of another run")

    def wrong(kind):
        expected = producer.parts[kind].items()
        return {number: left[number] for number, parts in expected if sorted(left[number]) != sorted(parts)}

    return {
        "each child ran once, for the run of its parent that committed": wrong("parent"),
        "each gathered task kept its own fate": wrong("gather"),
        "each step wrote once, and each waiter got the event that was committed": wrong("steps"),
        "no child of a timed-out or cancelled job": wrong("hang"),
        "no row of a timed-out or cancelled job": sorted(runs.keys() & producer.parts["hang"].keys()),
        "no argument left out in a deploy": wrong("release"),
    }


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
    batches = tables.job_batches
    ends = dict(rows(select(tables.failed_jobs.c.id, tables.failed_jobs.c.exception)))
    leftovers = [
        select(table.c[0]) for table in (tables.job_keys, tables.job_links, tables.held_jobs, tables.queue_workers)
    ]
    leftovers += [select(tables.gathered_jobs.c.child_id), select(tables.wake_events.c.id).filter_by(is_new=True)]
    if app.database.backend.spans_hosts:
        leftovers.append(text("SELECT pid FROM pg_locks WHERE locktype IN ('advisory', 'transactionid')"))
    return {
        "no job lost": sorted(set(range(1, producer.count + 1)) - written.keys() - producer.parts["hang"].keys()),
        "no row written twice": [number for number, times in written.items() if times > 1],
        **findings_in_traces(jobs, producer),
        "every hung job timed out or was cancelled": sorted(producer.doomed.items() - ends.items()),
        "no failure that no fault explains": [error for error in failures if not MAY_FAIL_A_JOB.match(error)],
        "no job live in two healthy workers": [one for one in overlaps if one["name"].startswith("job")],
        "never two holders of one key": [one for one in overlaps if one["name"].startswith("key")],
        "no update lost under a key": producer.increments - sum(column(select(jobs.Counter.value))),
        "every batch finished": column(select(batches.c.id).where(batches.c.finished_at.is_(None))),
        "no lock or worker row left": list(itertools.chain.from_iterable(map(column, leftovers))),
        "no healthy worker taken for dead": fleet.needless_takeovers(),
        "no worker broke down by itself": fleet.breakdowns(),
        "no process left": fleet.processes(),
        "the workers stop cleanly": [code for code in codes if code],
    }


def run(dialect, options):
    folder, started = Path(tempfile.mkdtemp(prefix="artisan-chaos-")), time.monotonic()
    with ExitStack() as stack:
        server = stack.enter_context(PostgresServer()) if dialect == "postgres" else None
        project = ProjectFolder(folder, server.url if server else f"sqlite:///{folder / 'chaos.sqlite'}")
        stack.callback(project.close)
        for name in ("jobs.py", "releases.py"):
            project.write(f"app/{name}", Path(__file__).with_name(name).read_text())
        (folder / "witness").mkdir()
        app = Application(folder, database_url=project.database_url).boot()
        stack.callback(app.close)
        app.database.migrate()
        [jobs] = app.project.modules("jobs")
        jobs.Base.metadata.create_all(DB.engine())

        producer = Producer(jobs, folder, random.Random(options.seed), app.database.backend.has_one_writer)
        fleet = Fleet(project, server, producer, random.Random(options.seed))
        print(f"{dialect}: seed {options.seed}, logs in {folder / '.tmp'}", flush=True)
        failures = work_under_faults(app, fleet, producer, options)
        found = findings(app, project, jobs, fleet, producer, failures)

    print(f"  {producer.count} jobs, {fleet.faults.total()} faults, {time.monotonic() - started:.0f} s")
    print(f"  faults: {dict(sorted(fleet.faults.items()))}\n  failed and retried: {dict(failures)}")
    print("  among the jobs:", {kind: len(numbers) for kind, numbers in producer.parts.items()})
    print("  meant to fail:", dict(Counter(producer.doomed.values())))
    print("  logged:", {text: fleet.times_logged(text) for text in ("newer worker", "read-only", "statement timeout")})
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
    parser.add_argument("--minutes", type=float, default=math.inf, help="faults are light while the run is behind")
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
