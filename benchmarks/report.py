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

from benchmarks import host
from benchmarks.bench import Bench
from benchmarks.contenders import OURS, PEERS
from benchmarks.interpreters import PEERS_PYTHON, versions
from benchmarks.results import Row, Target

_HEADINGS = ("Work", OURS.name, "Compared with", "Ratio", "Rounds", "Target")
_VERDICTS = {True: ", met", False: ", **missed**", None: ""}


def markdown(rows: Sequence[Row], bench: Bench) -> str:
    """First the section "Results" of docs/performance.md, then the other rows and each side's settings."""
    published, others = [row for row in rows if row.published], [row for row in rows if not row.published]
    verdicts = [row.met for row in others if row.target]
    parts = [
        _table(published),
        f"Of the {len(verdicts)} further targets that `make bench` prints, {verdicts.count(True)} are met.",
        f"Medians of {bench.rounds} rounds. {_hardware()} {_versions(bench)}",
        "---",
        _table(others),
        "\n".join(f"- {note}" for note in (*_settings(bench), _disturbances(bench))),
    ]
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
    return row.work, row.amount(row.ours), rival, ratio, spread, target + _VERDICTS[row.met]


def _ratio(value: float, target: Target | None = None) -> str:
    """With a third digit where two would hide on which side of the target it lies."""
    is_close = target is not None and abs(value - target.limit) < 0.005
    return f"{value:.{3 if is_close or value < 0.1 else 2}f}"


def _table(rows: Iterable[Row]) -> str:
    lines = map(cells, rows)
    return "\n".join(f"| {' | '.join(line)} |" for line in (_HEADINGS, ["---"] * len(_HEADINGS), *lines))


def _disturbances(bench: Bench) -> str:
    return (
        f"The hypervisor stole over "
        f"{host.MOST_STOLEN:.0%} of the cores' time during {bench.host.repeated} of {bench.host.measurements} "
        f"measurements, which were repeated, and during {bench.host.disturbed} of those that count."
    )


def _settings(bench: Bench) -> Iterator[str]:
    for contender in (OURS, *(peer for peer in PEERS if peer.name in bench.peers_used)):
        yield f"{contender.name}: {contender.settings}"


def _versions(bench: Bench) -> str:
    software = [f"Python {platform.python_version()}", versions(sys.executable, "SQLAlchemy", "psycopg")]
    software.append(f"SQLite {sqlite3.sqlite_version}")
    if bench.postgres_version:
        software.append(
            f"Postgres {bench.postgres_version} on the same machine, with `fsync` and `synchronous_commit` on"
        )
    drivers = ("asyncpg", "uvloop") if "PgQueuer" in bench.peers_used else ()
    peers = f" Peers: {versions(PEERS_PYTHON, *sorted(bench.peers_used), *drivers)}." if bench.peers_used else ""
    return f"Versions: {', '.join(software)}.{peers}"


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
