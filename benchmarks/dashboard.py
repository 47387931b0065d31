"""How long the dashboard's pages take with a million jobs and as many records, and what metrics cost a job.

    python -m benchmarks.dashboard [--jobs N] [--only sqlite|postgres]
    python -m benchmarks.dashboard --drain [--jobs N] [--rounds N] [--only sqlite|postgres]

Each page is fetched over HTTP from a real `queue:dashboard`. Exits with 1 if a page ever took over 300 ms, or if a
search took over 2 s or missed the oldest record. The search over every state runs with 1% of the jobs left queued.
/metrics is judged by its median, because its first answer waits for a full count.

--drain works off empty jobs with and without metrics instead, in turns. Exits with 1 if they cost 5% or more.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

from sqlalchemy import insert, text

from artisan_py import Application, Job
from artisan_py.model.histogram import Histogram
from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.storage.reports import metrics
from artisan_py.worker.metrics.recorder import recording
from artisan_py.worker.metrics.tally import Collector, SharedTally
from artisan_py.worker.options import WorkerOptions
from artisan_py.worker.process import work_here

LIMIT, SEARCH_LIMIT = 0.3, 2.0
NEEDLE = "needle@example.com"
MOST_COST = 0.05
REPEATS = 5
PAYLOAD = """'{"order_id":' || n || ',"email":"customer' || n || '@example.com","locale":"en-GB","express":false}'"""


def fill(database, jobs):
    """70% ready, 20% delayed and 10% waiting for one key, as many done, and a tenth as many failed."""
    now, failed = time.time(), jobs // 10
    queue = "CASE WHEN n % 7 < 5 THEN 'default' ELSE 'queue' || (n % 9) END"
    ended = f"{now - 86400} + n / {jobs / 86400}"
    statements = {
        f"""INSERT INTO jobs (id, state, available_at, waiting_for, queue, name, payload, created_at)
        SELECT n, CASE WHEN n % 10 = 0 THEN 2 ELSE 1 END,
            {now} + n / 1000.0 + CASE WHEN n % 10 > 7 THEN 86400 ELSE -86400 END,
            CASE WHEN n % 10 = 0 THEN 'stock' END, {queue}, 'app.jobs.orders:Job' || (n % 20), {PAYLOAD}, {now}
        FROM numbers""": jobs,
        """INSERT INTO job_keys (job_id, key, label, queue, due_at, waits)
        SELECT id, 1, 'stock', queue, available_at, true FROM jobs, numbers WHERE state = 2""": 1,
        f"""INSERT INTO failed_jobs (id, failed_at, exception, message, traceback, queue, name, payload, created_at)
        SELECT {jobs} + n, {now - 86400} + n / 10.0, CASE WHEN n < 5 THEN 'RareError' ELSE 'Error' || (n % 3) END,
            'The server said no', '{"a line of a traceback " * 50}', {queue}, 'app.jobs.orders:Job' || (n % 20),
            {PAYLOAD}, {now}
        FROM numbers""": failed,
        f"""INSERT INTO job_history
            (id, state, queue, name, arguments, parent_id, created_at, available_at, started_at, ended_at, attempts)
        SELECT {2 * jobs} + n, 'done', {queue}, 'app.jobs.orders:Job' || (n % 20),
            CASE WHEN n = 1 THEN '{{"email":"{NEEDLE}"}}' ELSE {PAYLOAD} END,
            CASE WHEN n % 10 = 0 THEN {2 * jobs + 5} END,
            {ended} - 2, {ended} - 2, {ended} - 1, {ended}, 1
        FROM numbers""": jobs,
        f"""INSERT INTO job_batches (id, name, total_jobs, pending_jobs, options, created_at)
        SELECT 'batch' || n, 'Import', 100, n % 100, '{{}}', {now} - n FROM numbers""": jobs // 100,
    }
    for statement, count in statements.items():
        numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}) "
        filling = text((numbers + statement).replace(":", r"\:"))
        database.write(lambda connection, filling=filling: connection.execute(filling))


def fill_metrics(database):
    """100 pairs of class and queue, of which each ran in every minute, and a tenth also raised."""
    now, spread = int(time.time() // 60), Histogram.of_counts([0] * 30 + [5] * 20).dump()
    periods = [(0, 0), *((1, now - ago) for ago in range(120)), *((60, now - now % 60 - 60 * ago) for ago in range(25))]
    sums = {"runs": 100, "wait_seconds": 5, "run_seconds": 20, "waits": spread, "run_times": spread}
    rows = [
        {"minutes": minutes, "minute": minute, "queue": f"queue{pair % 5}", "name": f"app.jobs.orders:Job{pair // 5}"}
        | {"outcome": outcome, **sums}
        for minutes, minute in periods
        for pair in range(100)
        for outcome in (["DONE"] if pair % 10 else ["DONE", "RETRY"])
    ]
    database.write(lambda connection: connection.execute(insert(database.tables.queue_metrics), rows))


def pages(jobs):
    def query(path, **values):
        return f"{path}?{urlencode(values)}"

    deep = json.dumps(["ready", "default", time.time() - 86400 + jobs / 2000, 0])
    return {
        "Overview, last hour": "/",
        "Overview, last day": "/?span=day",
        "Activity, last hour": "/activity",
        "Activity, last day": "/activity?span=day",
        "Jobs": "/jobs",
        "Jobs, half-way through": query("/jobs", after=deep),
        "Jobs, delayed": "/jobs?state=delayed",
        "Jobs, done": "/jobs?state=done",
        "Jobs, skipped, of which none": "/jobs?state=skipped",
        "Jobs, empty queue": "/jobs?queue=nothing",
        "Jobs, class with no match": "/jobs?name=Nothing",
        "Failed jobs": "/jobs?state=failed",
        "Failed jobs, empty queue": "/jobs?state=failed&queue=nothing",
        "Search, history": query("/jobs", search=NEEDLE, state="done"),
        "The oldest record": f"/jobs/{2 * jobs + 1}",
        "A record with many children": f"/jobs/{2 * jobs + 5}",
        "The last ready job": f"/jobs/{jobs - 9}",
        "The last waiting job": f"/jobs/{jobs}",
        "Failures": "/failures",
        "A large group of failures": query("/failures/group", name="app.jobs.orders:Job1", exception="Error1"),
        "A small, old group": query("/failures/group", name="app.jobs.orders:Job1", exception="RareError"),
        "Batches": "/batches",
        "A batch": "/batches/batch1",
        "Asking to forget a group": query("/confirm/forget", name="app.jobs.orders:Job1", exception="Error1"),
        "Schedule": "/schedule",
        "Events": "/events",
        "/metrics": "/metrics",
    }


@contextmanager
def serving(root, url):
    command = [sys.executable, "-m", "artisan_py", "--project", root, "queue:dashboard", "--port=0"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("QUEUE_")}
    with subprocess.Popen(
        command, env=environment | {"DATABASE_URL": url}, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(match[0] for line in server.stdout if (match := re.search(r"http://\S+", line)))
        finally:
            server.terminate()


def measure(address, jobs, paths):
    """For each page its median and its slowest answer, of which the first meets no warm cache."""
    opener = build_opener(ProxyHandler({}))

    def fetch(path):
        started = time.perf_counter()
        with opener.open(address + path) as response:
            page = response.read().decode()
        if "search=" in path and f'id="job-{2 * jobs + 1}"' not in page:
            return math.inf  # It gave up before it came to the oldest record.
        return time.perf_counter() - started

    fetch("/static/icon.svg")  # Until the server has started.
    times = {name: [] for name in paths}
    for _ in range(REPEATS):
        for name, path in paths.items():
            times[name].append(fetch(path))
        if "/" in paths.values():
            times.setdefault("A button, and the overview after it", []).append(press_button(opener, address))
    return {name: (statistics.median(taken), max(taken)) for name, taken in times.items()}


def press_button(opener, address):
    token, started = "0" * 32, time.perf_counter()
    opener.addheaders = [("Cookie", f"artisan_csrf={token}")]
    with opener.open(f"{address}/actions/resume", urlencode({"token": token, "queue": "default"}).encode()) as response:
        response.read()
    return time.perf_counter() - started


@contextmanager
def fresh_application(dialect):
    with ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory())
        Path(root, "pyproject.toml").write_text("[tool.artisan]\n")
        url = f"sqlite:///{root}/queue.sqlite"
        if dialect == "postgres":
            from tests.support.postgres import PostgresServer

            url = stack.enter_context(PostgresServer("fsync=off", "autovacuum=off", "max_wal_size=4GB")).url
        app = Application(root, database_url=url)
        stack.callback(app.close)
        app.database.migrate()
        yield app, root, url


def run(dialect, jobs):
    with fresh_application(dialect) as (app, root, url):
        fill(app.database, jobs)
        fill_metrics(app.database)

        def timed(paths):
            with serving(root, url) as address:
                return measure(address, jobs, paths)

        def execute(statement):
            app.database.read(lambda connection: connection.exec_driver_sql(statement))

        results = {"SQLite" if dialect == "sqlite" else "before a vacuum": timed(pages(jobs))}
        if dialect == "postgres":
            execute("VACUUM ANALYZE")
            results = {"Postgres": timed(pages(jobs)), **results}
        execute(f"DELETE FROM jobs WHERE id > {jobs // 100}")
        if dialect == "postgres":
            execute("VACUUM ANALYZE")
        next(iter(results.values())).update(timed({"Search, every state, 1% queued": f"/jobs?search={NEEDLE}"}))
        return results


class Silent:
    def started(self, claim): ...
    def ended(self, settlement, seconds): ...
    def flush(self): ...


class Nothing(Job):
    def handle(self): ...


@contextmanager
def shared_tally():
    with tempfile.TemporaryFile() as file:
        SharedTally.make_room(file.fileno())
        yield SharedTally(file.fileno())


def drain(app, jobs, counted):
    """Jobs a second. The sums are a child's, and their writer runs here too, which under a supervisor it does not."""
    app.queue.bulk([Nothing()] * jobs)
    if app.database.backend.spans_hosts:
        app.database.read(lambda connection: connection.exec_driver_sql("VACUUM ANALYZE"))
    options, reporter = WorkerOptions(("default",), stop_when_empty=True), Silent()
    started = time.perf_counter()
    with ExitStack() as stack:
        if counted:
            tally = stack.enter_context(shared_tally())
            stack.enter_context(recording(app.database)).follow(tally)
            reporter = Collector(tally, reporter)
        work_here(app.queue, app.upkeep(), app.settings.queue_lease, options, reporter)
    return jobs / (time.perf_counter() - started)


def compare_drains(dialect, jobs, rounds):
    """Prints the rates, and returns the share of the median rate that metrics cost."""
    rates = {False: [], True: []}
    with fresh_application(dialect) as (app, _, _):
        drain(app, min(jobs, 500), counted=False)  # To warm up.
        for number in range(rounds):
            for counted in (False, True) if number % 2 else (True, False):
                rates[counted].append(drain(app, jobs, counted))
        assert sum(sums.runs for sums in metrics.totals(app.database).values()) == jobs * rounds
    for counted, found in rates.items():
        spread = f"{min(found):,.0f} to {max(found):,.0f}"
        print(f"{dialect}, {'with' if counted else 'no'} metrics: {statistics.median(found):,.0f} jobs/s ({spread})")
    cost = 1 - statistics.median(rates[True]) / statistics.median(rates[False])
    print(f"{dialect}: metrics cost {cost:.1%}, by the medians of {rounds} drains of {jobs:,} jobs.")
    return cost


def collector_cost():
    """Seconds that the collector adds to a job's three calls to its reporter."""
    claim = Claim(*[None] * len(Claim._fields))._replace(queue="default", name="Job", available_at=1.0, started_at=2.0)
    names = {"claim": claim, "settlement": Settlement(claim, Outcome.DONE)}
    job = "reporter.started(claim); reporter.flush(); reporter.ended(settlement, 0.001)"
    with shared_tally() as tally:
        bare, counted = (
            min(timeit.repeat(job, number=50_000, repeat=9, globals=names | {"reporter": reporter})) / 50_000
            for reporter in (Silent(), Collector(tally, Silent()))
        )
    return counted - bare


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, help="a multiple of 10; 1,000,000, or 10,000 with --drain")
    parser.add_argument("--drain", action="store_true")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", choices=["sqlite", "postgres"])
    arguments = parser.parse_args()
    arguments.jobs = arguments.jobs or (10_000 if arguments.drain else 1_000_000)
    dialects = [arguments.only] if arguments.only else ["sqlite", "postgres"]
    if arguments.drain:
        return max(compare_drains(dialect, arguments.jobs, arguments.rounds) for dialect in dialects) >= MOST_COST
    results = {}
    for dialect in dialects:
        results |= run(dialect, arguments.jobs)
    print(
        f"{arguments.jobs:,} jobs, as many records, and {arguments.jobs // 10:,} failed."
        f"\nMedian / slowest of {REPEATS}, in ms.\n"
    )
    print(f"{'':36}" + "".join(f"{column:>18}" for column in results))
    for page in next(iter(results.values())):
        cells = (" / ".join(f"{one * 1000:3.0f}" for one in column.get(page, ())) for column in results.values())
        print(f"{page:36}" + "".join(f"{cell:>18}" for cell in cells))
    print(f"\nMetrics cost a job {collector_cost() * 1e6:.2f} microseconds.")
    return any(
        times[0 if page == "/metrics" else 1] > (SEARCH_LIMIT if page.startswith("Search") else LIMIT)
        for one in results.values()
        for page, times in one.items()
    )


if __name__ == "__main__":
    sys.exit(main())
