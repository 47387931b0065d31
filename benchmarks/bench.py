"""What scenarios are given: sizes, stages, and interleaved rounds."""

import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from benchmarks import interpreters
from benchmarks.contenders import OURS, Contender
from benchmarks.databases import PostgresDatabase, SqliteDatabase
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
    host: Host = field(default_factory=Host)

    @cached_property
    def postgres(self) -> PostgresServer:
        return self.cleanup.enter_context(PostgresServer())

    @property
    def long_rounds(self) -> int:
        """For measurements that last ten seconds or more, and so even out their own noise."""
        return min(self.rounds, 3)

    def size(self, full: int, least: int = 2) -> int:
        return max(least, round(full * self.scale))

    def admits(self, peer: str) -> bool:
        if not self.ours_only:
            interpreters.install_peers()
            self.peers_used.add(peer)
        return not self.ours_only

    @contextmanager
    def stage(self, dialect: str, contender: Contender = OURS) -> Iterator[Stage]:
        with tempfile.TemporaryDirectory(prefix="artisan-bench-") as name:
            folder = Path(name)
            fresh = SqliteDatabase(folder) if dialect == "sqlite" else PostgresDatabase(self.postgres.url, folder.name)
            with closing(fresh) as database, closing(Stage(contender, folder, database)) as stage:
                stage.run(*contender.install)
                yield stage

    def medians(self, measurements: Mapping[Key, Callable[[], Any]], rounds: int | None = None) -> dict[Key, Any]:
        """Take each measurement once a round, in turn. One gives a number, or a named tuple of numbers."""
        samples: dict[Key, list[Any]] = {key: [] for key in measurements}
        order = list(measurements)
        for _ in range(rounds or self.rounds):
            for key in order:
                samples[key].append(self.host.undisturbed(measurements[key]))
            order.reverse()  # So that nobody always follows the same neighbour.
        return {key: _median(values) for key, values in samples.items()}

    def beside(self, peers: Sequence[Contender], measure: Callable[[Contender], Any]) -> dict[Contender, Any]:
        """Our median and, unless peers are left out, those of one peer in each of its settings."""
        sides = [OURS, *peers] if self.admits(peers[0].name) else [OURS]
        return self.medians({side: partial(measure, side) for side in sides})


def _median(samples: list[Any]) -> Any:
    if isinstance(samples[0], tuple):
        return type(samples[0])(*map(Median, zip(*samples, strict=True)))
    return Median(samples)
