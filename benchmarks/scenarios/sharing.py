"""Many slots or workers on one queue: jobs that sleep, and jobs that share a key."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.databases import TITLES
from benchmarks.results import Row, at_least, at_most


class Crew(NamedTuple):
    workers: int = 1
    processes: int = 1
    concurrency: int = 1


class Run(NamedTuple):
    seconds: float
    rate: float
    milliseconds_a_job: float
    commits: float


def sleepers(bench: Bench) -> Iterator[Row]:
    """2,000 jobs of 50 ms at --concurrency 100."""
    count = bench.size(2_000, least=100)
    jobs = {"async": "AsyncSleep50", "threads": "Sleep50"}
    for dialect in bench.dialects:
        runs = bench.medians(
            {kind: partial(_run, bench, dialect, Crew(concurrency=100), job, count) for kind, job in jobs.items()}
        )
        for kind, run in runs.items():
            yield _against_ideal(dialect, count, f"`--concurrency 100`, {kind}", run, slots=100)


def workers(bench: Bench) -> Iterator[Row]:
    """2,000 jobs of 50 ms over 8 worker processes."""
    count = bench.size(2_000, least=8)
    measurements = {name: partial(_run, bench, name, Crew(processes=8), "Sleep50", count) for name in bench.dialects}
    for dialect, run in bench.medians(measurements, bench.long_rounds).items():
        yield _against_ideal(dialect, count, "`--processes 8` †", run, slots=8)


def key_handover(bench: Bench) -> Iterator[Row]:
    """200 jobs of 10 ms on one key, with two workers."""
    count = bench.size(200)
    measurements = {name: partial(_run, bench, name, Crew(workers=2), "KeyedSleep10", count) for name in bench.dialects}
    for dialect, run in bench.medians(measurements).items():
        work = f"{TITLES[dialect]}, {count:,} jobs of 10 ms on one key, two workers"
        yield Row(work, "s", run.seconds, "ideal", count * 0.01, at_most(1.2), run.commits)


def key_growth(bench: Bench) -> Iterator[Row]:
    """The cost of a job with 5,000 on one key, and with 500."""
    few, many = bench.size(500), bench.size(5_000, least=20)
    for dialect in bench.dialects:
        runs = bench.medians(
            {count: partial(_run, bench, dialect, Crew(workers=2), "Keyed", count, stamps=1) for count in (few, many)}
        )
        cost = {count: run.milliseconds_a_job for count, run in runs.items()}
        work = f"{TITLES[dialect]}, time a job with {many:,} on one key, two workers"
        yield Row(work, "ms", cost[many], f"with {few:,}:", cost[few], at_most(1.0))


def _run(bench: Bench, dialect: str, crew: Crew, job: str, count: int, stamps: int = 2) -> Run:
    """The jobs arrive together once every process is up, so that none has a head start."""
    with bench.stage(dialect) as stage:
        stage.expect(count * stamps)
        for _ in range(crew.workers):
            stage.start_worker(f"--processes={crew.processes}", f"--concurrency={crew.concurrency}")
        stage.wait_for_loops(crew.workers * crew.processes)
        commits = stage.database.commits()
        stage.produce("fill", count, job)
        stage.wait_for_jobs()
        stage.stop_workers()
        stage.require_rows(0)
        if job.startswith("Keyed"):
            stage.tally.require_order()
        seconds = stage.tally.span()
        return Run(seconds, count / seconds, seconds / (count - 1) * 1000, (stage.database.commits() - commits) / count)


def _against_ideal(dialect: str, count: int, how: str, run: Run, slots: int) -> Row:
    work = f"{TITLES[dialect]}, {count:,} jobs of 50 ms, {how}"
    return Row(work, "/s", run.rate, "ideal", slots / 0.05, at_least(0.9), run.commits)
