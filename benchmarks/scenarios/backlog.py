"""Does a full table slow the drain? The same jobs are timed with and without what is in their way."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import ASYNC, MODES, OURS, Contender
from benchmarks.databases import TITLES
from benchmarks.results import Row, at_least

_KINDS = {"InTurn": "ready", "Delayed": "delayed", "Elsewhere": "on another queue"}


def backlog(bench: Bench) -> Iterator[Row]:
    """Drain one at a time with 1,000,000 jobs in the table."""
    timed, large = bench.size(3_000), bench.size(1_000_000, least=10)

    def measure(dialect: str, job: str | None) -> float:
        with bench.stage(dialect, purpose=job) as stage:
            if job and not stage.is_prepared:
                stage.produce("fill", large, job)
                stage.is_prepared = True
            stage.tally.expect(timed)
            stage.produce("fill", timed, "InTurn")
            stage.database.checkpoint()
            worker = stage.start_worker(f"--max-jobs={timed}")
            stage.wait_until(lambda: worker.poll() is not None)
            stage.wait_for_rows(large if job else 0)
            return timed / stage.tally.span()

    for dialect in bench.dialects:
        rates = bench.medians({job: partial(measure, dialect, job) for job in (None, *_KINDS)})
        for job, kind in _KINDS.items():
            work = f"{TITLES[dialect]}, empty job, one at a time, among {large:,} jobs {kind}"
            yield Row(work, "/s", rates[job], "Alone", rates[None], at_least(0.8))


def fairness(bench: Bench) -> Iterator[Row]:
    """Drain jobs of 10,000 groups, and jobs of one group while 10,000 others are delayed."""
    groups = bench.size(10_000)
    kinds = {"ready": "OwnGroup", "delayed": "OneGroup", None: "Nothing"}

    def measure(dialect: str, ours: Contender, kind: str | None) -> float:
        """One at a time, the head of the queue is timed, and the rest is cleared."""
        timed, staying = groups if ours is ASYNC else bench.size(2_000), groups if kind == "delayed" else 0
        with bench.stage(dialect, ours, purpose=bool(staying)) as stage:
            if staying and not stage.is_prepared:
                stage.produce("fill", groups, "DelayedOwnGroup")
                stage.is_prepared = True
            stage.stand_by()
            if kind != "ready" or timed == groups:
                return stage.drain(timed, kinds[kind], staying=staying)
            stage.tally.expect(timed)
            stage.produce("fill", groups, kinds[kind])
            stage.wait_for_jobs()
            stage.produce("clear", 0)
            stage.wait_for_rows(0)
            return timed / stage.tally.span()

    for dialect in bench.dialects:
        cases = [(ours, kind) for ours in (OURS, ASYNC) for kind in kinds]
        rates = bench.medians({case: partial(measure, dialect, *case) for case in cases})
        for ours, kind in cases:
            if kind:
                work = f"{TITLES[dialect]}, empty job, {MODES[ours]}, with {groups:,} fair groups {kind}"
                yield Row(work, "/s", rates[ours, kind], "Plain", rates[ours, None], at_least(0.6))


def open_transaction(bench: Bench) -> Iterator[Row]:
    """Drain on Postgres after 50,000 jobs whose rows an open transaction keeps from being vacuumed."""
    earlier, timed = bench.size(50_000), bench.size(1_000)

    def measure(is_open: bool) -> float:
        with bench.stage("postgres", purpose=is_open) as stage:
            if not stage.is_prepared:
                if is_open:
                    stage.database.leave_a_transaction_open()
                stage.start_worker("--concurrency=100")
                stage.drain(earlier, "AsyncNothing")
                stage.stop_workers()
                stage.is_prepared = True
            stage.stand_by()
            return stage.drain(timed)

    if "postgres" in bench.dialects:
        rates = bench.medians({is_open: partial(measure, is_open) for is_open in (True, False)})
        work = f"Postgres, empty job, one at a time, after {earlier:,} jobs behind an open transaction"
        yield Row(work, "/s", rates[True], "With none open", rates[False])
