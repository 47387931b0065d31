"""Single calls in the application's own process, as `programs/calling.py` times them."""

import json
import sys
from collections.abc import Iterator

from benchmarks import interpreters
from benchmarks.bench import Bench
from benchmarks.results import Median, Row, at_most, under
from benchmarks.scenarios.real import create_orders

_GROUPS = {
    ("sqlite", "events"): [
        ("One event to ten functions", "functions", "pyee", under(1)),
        ("One event to ten class listeners with a dependency each", "classes", "blinker", at_most(2)),
    ],
    ("sqlite", "cache"): [
        ("SQLite, `Cache.get`", "get", "diskcache get", at_most(3)),
        ("SQLite, `Cache.put`", "put", "diskcache set", at_most(1)),
        ("SQLite, `Cache.increment`", "increment", "diskcache incr", at_most(1.5)),
    ],
    ("sqlite", "sessions"): [
        ("SQLite, the application's own `session.get`, with artisan-py booted", "booted", "Without", at_most(1.1)),
    ],
    ("postgres", "transactions"): [
        ("Postgres, `async with DB.transaction()`, a write and `adispatch`", "async", "The plain form", at_most(2)),
    ],
}


def calls(bench: Bench) -> Iterator[Row]:
    """Events, the cache, the application's own sessions, and a transaction that dispatches."""
    has_peers = all([bench.admits(peer) for peer in ("blinker", "diskcache", "pyee")])  # noqa: C419
    peers = [interpreters.peers_packages()] if has_peers else []
    for (dialect, group), rows in _GROUPS.items():
        if dialect not in bench.dialects:
            continue
        try:
            with bench.stage(dialect) as stage:
                create_orders(stage.database, 1)
                program = interpreters.PROGRAMS / "calling.py"
                samples = json.loads(stage.run(sys.executable, "-P", program, group, bench.rounds, bench.scale, *peers))
        except Exception as error:
            bench.broke(group, error)
            continue
        times = {name: Median(rounds) for name, rounds in samples.items()}
        for work, ours, rival, target in rows:
            yield Row(work, "µs", times[ours], rival, times.get(rival), target, published=ours in ("classes", "get"))
