"""What a worker costs: memory, and processor time while it has nothing to do."""

import time
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks.bench import Bench
from benchmarks.databases import TITLES
from benchmarks.errors import BenchmarkError
from benchmarks.results import MEGABYTE, Row, at_most, under
from benchmarks.stage import Stage

_IDLE_SECONDS = 10


class Footprint(NamedTuple):
    resident: float
    in_use: float


class Growth(NamedTuple):
    before: float
    after: float


def memory(bench: Bench) -> Iterator[Row]:
    """Memory of a supervisor and its child. Linux only."""

    def measure(dialect: str) -> Footprint:
        with bench.stage(dialect) as stage:
            sizes = [process.memory_info() for process in _used_worker(stage, bench.size(1_000))]
            resident = sum(size.rss for size in sizes)
            # Both map the same libraries, which the machine holds once.
            return Footprint(resident / MEGABYTE, (resident - min(size.shared for size in sizes)) / MEGABYTE)

    for dialect, size in bench.medians({name: partial(measure, name) for name in bench.dialects}).items():
        work = f"{TITLES[dialect]}, supervisor plus child"
        yield Row(f"{work}, sum of RSS", "MB", size.resident, target=under(110))
        yield Row(f"{work}, shared libraries counted once", "MB", size.in_use)


def idle(bench: Bench) -> Iterator[Row]:
    """An idle worker's share of a core."""

    def measure(dialect: str) -> float:
        with bench.stage(dialect) as stage:
            processes = _used_worker(stage, 1)
            used, started = _processor_seconds(processes), time.monotonic()
            time.sleep(bench.size(_IDLE_SECONDS, least=1))
            return (_processor_seconds(processes) - used) / (time.monotonic() - started) * 100

    shares = bench.medians({name: partial(measure, name) for name in bench.dialects}, bench.long_rounds)
    for dialect, share in shares.items():
        yield Row(f"{TITLES[dialect]}, idle supervisor plus child, share of a core †", "%", share, target=under(1))


def leak(bench: Bench) -> Iterator[Row]:
    """A child's memory over 100,000 jobs, of which every tenth fails."""
    first, count = bench.size(5_000), bench.size(100_000)

    def measure(dialect: str) -> Growth:
        with bench.stage(dialect) as stage:
            stage.expect(count)
            worker = stage.start_worker("--concurrency=10")
            stage.wait_for_loops(1)
            [child] = worker.children()
            sizes = []
            for jobs in (first, count):
                stage.tally.clear()
                stage.produce("fill", jobs, "EveryTenthFails")
                stage.wait_until(lambda jobs=jobs: stage.tally.missing() == count - jobs and not stage.count("jobs"))
                if worker.children() != [child]:
                    raise BenchmarkError(f"The child was replaced:\n{stage.output()}")
                sizes.append(child.memory_info().rss / MEGABYTE)
            stage.tally.require_each_once()
            stage.require_rows(len(range(0, first, 10)) + len(range(0, count, 10)), "failed_jobs")
            return Growth(*sizes)

    sizes = bench.medians({name: partial(measure, name) for name in bench.dialects}, bench.long_rounds)
    for dialect, size in sizes.items():
        work = f"{TITLES[dialect]}, child's RSS after {count:,} more jobs, a tenth failing, `--concurrency 10` †"
        yield Row(work, "MB", size.after, f"after {first:,}:", size.before, at_most(1.05))


def _used_worker(stage: Stage, jobs: int) -> list[psutil.Process]:
    """A worker's processes, once it has loaded all that working needs."""
    stage.expect(jobs)
    stage.produce("fill", jobs)
    worker = stage.start_worker()
    stage.wait_until(lambda: not stage.tally.missing() and not stage.count("jobs"))
    return [worker, *worker.children(recursive=True)]


def _processor_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in (process.cpu_times() for process in processes))
