"""Jobs that do nothing, beside the peers: draining, dispatching and bulk."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.contenders import ASYNC, MODES, OURS, PEER_ON, Contender
from benchmarks.databases import TITLES
from benchmarks.results import Rate, Row, at_least, at_most


def empty(bench: Bench) -> Iterator[Row]:
    """Jobs that do nothing: without history beside the peers, and with history beside that."""
    targets = {("sqlite", OURS): at_least(0.9), ("sqlite", ASYNC): at_least(3.5), ("postgres", ASYNC): at_least(2)}
    forgetful = {ours: ours.given(QUEUE_HISTORY="0") for ours in (OURS, ASYNC)}

    def measure(dialect: str, contender: Contender) -> Rate:
        with bench.stage(dialect, contender) as stage:
            return stage.drain(bench.size(10_000 if contender.flags or contender.name == "PgQueuer" else 4_000))

    for dialect in bench.dialects:
        peer = PEER_ON[dialect]
        rates = bench.beside([*forgetful, *forgetful.values(), peer], partial(measure, dialect))
        for ours, side in forgetful.items():
            work, on, off = f"{TITLES[dialect]}, empty job, {MODES[ours]}", rates[ours], rates[side]
            if target := targets.get((dialect, ours)):
                yield Row(f"{work}, `QUEUE_HISTORY=0`", "/s", off, peer.name, rates.get(peer), target, published=True)
            is_published = (dialect, ours) == ("postgres", ASYNC)
            yield Row(f"{work}, with history", "/s", on, "Without", off, at_least(0.7), is_published)
            yield Row(f"{work}, with history", "commits a job", on.commits, "Without", off.commits, at_most(1.05))


def dispatch(bench: Bench) -> Iterator[Row]:
    """Dispatch one by one, and Queue.bulk."""
    calls = {"one-by-one": ("dispatch one by one", 2_000), "bulk": ("`Queue.bulk`", 10_000)}
    targets = {"sqlite": {"one-by-one": 0.9, "bulk": 4}, "postgres": {"one-by-one": 1.3, "bulk": 1}}

    def measure(dialect: str, contender: Contender, action: str) -> float:
        count = bench.size(calls[action][1])
        with bench.stage(dialect, contender) as stage:
            rate = stage.produce(action, count)
            stage.wait_for_rows(count)
            stage.database.execute(f"DELETE FROM {contender.unfinished}")
            return rate

    for dialect in bench.dialects:
        peer = PEER_ON[dialect]
        sides = [OURS, peer] if bench.admits(peer.name) else [OURS]
        rates = bench.medians({(side, how): partial(measure, dialect, side, how) for how in calls for side in sides})
        for action, (how, _) in calls.items():
            ours, theirs, target = rates[OURS, action], rates.get((peer, action)), at_least(targets[dialect][action])
            yield Row(f"{TITLES[dialect]}, {how}", "/s", ours, peer.name, theirs, target)
