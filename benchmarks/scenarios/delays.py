"""How long single things take: waking a worker, an event, a command, and coming back from a crash."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import EAGER_HUEY, HUEY, OURS, PGQUEUER, Contender
from benchmarks.databases import TITLES
from benchmarks.interpreters import ARTISAN, PEERS_PYTHON, PROGRAMS
from benchmarks.results import Row, at_most, under
from benchmarks.stage import kill_with_children

_RUNS_OF_A_COMMAND = 5


def wake(bench: Bench) -> Iterator[Row]:
    """From dispatch to start, with an idle worker."""
    count = bench.size(20, least=4)

    def measure(dialect: str, contender: Contender) -> float:
        with bench.stage(dialect, contender) as stage:
            stage.expect(count)
            stage.start_worker()
            # A first job shows that the worker is up. The next producer's first is not counted, and lets it go idle.
            stage.produce("fill", 1)
            stage.wait_until(lambda: stage.tally.missing() < count)
            stage.tally.clear()
            sent_at = json.loads(stage.produce("paced", count))
            stage.wait_for_jobs()
            delays = [started - sent for started, sent in zip(stage.tally.times(), sent_at, strict=True)]
            return statistics.median(delays[1:]) * 1000

    for dialect in bench.dialects:
        targets = {"sqlite": {HUEY: at_most(0.05), EAGER_HUEY: None}, "postgres": {PGQUEUER: at_most(1.0)}}[dialect]
        delays = bench.beside(list(targets), partial(measure, dialect))
        for peer, target in targets.items():
            work = f"{TITLES[dialect]}, idle worker, dispatch to start"
            yield Row(work, "ms", delays[OURS], peer.name, delays.get(peer), target)


def events(bench: Bench) -> Iterator[Row]:
    """One event to ten function listeners."""
    pythons = {OURS.name: sys.executable} | {peer: PEERS_PYTHON for peer in ("pyee", "blinker") if bench.admits(peer)}
    with bench.stage("sqlite") as stage:

        def measure(library: str) -> float:
            return float(stage.run(pythons[library], PROGRAMS / "emitting.py", library, bench.size(100_000)))

        times = bench.medians({library: partial(measure, library) for library in pythons})
    for peer, target in (("pyee", under(1.0)), ("blinker", None)):
        yield Row("One event to 10 function listeners", "µs", times[OURS.name], peer, times.get(peer), target)


def commands(bench: Bench) -> Iterator[Row]:
    """--help and make:event, beside importing Typer."""
    with bench.stage("sqlite") as stage:

        def measure(*command: object) -> float:
            started = time.perf_counter()
            stage.run(*command)
            return (time.perf_counter() - started) * 1000

        def make_event() -> float:
            milliseconds = measure(ARTISAN, "make:event", "NoteArchived")
            (stage.folder / "app/events/note_archived.py").unlink()
            return milliseconds

        measurements = {
            "typer": partial(measure, sys.executable, "-c", "import typer"),
            "--help": partial(measure, ARTISAN, "--help"),
            "make:event": make_event,
        }
        bench.medians(measurements, rounds=1)  # Warms the caches.
        times = bench.medians(measurements, bench.rounds * _RUNS_OF_A_COMMAND)
    for name in ("--help", "make:event"):
        yield Row(f"`artisan-py {name}`", "ms", times[name], "`import typer`", times["typer"], at_most(3.0))


def crash(bench: Bench) -> Iterator[Row]:
    """From kill -9 in mid-job to the rerun."""

    def measure(dialect: str, whole_worker: bool) -> float:
        with bench.stage(dialect) as stage:
            stage.expect(2)
            stage.produce("fill", 1, "HangsOnce")
            victim = stage.start_worker()
            stage.wait_until(lambda: stage.tally.missing() == 1)
            if whole_worker:
                stage.start_worker()
                stage.wait_for_loops(2)
            [child] = victim.children()
            killed_at = time.monotonic()
            if whole_worker:
                kill_with_children(victim)
            else:
                child.kill()
            stage.wait_for_jobs()
            return stage.tally.times()[1] - killed_at

    cases = {"the child": False, "a whole worker, with another on the host": True}
    for dialect in bench.dialects:
        times = bench.medians({case: partial(measure, dialect, whole) for case, whole in cases.items()})
        for case, seconds in times.items():
            yield Row(f"{TITLES[dialect]}, `kill -9` of {case}, to the rerun", "s", seconds, target=at_most(2))
