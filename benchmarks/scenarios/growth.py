"""Ten times the input should take ten times as long: booting, and `Queue.bulk`."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.bench import Bench
from benchmarks.databases import TITLES
from benchmarks.errors import BenchmarkError
from benchmarks.interpreters import PROGRAMS
from benchmarks.results import MEGABYTE, Row, at_most

_ALLOWANCE = at_most(1.2)
_LISTENER = """\
from app.events.event_{number} import Happened


class Listener{number}:
    def handle(self, event: Happened) -> None: ...
"""


class Bulk(NamedTuple):
    microseconds: float
    megabytes: float


def boot(bench: Bench) -> Iterator[Row]:
    """What a listener adds to booting between 250 and 500 of them, and below 250."""
    few, half, many = 1, bench.size(250, least=50), 2 * bench.size(250, least=50)
    with ExitStack() as stack:
        stages = {count: stack.enter_context(bench.stage("sqlite")) for count in (few, half, many)}
        for count, stage in stages.items():
            _write_listeners(stage.folder / "app", count)

        def slope(*counts: int) -> float:
            less, more = (float(stages[n].run(sys.executable, "-P", PROGRAMS / "booting.py", n)) for n in counts)
            return (more - less) / (counts[1] - counts[0]) * 1000

        measurements = {"first": partial(slope, few, half), "second": partial(slope, half, many)}
        bench.medians(measurements, rounds=1)  # Writes the project's bytecode.
        cost = bench.medians(measurements)
    if min(cost.values()) <= 0:
        raise BenchmarkError("More listeners booted faster than fewer, so the machine is too noisy to tell.")
    work = f"Boot, time that each listener adds from {half:,} to {many:,}"
    yield Row(work, "ms", cost["second"], f"up to {half:,}:", cost["first"], _ALLOWANCE)


def bulk_growth(bench: Bench) -> Iterator[Row]:
    """Queue.bulk of 1,000,000 jobs from a generator, and of 100,000."""
    few, many = bench.size(100_000), bench.size(1_000_000, least=20)
    for dialect in bench.dialects:
        runs = bench.medians({count: partial(_bulk, bench, dialect, count) for count in (few, many)}, bench.long_rounds)
        work, rival = f"{TITLES[dialect]}, `Queue.bulk` of {many:,} from a generator", f"with {few:,}:"
        yield Row(f"{work}, time a job †", "µs", runs[many].microseconds, rival, runs[few].microseconds, _ALLOWANCE)
        yield Row(f"{work}, peak memory †", "MB", runs[many].megabytes, rival, runs[few].megabytes, _ALLOWANCE)


def _write_listeners(package: Path, count: int) -> None:
    """A module for each listener and one for its event, as the generators lay them out."""
    (package / "listeners.py").unlink()
    for folder in ("events", "listeners"):
        (package / folder).mkdir()
        (package / folder / "__init__.py").touch()
    for number in range(count):
        (package / f"events/event_{number}.py").write_text("class Happened: ...\n")
        (package / f"listeners/listener_{number}.py").write_text(_LISTENER.format(number=number))


def _bulk(bench: Bench, dialect: str, count: int) -> Bulk:
    with bench.stage(dialect) as stage:
        producer = stage.start(*stage.contender.producer, "bulk", count, "Nothing")
        # Sampled from outside, because on Linux a process's own `ru_maxrss` starts at its parent's.
        sizes = []

        def has_ended() -> bool:
            with suppress(psutil.NoSuchProcess):
                sizes.append(producer.memory_info().rss)
            return producer.poll() is not None

        stage.wait_until(has_ended)
        if producer.poll():
            raise BenchmarkError(stage.output())
        stage.require_rows(count)
        return Bulk(1e6 / float(stage.output()), max(sizes) / MEGABYTE)
