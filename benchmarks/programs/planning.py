"""Makes a worker's turns, and fails if the database plans any of them as a scan or a sort of the jobs."""

import re
import sys

from app.jobs import Nothing

from artisan_py import Queue, WithoutOverlapping, runtime
from artisan_py.database.claims import Claims
from artisan_py.database.records import Outcome, Settlement
from artisan_py.database.workers import WorkerStore

WORKER, QUEUES = 1, ["planning"]
WASTEFUL = re.compile(r"(Seq Scan on|\bSCAN) (jobs|job_keys|candidate|own)\b|\bSort\b|TEMP B-TREE FOR .*ORDER BY")


class OnAnotherKey(Nothing):
    def middleware(self):
        return [WithoutOverlapping("another key")]


def take_turns(claims):
    """Claims, parks, hands over and deletes."""
    Queue.bulk([OnAnotherKey(0), OnAnotherKey(1), OnAnotherKey(2)], QUEUES[0])
    held = claims.turn([], [], QUEUES, 2).claims
    while held:
        held = claims.turn([], [Settlement(claim, Outcome.DONE) for claim in held], QUEUES, 1).claims
    Queue.bulk([Nothing(0), Nothing(1)], QUEUES[0])
    claims.turn([claim.id for claim in claims.turn([], [], QUEUES, 2).claims], [], QUEUES, 0)


def postgres_plans(claims, driver):
    take_turns(claims)
    prepared = "SELECT name, cardinality(parameter_types) FROM pg_prepared_statements WHERE statement ~ 'job'"
    for name, count in driver.execute(prepared).fetchall():
        yield [line for [line] in driver.execute(f"EXPLAIN EXECUTE {name}({', '.join(['NULL'] * count)})")]


def sqlite_plans(claims, driver):
    statements = set()
    driver.set_trace_callback(statements.add)
    take_turns(claims)
    driver.set_trace_callback(None)
    for statement in statements:
        if "job" in statement:
            yield [row[-1] for row in driver.execute(f"EXPLAIN QUERY PLAN {statement}")]


app = runtime.application()
workers = WorkerStore(app.queue.settler)
workers.register(WORKER, "planning", 1, QUEUES, 2, 20)
claims = Claims(app.queue.settler, WORKER)
explain = postgres_plans if app.database.is_postgres else sqlite_plans
plans = ["\n".join(lines) for lines in explain(claims, claims.connection.connection.driver_connection)]
workers.retire(WORKER, lambda claim: sys.exit(f"Job {claim.id} was left."))
print(*plans, sep="\n\n")
if not plans or any(map(WASTEFUL.search, plans)):
    sys.exit("A statement scans or sorts the jobs, or none was seen.")
