"""What a worker costs: memory, and processor time while it has nothing to do."""

import time
from collections.abc import Iterator
from functools import partial

import psutil

from benchmarks.bench import Bench
from benchmarks.databases import TITLES
from benchmarks.results import MEGABYTE, Row, under
from benchmarks.stage import Stage


def memory(bench: Bench) -> Iterator[Row]:
    """Memory of a supervisor and its child, after 1,000 jobs."""

    def measure(dialect: str) -> float:
        with bench.stage(dialect) as stage:
            stage.stand_by()
            stage.drain(bench.size(1_000))
            return sum(process.memory_info().rss for process in _processes(stage)) / MEGABYTE

    for dialect, size in bench.medians({name: partial(measure, name) for name in bench.dialects}).items():
        yield Row(f"{TITLES[dialect]}, supervisor plus child, sum of RSS", "MB", size, target=under(110))


def idle_share(stage: Stage, seconds: float) -> float:
    """The per cent of a core that the stage's workers use, over that time."""
    processes = _processes(stage)
    used, started = _processor_seconds(processes), time.monotonic()
    time.sleep(seconds)
    return (_processor_seconds(processes) - used) / (time.monotonic() - started) * 100


def _processes(stage: Stage) -> list[psutil.Process]:
    return [process for worker in stage.workers for process in (worker, *worker.children(recursive=True))]


def _processor_seconds(processes: list[psutil.Process]) -> float:
    return sum(times.user + times.system for times in (process.cpu_times() for process in processes))
