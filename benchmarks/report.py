"""The results as Markdown, with what a reader needs to judge them."""

import os
import platform
import re
import sqlite3
import statistics
import sys
import tempfile
import timeit
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import psutil
import psycopg

from benchmarks import host
from benchmarks.bench import Bench
from benchmarks.contenders import OURS, PEERS
from benchmarks.interpreters import PEERS_PYTHON, versions
from benchmarks.results import Row, Target
from benchmarks.scenarios.throughput import JOBS

_VERDICTS = {True: "met", False: "**missed**", None: ""}


def markdown(rows: Sequence[Row], bench: Bench) -> str:
    parts = [_table(("Work", OURS.name, "Compared with", "Ratio", "Rounds", "Target", "Result"), map(cells, rows))]
    if drains := [row for row in rows if row.our_commits is not None]:
        parts.append(_table(("Commits a job", OURS.name, "Peer"), map(_commit_cells, drains)))
    parts.append("\n".join(f"- {note}" for note in (*_method(bench), *_settings(bench), _hardware())))
    if bench.scale != 1 or bench.rounds < 3:
        parts.insert(0, f"**A trial run (scale {bench.scale:g}, rounds {bench.rounds}): not for publication.**")
    return "\n\n".join(parts)


def cells(row: Row) -> tuple[str, ...]:
    rival = "" if row.theirs is None else f"{row.rival} {row.amount(row.theirs)}"
    ratio = "" if row.ratio is None else _ratio(row.ratio, row.target)
    spread = f"{_ratio(min(row.ratios))} to {_ratio(max(row.ratios))}" if row.ratios else ""
    target = ""
    if row.target:
        target = f"{row.target.sign} {f'{row.target.limit:g}' if row.rival else row.amount(row.target.limit)}"
    return row.work, row.amount(row.ours), rival, ratio, spread, target, _VERDICTS[row.met]


def _ratio(value: float, target: Target | None = None) -> str:
    """With a third digit where two would hide on which side of the target it lies."""
    is_close = target is not None and abs(value - target.limit) < 0.005
    return f"{value:.{3 if is_close or value < 0.1 else 2}f}"


def _commit_cells(row: Row) -> tuple[str, ...]:
    theirs = "" if row.their_commits is None else f"{row.rival} {row.their_commits:.3f}"
    return row.work, f"{row.our_commits:.3f}", theirs


def _table(headings: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(line)} |" for line in (headings, ["---"] * len(headings), *lines))


def _method(bench: Bench) -> Iterator[str]:
    yield (
        f"Method: one run, the sides taking turns, median of {bench.rounds} (of {bench.long_rounds} for the long "
        f"measurements marked †). Unless stated, {bench.size(JOBS):,} jobs that do nothing, in a fresh database. "
        "The ratio is our median divided by the other, and Rounds gives the lowest and highest ratio of a single "
        "round. A MB is 2²⁰ bytes."
    )
    yield (
        "On every side a job notes its number and the time in shared memory, and in a drain each must have run exactly "
        "once. Dispatched jobs are counted in the table. A drain is timed from its first job to its last, and "
        "dispatching from the second job on, so that start-up counts for nobody. Nor do acknowledgements that are "
        "still buffered when the last job runs. Before a drain, every side's database gets an `ANALYZE` and a "
        "checkpoint."
    )
    yield (
        "Jobs that sleep or share a key arrive together, once the workers are up. Those on one key must start in "
        "dispatch order, each after the last one's end. Waking is timed from the call of dispatch to the job's start, "
        "for jobs that come 0.1 to 0.25 s apart."
    )
    yield (
        "A drain in a full table times a few thousand plain jobs, one at a time, among copies of a real job's rows. "
        "Those tables serve all rounds. On Postgres they have autovacuum off and a `VACUUM` after each round, which "
        "tells the planner their size but nothing of their columns. Before the first round and after `ANALYZE`, the "
        "plans for claiming, settling, parking, handing over and looking ahead must neither scan nor sort the jobs."
    )
    yield (
        "Memory is that of a worker with one slot, after a thousand plain jobs. The sum of RSS counts the libraries "
        "that both processes map twice."
    )
    yield (
        f"A measurement of any side is taken up to {host.ATTEMPTS} times, if the hypervisor stole over "
        f"{host.MOST_STOLEN:.0%} of the cores' time during it and its set-up. The least disturbed one counts, whatever "
        f"its value. Of {bench.host.measurements}, {bench.host.repeated} were repeated, and {bench.host.disturbed} "
        "stayed above that share."
    )
    yield (
        "Commits are those that wrote, as the database counts them: "
        "SQLite's change counter in the WAL index, and Postgres's transaction ids."
    )


def _settings(bench: Bench) -> Iterator[str]:
    for contender in (OURS, *(peer for peer in PEERS if peer.name in bench.peers_used)):
        yield f"{contender.name}: {contender.settings}"
    software = [f"Python {platform.python_version()}", versions(sys.executable, OURS.name, "SQLAlchemy", "psycopg")]
    if bench.peers_used:
        drivers = ("asyncpg", "uvloop") if "PgQueuer" in bench.peers_used else ()
        software.append(versions(PEERS_PYTHON, *sorted(bench.peers_used), *drivers))
    software.append(f"SQLite {sqlite3.sqlite_version}")
    if "postgres" in vars(bench):
        with psycopg.connect(bench.postgres.url) as connection:
            version, fsync, commit = (
                connection.execute(f"SHOW {name}").fetchone()[0].split()[0]
                for name in ("server_version", "fsync", "synchronous_commit")
            )
        software.append(f"Postgres {version} on the same machine (`fsync={fsync}`, `synchronous_commit={commit}`)")
    yield f"Versions: {', '.join(software)}."


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return (
        f"Hardware: {os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
        f"{psutil.virtual_memory().total / 2**30:.0f} GB, {platform.system()} {platform.release()}. "
        f"Writing 4 kB and syncing it takes {_sync_seconds() * 1e6:,.0f} µs."
    )


def _sync_seconds(repeats: int = 100) -> float:
    with tempfile.TemporaryFile(buffering=0) as file:

        def write_and_sync() -> None:
            file.write(bytes(4096))
            os.fsync(file.fileno())

        return statistics.median(timeit.repeat(write_and_sync, number=1, repeat=repeats))
