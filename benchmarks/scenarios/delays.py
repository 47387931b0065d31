"""How long single things take: waking a worker, a command, and coming back from a crash."""

import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import OURS, PEER_ON, Contender
from benchmarks.databases import TITLES
from benchmarks.interpreters import ARTISAN
from benchmarks.results import Row, at_most
from benchmarks.stage import Stage, kill_with_children

_RUNS_OF_A_COMMAND = 2


def wake(bench: Bench) -> Iterator[Row]:
    """From dispatch to start, with an idle worker."""
    count = bench.size(8, least=4)

    def measure(dialect: str, contender: Contender) -> float:
        with bench.stage(dialect, contender) as stage:
            if not stage.workers:
                stage.start_worker()
            # A first job shows that the worker is up.
            stage.tally.expect(1)
            stage.produce("fill", 1)
            stage.wait_for_jobs()
            return median_delay(stage, count, "Nothing")

    for dialect in bench.dialects:
        peer, target = PEER_ON[dialect], at_most(0.05 if dialect == "sqlite" else 1)
        delays = bench.beside([OURS, peer], partial(measure, dialect))
        work = f"{TITLES[dialect]}, idle worker, dispatch to start"
        yield Row(work, "ms", delays[OURS], peer.name, delays.get(peer), target, published=dialect == "postgres")


def median_delay(stage: Stage, count: int, job: str) -> float:
    """Milliseconds from a dispatch to its stamp. The first is not counted, and lets the worker go idle."""
    stage.tally.expect(count)
    sent_at = stage.produce("paced", count, job)
    stage.wait_for_jobs()
    delays = [started - sent for started, sent in zip(stage.tally.times(), sent_at, strict=True)]
    return statistics.median(delays[1:]) * 1000


def commands(bench: Bench) -> Iterator[Row]:
    """--help, tinker --execute, and queue:work on an empty queue, beside importing Typer or the ORM."""
    targets = {
        "--help": ("import typer", 3),
        "tinker --execute 1+1": ("import sqlalchemy.orm", 1.7),
        "queue:work --stop-when-empty": ("import sqlalchemy.orm", 2.3),
    }

    def measure(*command: object) -> float:
        with bench.stage("sqlite") as stage:
            started = time.perf_counter()
            stage.run(*command)
            return (time.perf_counter() - started) * 1000

    ours = {words: partial(measure, ARTISAN, *words.split()) for words in targets}
    floors = {code: partial(measure, sys.executable, "-c", code) for code, _ in targets.values()}
    times = bench.medians(ours | floors, bench.rounds * _RUNS_OF_A_COMMAND)
    for words, (code, limit) in targets.items():
        yield Row(f"`artisan-py {words}`", "ms", times[words], f"`{code}`", times[code], at_most(limit))


def crash(bench: Bench) -> Iterator[Row]:
    """From kill -9 in mid-job to the rerun."""

    def measure(dialect: str, whole_worker: bool) -> float:
        with bench.stage(dialect) as stage:
            stage.tally.expect(2)
            stage.produce("fill", 1, "HangsOnce")
            victim = stage.start_worker()
            stage.wait_until(lambda: stage.tally.missing() == 1)
            stage.stand_by(workers=2 if whole_worker else 1)
            [child] = victim.children()
            killed_at = time.monotonic()
            if whole_worker:
                kill_with_children(victim)
            else:
                child.kill()
            stage.wait_for_jobs()
            stage.stop_workers()
            return stage.tally.times()[1] - killed_at

    cases = {"the child": False, "a whole worker, with another on the host": True}
    for dialect in bench.dialects:
        times = bench.medians({case: partial(measure, dialect, whole) for case, whole in cases.items()})
        for case, seconds in times.items():
            yield Row(f"{TITLES[dialect]}, `kill -9` of {case}, to the rerun", "s", seconds, target=at_most(2))
