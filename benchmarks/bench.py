"""What scenarios are given: sizes, stages, and interleaved rounds."""

import sys
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import psycopg

from benchmarks import interpreters
from benchmarks.contenders import OURS, Contender
from benchmarks.databases import CountingDatabase, Database, PostgresDatabase, SqliteDatabase
from benchmarks.host import Host
from benchmarks.results import Median
from benchmarks.stage import Stage
from tests.support.postgres import PostgresServer

Key = TypeVar("Key", bound=Hashable)


@dataclass
class Bench:
    rounds: int
    scale: float
    ours_only: bool
    dialects: tuple[str, ...]
    cleanup: ExitStack
    peers_used: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    host: Host = field(default_factory=Host)
    postgres_version: str | None = None
    _stages: dict[Hashable, tuple[Stage, ExitStack]] = field(default_factory=dict)

    @cached_property
    def postgres(self) -> PostgresServer:
        server = self.cleanup.enter_context(PostgresServer("fsync=on", "synchronous_commit=on"))
        with psycopg.connect(server.url) as connection:
            self.postgres_version = connection.execute("SHOW server_version").fetchone()[0].split()[0]
        return server

    @cached_property
    def _counting_postgres(self) -> PostgresServer:
        """A server of its own, so that counting slows no other measurement."""
        return self.cleanup.enter_context(PostgresServer("shared_preload_libraries=pg_stat_statements"))

    def size(self, full: int, least: int = 2) -> int:
        return max(least, round(full * self.scale))

    def admits(self, peer: str) -> bool:
        if not self.ours_only:
            interpreters.install_peers()
            self.peers_used.add(peer)
        return not self.ours_only

    @contextmanager
    def stage(self, dialect: str, contender: Contender = OURS, purpose: Hashable = None) -> Iterator[Stage]:
        """It serves all rounds, unless a measurement goes wrong on it. Each `purpose` has its own."""
        key = dialect, contender, purpose
        try:
            if key not in self._stages:
                self._stages[key] = self._build(dialect, contender)
            yield self._stages[key][0]
        except BaseException:
            if key in self._stages:
                self._stages.pop(key)[1].close()
            raise

    def medians(self, measurements: Mapping[Key, Callable[[], float]], rounds: int | None = None) -> dict[Key, Median]:
        """Take each measurement once a round, in turn. One that breaks is reported, and the others go on."""
        samples: dict[Key, list[float]] = {key: [] for key in measurements}
        order = list(measurements)
        try:
            for _ in range(rounds or self.rounds):
                for key in order.copy():
                    try:
                        samples[key].append(self.host.undisturbed(measurements[key]))
                    except Exception as error:
                        self.broke(str(key), error)
                        order.remove(key)
                        samples[key].clear()
                order.reverse()  # So that nobody always follows the same neighbour.
        finally:
            self.clear_stages()
        return {key: Median(values) for key, values in samples.items()}

    def beside(self, sides: Sequence[Contender], measure: Callable[[Contender], float]) -> dict[Contender, Median]:
        """The median of each side, without the peers if they are left out."""
        admitted = [side for side in sides if side.name == OURS.name or self.admits(side.name)]
        return self.medians({side: partial(measure, side) for side in admitted})

    def broke(self, what: str, error: BaseException) -> None:
        self.problems.append(what)
        print(f"  {what} broke: {type(error).__name__}: {error}", file=sys.stderr)

    def clear_stages(self) -> None:
        while self._stages:
            self._stages.popitem()[1][1].close()

    def _build(self, dialect: str, contender: Contender) -> tuple[Stage, ExitStack]:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="artisan-bench-")))
            database = stack.enter_context(closing(self._database(dialect, folder)))
            stage = stack.enter_context(closing(Stage(contender, folder, database)))
            if contender.install:
                stage.run(*contender.install)
            return stage, stack.pop_all()

    def _database(self, dialect: str, folder: Path) -> Database:
        if dialect == "sqlite":
            return SqliteDatabase(folder)
        if dialect == "counting":
            return CountingDatabase(self._counting_postgres.url, folder.name)
        return PostgresDatabase(self.postgres.url, folder.name)
