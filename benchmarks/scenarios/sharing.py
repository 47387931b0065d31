"""Many slots or workers on one queue: jobs that sleep, and jobs that share a key."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import ASYNC, MODES, THREADS, Contender
from benchmarks.databases import TITLES
from benchmarks.results import Row, at_least, at_most


def sleepers(bench: Bench) -> Iterator[Row]:
    """2,000 jobs of 50 ms at --concurrency 100."""
    count = bench.size(2_000, least=100)

    def measure(dialect: str, ours: Contender) -> float:
        with bench.stage(dialect, ours) as stage:
            stage.stand_by()
            return stage.drain(count, "Sleep50", stamps=2) / 2

    for dialect in bench.dialects:
        for ours, rate in bench.beside([ASYNC, THREADS], partial(measure, dialect)).items():
            yield Row(f"{TITLES[dialect]}, jobs of 50 ms, {MODES[ours]}", "/s", rate, "Ideal", 2_000, at_least(0.9))


def one_key(bench: Bench) -> Iterator[Row]:
    """200 jobs of 10 ms on one key, with two workers."""
    count = bench.size(200)

    def measure(dialect: str) -> float:
        with bench.stage(dialect) as stage:
            stage.stand_by(workers=2)
            stage.drain(count, "KeyedSleep10", stamps=2)
            stage.tally.require_order()
            return stage.tally.span()

    for dialect, seconds in bench.medians({name: partial(measure, name) for name in bench.dialects}).items():
        work = f"{TITLES[dialect]}, {count:,} jobs of 10 ms on one key, two workers"
        yield Row(work, "s", seconds, "Ideal", count * 0.01, at_most(1.2))
