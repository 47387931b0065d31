"""Makes a worker's turns and looks ahead, and fails if the plan of any statement scans or sorts the jobs."""

import re
import sys

from app.jobs import Nothing

from artisan_py import Queue, WithoutOverlapping, runtime
from artisan_py.model.outcome import Outcome, Settlement
from artisan_py.storage.jobs.claim import Claims
from artisan_py.storage.jobs.next_due import Forecaster
from artisan_py.storage.workers.register import WorkerStore

WORKER, QUEUES = 1, ["planning"]
_SCANS = (
    r"(Seq Scan on|\bSCAN) (jobs|job_keys|candidate|own)\b",
    r"\bSort\b|TEMP B-TREE FOR .*ORDER BY",
    # An index that is not entered by its first column is walked from end to end.
    r"\bANY\(\w+\)",
    r"using jobs_order_index(?!.*\n.*Index Cond: \(+state =)",
    r"using jobs_pkey(?!.*\n.*Index Cond: \(+id =)",
    r"using job_keys_line_index(?!.*\n.*Index Cond: \(+key =)",
    r"using job_keys_pkey(?!.*\n.*Index Cond: \(+job_id =)",
)
WASTEFUL = re.compile("|".join(_SCANS))


class OnAnotherKey(Nothing):
    def middleware(self):
        return [WithoutOverlapping("another key")]


def take_turns(claims):
    """Claims, parks, hands over, deletes and looks ahead."""
    Queue.bulk([OnAnotherKey(0), OnAnotherKey(1), OnAnotherKey(2)], QUEUES[0])
    held = claims.turn([], QUEUES, 2).claims
    while held:
        held = claims.turn([Settlement(claim, Outcome.DONE) for claim in held], QUEUES, 1).claims
    Queue.bulk([Nothing(0), Nothing(1)], QUEUES[0])
    claims.turn([Settlement(claim, Outcome.DONE) for claim in claims.turn([], QUEUES, 2).claims], QUEUES, 0)
    for _ in range(6):  # psycopg prepares a statement at its sixth use.
        workers.running(claims.connection)
        forecaster.outlook(claims.connection, WORKER)
        forecaster.expects_more(claims.connection, QUEUES)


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
workers, forecaster = WorkerStore(app.queue.store), Forecaster(app.database)
workers.register(WORKER, "planning", 1, QUEUES, 2, 20)
claims = Claims(app.queue.store, WORKER)
explain = postgres_plans if app.database.backend.spans_hosts else sqlite_plans
plans = ["\n".join(lines) for lines in explain(claims, claims.connection.connection.driver_connection)]
workers.retire(WORKER, lambda claim: sys.exit(f"Job {claim.id} was left."))
# Either index is as good as the other for a table that is all but empty.
[[has_keys]] = app.database.read(lambda connection: connection.exec_driver_sql("SELECT count(*) FROM job_keys").all())
if not has_keys:
    plans = [re.sub("using job_keys_", "using empty_", plan) for plan in plans]
if wasteful := [plan for plan in plans if WASTEFUL.search(plan)]:
    sys.exit("\n\n".join(["These plans scan or sort the jobs:", *wasteful]))
if not plans:
    sys.exit("No statement was seen.")
