"""What each feature of the queue costs."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import ASYNC, MODES, OURS, Contender
from benchmarks.databases import TITLES
from benchmarks.results import Rate, Row, at_least, at_most, over

_FEATURES = {
    "OwnKey": "a key each",
    "Unique": "uniqueness",
    "Limited": "a rate limit",
    "KeptResult": "a kept result",
    "Batch": "a batch",
    "Chains": "chains of five",
    "Heard": "a `JobProcessed` listener",
}
_SLOW = {"Fails": "jobs that fail", "Counts": "jobs that call `Cache`"}
_IN_A_WINDOW = 50  # Of the limiter `slow`, in `programs/app/providers.py`.


def features(bench: Bench) -> Iterator[Row]:
    """Empty jobs with a key, uniqueness, a limit, a result, a batch, chains or a listener; failing; calling Cache."""

    def measure(dialect: str, ours: Contender, job: str) -> Rate:
        count = 5 * bench.size((800 if ours is ASYNC else 200) // (2 if job in _SLOW else 1))
        with bench.stage(dialect, ours.given(HEARS_JOBS="1") if job == "Heard" else ours) as stage:
            stage.stand_by()
            failed = stage.count("failed_jobs")
            rate = stage.drain(count, job)
            stage.wait_for_rows(failed + (count if job == "Fails" else 0), "failed_jobs")
            return rate

    targets = {OURS: at_least(0.5), ASYNC: at_least(0.3)}
    for dialect in bench.dialects:
        cases = [(ours, job) for ours in targets for job in ("Nothing", *_FEATURES, *_SLOW)]
        rates = bench.medians({case: partial(measure, dialect, *case) for case in cases})
        for ours, target in targets.items():
            for job, feature in _FEATURES.items():
                work = f"{TITLES[dialect]}, empty job with {feature}, {MODES[ours]}"
                yield Row(work, "/s", rates[ours, job], "Plain", rates[ours, "Nothing"], target)
        for job, kind in _SLOW.items():
            work = f"{TITLES[dialect]}, {kind}, {MODES[ASYNC]}"
            yield Row(work, "/s", rates[ASYNC, job], "One at a time", rates[OURS, job], over(1))


def statements(bench: Bench) -> Iterator[Row]:
    """Statements that Postgres counts: bulk and clear of keyed and unique jobs, and a backlog behind a rate limit."""
    if "postgres" not in bench.dialects:
        return
    count, small, large = bench.size(5_000), 600, bench.size(50_000, least=601)

    def of_a_call(action: str, job: str) -> float:
        with bench.stage("counting") as stage:
            stage.produce("clear", 0)
            if action == "clear":
                stage.produce("fill", count, job)
            before = stage.database.statements()
            stage.produce(action, count, job)
            taken = stage.database.statements() - before
            stage.wait_for_rows(0 if action == "clear" else count)
            return taken / count * 1000

    def behind_a_limit(backlog: int) -> float:
        """Those of the last two of five windows. By then the backlog is in line, which is paid for only once."""
        with bench.stage("counting", purpose=backlog) as stage:
            stage.produce("clear", 0)
            stage.tally.expect(5 * _IN_A_WINDOW)
            stage.produce("fill", backlog, "SlowlyLimited")
            stage.start_on_full_queue()
            stage.wait_until(lambda: stage.tally.missing() <= 2 * _IN_A_WINDOW)
            before = stage.database.statements()
            stage.wait_for_jobs()
            taken = stage.database.statements() - before
            stage.stop_workers()
            stage.tally.require_order()
            return taken / (2 * _IN_A_WINDOW)

    calls, kinds = {"fill": "`Queue.bulk`", "clear": "`Queue.clear`"}, {"OwnKey": "keyed", "Unique": "unique"}
    cases = [(action, job) for action in calls for job in kinds]
    for (action, job), taken in bench.medians({case: partial(of_a_call, *case) for case in cases}, rounds=1).items():
        yield Row(f"Postgres, {calls[action]} of {kinds[job]} jobs", "statements for 1,000", taken, target=at_most(20))
    runs = bench.medians({f"a backlog of {n}": partial(behind_a_limit, n) for n in (small, large)}, rounds=1)
    few, many = runs.values()
    work = f"Postgres, {large:,} jobs behind a rate limit, in order"
    yield Row(work, "statements a job", many, f"With {small}:", few, at_most(1.2))
