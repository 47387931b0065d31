"""The job that applications really have: it loads a model and changes it."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import ASYNC, HUEY, MODES, NO_QUEUE, OURS, PEER_ON, PGQUEUER, THREADS, Contender
from benchmarks.databases import TITLES, Database
from benchmarks.results import Rate, Row, at_least

_NO_QUEUE = "The ORM with no queue"
_TARGETS = {
    "sqlite": [(OURS, HUEY, 1.3), (ASYNC, HUEY, 2.5), (THREADS, HUEY, 2.5), (OURS, NO_QUEUE, None)],
    "postgres": [(ASYNC, PGQUEUER, 2), (THREADS, PGQUEUER, 2), (OURS, PGQUEUER, None), (OURS, NO_QUEUE, 0.65)],
}


def real(bench: Bench) -> Iterator[Row]:
    """A queued listener that loads its model and changes it, beside Huey, PgQueuer and the ORM with no queue."""
    for dialect in bench.dialects:
        rates = bench.beside([*MODES, PEER_ON[dialect], NO_QUEUE], partial(_pay_orders, bench, dialect))
        for ours, peer, limit in sorted(_TARGETS[dialect], key=lambda target: list(MODES).index(target[0])):
            work, rival = f"{TITLES[dialect]}, real job, {MODES[ours]}", _NO_QUEUE if peer is NO_QUEUE else peer.name
            yield Row(work, "/s", rates[ours], rival, rates.get(peer), limit and at_least(limit), published=bool(limit))


def create_orders(database: Database, count: int) -> None:
    """The table of `programs/app/models.py`."""
    numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {count})"
    database.execute("DROP TABLE IF EXISTS orders")
    database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, status TEXT, payments INTEGER)")
    database.execute(f"{numbers} INSERT INTO orders SELECT n, 'Customer ' || n, 'open', 0 FROM numbers")


def _pay_orders(bench: Bench, dialect: str, contender: Contender) -> Rate:
    """Timed until every change is committed, since a worker may store a job's changes some time after its end."""
    count = bench.size(3_000)
    with bench.stage(dialect, contender) as stage:
        create_orders(stage.database, count)
        stage.tally.expect(count)
        stage.produce("fill", count, "OrderPaid")
        commits = stage.start_on_full_queue()
        stage.wait_for_jobs()
        stage.wait_for_rows(count, "orders WHERE status = 'paid' AND payments = 1")
        ended = time.monotonic()
        stage.stop_workers()
        stage.wait_for_rows(0)
        return Rate(count, ended - min(stage.tally.times()), stage.database.commits() - commits)
