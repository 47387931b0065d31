"""The queues that are measured: how each is set up, fed and worked."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.interpreters import ARTISAN, PEERS_PYTHON, PROGRAMS

Command = tuple[str | Path, ...]


@dataclass(frozen=True, repr=False)
class Contender:
    name: str
    settings: str
    worker: Command
    install: Command = ()
    producer: Command = ()
    unfinished: str | None = None
    """The table, and perhaps a condition, that holds the jobs which are not done."""
    flags: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    job_prefix: str = ""

    def __repr__(self) -> str:
        return " ".join([self.name, *self.flags, *map("=".join, self.variables), self.job_prefix]).strip()

    def given(self, *flags: str, **variables: str) -> "Contender":
        """With more flags for its worker, or more variables in its environment."""
        return replace(self, flags=(*self.flags, *flags), variables=(*self.variables, *variables.items()))


OURS = Contender(
    "artisan-py",
    "`artisan-py queue:work` with default settings (history on; on SQLite, WAL and `synchronous=FULL`), "
    "its output sent to a file.",
    install=(ARTISAN, "migrate"),
    producer=(sys.executable, "-P", PROGRAMS / "with_artisan.py"),
    worker=(ARTISAN, "queue:work"),
    unfinished="jobs",
)
THREADS = OURS.given("--concurrency=100")
ASYNC = replace(THREADS, job_prefix="Async")
MODES = {OURS: "one at a time", ASYNC: "100 at a time, async", THREADS: "100 at a time, threads"}

HUEY = Contender(
    "Huey",
    "`SqliteHuey` with WAL, `fsync=True` and `results=False`; its consumer with one thread, `--quiet`, `--no-periodic` "
    "and default polling (0.1 s, backing off). It deletes a job before running it. Its bulk call is `task.map`.",
    install=(PEERS_PYTHON, "-c", "import with_huey"),
    producer=(PEERS_PYTHON, PROGRAMS / "with_huey.py"),
    worker=(PEERS_PYTHON, "-m", "huey.bin.huey_consumer", "with_huey.huey", "--quiet", "--no-periodic"),
    unfinished="task",
)
PGQUEUER = Contender(
    "PgQueuer",
    "one asyncpg connection on uvloop, `batch_size=100`, no limit on concurrency, durability `balanced` (jobs are "
    "durable, its log is not). It buffers acknowledgements. Its real job has an `AsyncSession` on asyncpg, from a pool "
    "of 10. Its bulk call is one `enqueue` with lists.",
    install=(PEERS_PYTHON, "-m", "pgqueuer", "install", "--durability", "balanced"),
    producer=(PEERS_PYTHON, PROGRAMS / "with_pgqueuer.py"),
    worker=(PEERS_PYTHON, PROGRAMS / "with_pgqueuer.py", "work"),
    unfinished="pgqueuer",
)
NO_QUEUE = Contender(
    "SQLAlchemy",
    "with no queue, a loop that opens a session for each order, gets it, changes it and commits.",
    worker=(PEERS_PYTHON, PROGRAMS / "with_no_queue.py"),
)
DBOS = Contender(
    "DBOS",
    "default settings, and on SQLite WAL. Its workflows are called directly, one after another, with no queue.",
    worker=(PEERS_PYTHON, PROGRAMS / "with_dbos.py"),
)
PEERS = (HUEY, PGQUEUER, NO_QUEUE, DBOS)
PEER_ON = {"sqlite": HUEY, "postgres": PGQUEUER}
