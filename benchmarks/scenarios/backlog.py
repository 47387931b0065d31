"""Does a full table slow the drain? The same jobs are timed in a small table and in large ones of each kind."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from artisan_py.storage.schema import State, Tables
from benchmarks.bench import Bench
from benchmarks.contenders import OURS
from benchmarks.databases import TITLES, PostgresDatabase
from benchmarks.interpreters import PROGRAMS
from benchmarks.results import Row, at_least
from benchmarks.scenarios.throughput import Drain, fill_and_drain, time_drain
from benchmarks.stage import Stage

_KINDS = {"ready": "Nothing", "delayed": "Delayed", "waiting for a key": "Keyed", "on another queue": "Elsewhere"}
_DAY = 86_400


def backlog(bench: Bench) -> Iterator[Row]:
    """Drain with 1,000,000 jobs in the table, before and after ANALYZE."""
    timed, small, large = bench.size(3_000), bench.size(10_000, least=10), bench.size(1_000_000, least=10)
    tables = {"small": ("Nothing", small - timed)} | {kind: (job, large - timed) for kind, job in _KINDS.items()}
    for dialect in bench.dialects:
        with ExitStack() as stack:
            stages = {kind: stack.enter_context(bench.stage(dialect)) for kind in tables}
            for kind, stage in stages.items():
                _fill(stage, *tables[kind])
            for moment in ("before", "after"):
                for stage in stages.values():
                    if moment == "after":
                        stage.database.execute("ANALYZE")
                    stage.run(sys.executable, "-P", PROGRAMS / "planning.py")
                drains = bench.medians({kind: partial(_drain, stages[kind], *tables[kind], timed) for kind in tables})
                for kind in _KINDS:
                    work = f"{TITLES[dialect]}, drain with {large:,} jobs {kind}, {moment} `ANALYZE`"
                    yield Row(work, "/s", drains[kind].rate, f"with {small:,}:", drains["small"].rate, at_least(0.8))
            for kind, stage in stages.items():
                stage.require_rows(tables[kind][1])


def long_drain(bench: Bench) -> Iterator[Row]:
    """Drain all of 1,000,000 jobs at --concurrency 100, so that what finished jobs leave behind counts too."""
    small, large = bench.size(10_000), bench.size(1_000_000, least=10)
    for dialect in bench.dialects:
        drain = partial(fill_and_drain, bench, dialect, OURS, job="AsyncNothing", flags=["--concurrency=100"])
        drains = bench.medians({count: partial(drain, count) for count in (small, large)}, bench.long_rounds)
        work = f"{TITLES[dialect]}, drain all of {large:,} jobs, `--concurrency 100`, async †"
        yield Row(work, "/s", drains[large].rate, f"of {small:,}:", drains[small].rate, at_least(0.8))


def _fill(stage: Stage, job: str, size: int) -> None:
    """Dispatch one real job, and copy its rows until there are `size`."""
    execute, tables = stage.database.execute, Tables()
    if isinstance(stage.database, PostgresDatabase):
        for table in (tables.jobs, tables.job_keys):
            execute(f"ALTER TABLE {table.name} SET (autovacuum_enabled = false)")  # It would ANALYZE by itself.
    stage.produce("fill", 1, job)
    if job == "Keyed":
        execute(f"UPDATE jobs SET state = {State.WAITING:d}, waiting_for = (SELECT label FROM job_keys)")

    columns = ", ".join(f'"{column.name}"' for column in tables.jobs.c if column.name != "id")
    copies = f"WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < {size})"
    execute(f"{copies} INSERT INTO jobs ({columns}) SELECT {columns} FROM jobs, copies")
    if job == "Keyed":
        names = [f'"{column.name}"' for column in tables.job_keys.c if column.name != "job_id"]
        insert = f"INSERT INTO job_keys (job_id, {', '.join(names)}) SELECT"
        original = ", ".join(f"original.{name}" for name in names)
        # Read once: joined directly, the table is scanned again for each row while it grows.
        once = "WITH original AS MATERIALIZED (SELECT * FROM job_keys)"
        execute(f"{once} {insert} jobs.id, {original} FROM original, jobs WHERE jobs.id > original.job_id")
        # The holder is a run without a job, as `dispatch_sync` makes one, so that no worker has to stay alive for it.
        execute(f"{insert} -1, {original} FROM job_keys original LIMIT 1")
        execute(f"UPDATE job_keys SET held = 1, queue = '', expires_at = due_at + {_DAY} WHERE job_id = -1")


def _drain(stage: Stage, job: str, size: int, timed: int) -> Drain:
    stage.produce("fill", timed)
    if job == "Nothing":
        # Among ready jobs the timed ones must come first. In the other tables they come last, which is harder.
        stage.database.execute(f"UPDATE jobs SET available_at = available_at - {_DAY} WHERE id > {size}")
    stage.database.checkpoint()
    drain = time_drain(stage, timed, f"--max-jobs={timed}")
    stage.database.forget_deleted_rows()
    return drain
