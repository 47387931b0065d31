"""Jobs with steps: their rate beside DBOS's, and what suspended ones cost."""

from collections.abc import Iterator
from functools import partial

from artisan_py.storage.schema import Tables
from benchmarks.bench import Bench
from benchmarks.contenders import DBOS, OURS, Contender
from benchmarks.databases import TITLES
from benchmarks.results import Row, at_least, at_most, under
from benchmarks.scenarios.delays import median_delay
from benchmarks.scenarios.resources import idle_share
from benchmarks.stage import Stage


def steps(bench: Bench) -> Iterator[Row]:
    """One job of 1,000 steps, and 100 jobs of five, beside DBOS."""
    long, many = bench.size(1_000), bench.size(100)
    shapes = {"ManySteps": (1, long, f"one job of {long:,} steps"), "FiveSteps": (many, 5, "jobs of five steps")}

    def measure(dialect: str, contender: Contender, job: str) -> float:
        jobs, each, _ = shapes[job]
        with bench.stage(dialect, contender.given(JOBS=str(jobs), STEPS=str(each))) as stage:
            return stage.drain(jobs, job, stamps=each)

    for dialect in bench.dialects:
        cases = [(side, job) for job in shapes for side in ([OURS, DBOS] if bench.admits(DBOS.name) else [OURS])]
        rates = bench.medians({case: partial(measure, dialect, *case) for case in cases})
        for job, (jobs, _, shape) in shapes.items():
            work, target = f"{TITLES[dialect]}, steps of {shape}", at_least(3 if dialect == "sqlite" else 2)
            yield Row(work, "/s", rates[OURS, job], DBOS.name, rates.get((DBOS, job)), target, published=jobs > 1)


def suspended(bench: Bench) -> Iterator[Row]:
    """Waking one of 100,000 jobs that wait for an event, and an idle worker beside them."""
    woken = 6
    few = max(100, 2 * woken * bench.rounds)  # A disturbed round is repeated.
    many = bench.size(100_000, least=few + 1)

    def measure(dialect: str, size: int, is_idle: bool) -> float:
        with bench.stage(dialect, purpose=size) as stage:
            if not stage.is_prepared:
                _suspend(stage, few, size)
                stage.is_prepared = True
            return idle_share(stage, 2) if is_idle else median_delay(stage, woken, "Arrived")

    for dialect in bench.dialects:
        cases = [(many, False), (few, False), (many, True)]
        costs = bench.medians({case: partial(measure, dialect, *case) for case in cases})
        work = f"{TITLES[dialect]}, from an event to its job, among {many:,} suspended"
        yield Row(work, "ms", costs[many, False], f"Among {few}:", costs[few, False], at_most(1.2))
        work = f"{TITLES[dialect]}, idle worker's share of a core, with {many:,} suspended"
        yield Row(work, "%", costs[many, True], target=under(1))


def _suspend(stage: Stage, real: int, size: int) -> None:
    """The jobs that will be woken suspend themselves. The others are copies of one, each with a key of its own."""
    execute, tables = stage.database.execute, Tables()
    stage.stand_by()
    stage.produce("fill", real, "Waits")
    stage.wait_for_rows(real, "job_steps")
    [[last]] = execute("SELECT max(id) FROM jobs").fetchall()
    if size > real:
        job = ", ".join(f'"{column.name}"' for column in tables.jobs.c if column.name != "id")
        step = [f'"{column.name}"' for column in tables.job_steps.c if column.name not in ("job_id", "wake_key")]
        copies = f"WITH RECURSIVE copies(n) AS (SELECT {real + 1} UNION ALL SELECT n + 1 FROM copies WHERE n < {size})"
        execute(f"{copies} INSERT INTO jobs ({job}) SELECT {job} FROM jobs, copies WHERE id = {last}")
        execute(
            f"WITH original AS MATERIALIZED (SELECT * FROM job_steps WHERE job_id = {last}) "
            f"INSERT INTO job_steps (job_id, wake_key, {', '.join(step)}) "
            f"SELECT id, id, {', '.join(f'original.{name}' for name in step)} FROM original, jobs WHERE id > {last}"
        )
    stage.wait_for_rows(size, "job_steps WHERE wake_key IS NOT NULL")
    stage.database.execute("ANALYZE")
    stage.database.checkpoint()
