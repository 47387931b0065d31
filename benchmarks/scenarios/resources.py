"""What a worker costs: memory, room in the database, and processor time while it has nothing to do."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

from benchmarks.bench import Bench
from benchmarks.contenders import ASYNC
from benchmarks.databases import TITLES
from benchmarks.results import MEGABYTE, Row, at_most, under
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


def history(bench: Bench) -> Iterator[Row]:
    """The database's size under a steady load, with history at its limit. Both databases take the load together."""
    limit, each_second, seconds = bench.size(10_000), bench.size(4_000), 30
    ours = ASYNC.given(QUEUE_HISTORY_LIMIT=str(limit))
    with ExitStack() as stack:
        stages = {dialect: stack.enter_context(bench.stage(dialect, ours)) for dialect in bench.dialects}
        sizes: dict[str, list[float]] = {dialect: [] for dialect in stages}
        for stage in stages.values():
            stage.stand_by()
        if "postgres" in stages:
            stack.enter_context(stages["postgres"].database.hurrying_autovacuum())
        started = time.monotonic()
        for second in range(1, seconds + 1):
            for dialect, stage in stages.items():
                stage.drain(each_second)
                sizes[dialect].append(stage.database.size() / MEGABYTE)
            time.sleep(max(0, started + second - time.monotonic()))
    for dialect, size in sizes.items():
        work = f"{TITLES[dialect]}, size after {each_second * seconds:,} jobs, with `QUEUE_HISTORY_LIMIT={limit}`"
        work += " and autovacuum every 2 s" * (dialect == "postgres")
        yield Row(work, "MB", max(size), "After half of them", max(size[: seconds // 2]), at_most(1.2))


def idle_share(stage: Stage, seconds: float) -> float:
    """The per cent of a core that the stage's workers use, over that time."""
    processes = _processes(stage)
    used, started = _processor_seconds(processes), time.monotonic()
    time.sleep(seconds)
    return (_processor_seconds(processes) - used) / (time.monotonic() - started) * 100


def _processes(stage: Stage) -> list[psutil.Process]:
    return [process for worker in stage.workers for process in (worker, *worker.children(recursive=True))]


def _processor_seconds(processes: list[psutil.Process]) -> float:
    """From Linux's scheduler, since `cpu_times` counts in hundredths."""
    threads = (file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9
