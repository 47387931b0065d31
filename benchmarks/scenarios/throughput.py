"""Jobs a second, beside the peers: draining, dispatching and bulk."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.contenders import HUEY, OURS, PGQUEUER, POOLED_PGQUEUER, PROCRASTINATE, Contender
from benchmarks.databases import TITLES
from benchmarks.results import Row, at_least
from benchmarks.stage import Stage

JOBS = 10_000


class Drain(NamedTuple):
    rate: float
    commits: float


def time_drain(stage: Stage, count: int, *flags: str) -> Drain:
    """Work `count` jobs that are already queued."""
    stage.expect(count)
    commits = stage.database.commits()
    stage.start_worker(*flags)
    stage.wait_for_jobs()
    stage.stop_workers()
    return Drain((count - 1) / stage.tally.span(), (stage.database.commits() - commits) / count)


def fill_and_drain(
    bench: Bench, dialect: str, contender: Contender, count: int, job: str, flags: Sequence[str]
) -> Drain:
    with bench.stage(dialect, contender) as stage:
        stage.produce("fill", count, job)
        stage.database.execute("ANALYZE")
        stage.database.checkpoint()
        drain = time_drain(stage, count, *flags)
        stage.require_rows(0)
        return drain


def drain_one(bench: Bench) -> Iterator[Row]:
    """Drain, one job at a time."""
    rivals = {"sqlite": ([HUEY], 1.0), "postgres": ([PROCRASTINATE], 4.0)}
    return _drains(bench, "one job at a time", rivals, "Nothing")


def drain_many(bench: Bench) -> Iterator[Row]:
    """Drain async jobs at --concurrency 100."""
    rivals = {"sqlite": ([HUEY], 4.0), "postgres": ([PGQUEUER, POOLED_PGQUEUER], 2.0)}
    return _drains(bench, "`--concurrency 100`, async", rivals, "AsyncNothing", "--concurrency=100")


def dispatch(bench: Bench) -> Iterator[Row]:
    """Dispatch one by one."""
    return _dispatches(bench, "dispatch one by one", {"sqlite": (HUEY, 0.9), "postgres": (PGQUEUER, 1.3)}, "one-by-one")


def bulk(bench: Bench) -> Iterator[Row]:
    """Queue.bulk."""
    return _dispatches(bench, "`Queue.bulk`", {"sqlite": (HUEY, 4.0), "postgres": (PGQUEUER, 1.0)}, "bulk")


def _drains(
    bench: Bench, how: str, rivals: dict[str, tuple[list[Contender], float]], job: str, *flags: str
) -> Iterator[Row]:
    def measure(dialect: str, contender: Contender) -> Drain:
        return fill_and_drain(bench, dialect, contender, bench.size(JOBS), job, flags if contender is OURS else ())

    for dialect in bench.dialects:
        peers, target = rivals[dialect]
        drains = bench.beside(peers, partial(measure, dialect))
        ours, work = drains[OURS], f"{TITLES[dialect]}, drain, {how}"
        for peer in peers:
            rate, commits = drains.get(peer, (None, None))
            yield Row(work, "/s", ours.rate, peer.name, rate, at_least(target), ours.commits, commits)


def _dispatches(bench: Bench, how: str, rivals: dict[str, tuple[Contender, float]], action: str) -> Iterator[Row]:
    count = bench.size(JOBS)

    def measure(dialect: str, contender: Contender) -> float:
        with bench.stage(dialect, contender) as stage:
            rate = float(stage.produce(action, count))
            stage.require_rows(count)
            return rate

    for dialect in bench.dialects:
        peer, target = rivals[dialect]
        rates = bench.beside([peer], partial(measure, dialect))
        yield Row(f"{TITLES[dialect]}, {how}", "/s", rates[OURS], peer.name, rates.get(peer), at_least(target))
