"""The queues that are measured: how each is set up, fed and worked."""

import sys
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.interpreters import ARTISAN, PEERS_PYTHON, PROGRAMS

Command = tuple[str | Path, ...]


@dataclass(frozen=True)
class Contender:
    name: str
    settings: str
    install: Command
    producer: Command
    worker: Command
    unfinished: str
    """The table, and perhaps a condition, that holds the jobs which are not done."""


OURS = Contender(
    "artisan-py",
    "`artisan-py queue:work` with default settings (on SQLite: WAL, `synchronous=FULL`), its output sent to a file. "
    "On Postgres it vacuums after every 20,000 dead rows.",
    install=(ARTISAN, "migrate"),
    producer=(sys.executable, "-P", PROGRAMS / "with_artisan.py"),
    worker=(ARTISAN, "queue:work"),
    unfinished="jobs",
)
HUEY = Contender(
    "Huey",
    "`SqliteHuey` with WAL, `fsync=True` and `results=False`; its consumer with one thread, `--quiet`, `--no-periodic` "
    "and default polling (0.1 s, backing off). It deletes a job before running it. Its bulk call is `task.map`.",
    install=(PEERS_PYTHON, "-c", "import with_huey"),
    producer=(PEERS_PYTHON, PROGRAMS / "with_huey.py"),
    worker=(PEERS_PYTHON, "-m", "huey.bin.huey_consumer", "with_huey.huey", "--quiet", "--no-periodic"),
    unfinished="task",
)
EAGER_HUEY = replace(
    HUEY, name="Huey, polling each 1 ms,", worker=(*HUEY.worker, "--delay=0.001", "--max-delay=0.001", "--backoff=1")
)
PGQUEUER = Contender(
    "PgQueuer",
    "one asyncpg connection on uvloop, `batch_size=100`, no limit on concurrency, durability `balanced` (jobs are "
    "durable, its log is not). It buffers acknowledgements. Its bulk call is one `enqueue` with lists.",
    install=(PEERS_PYTHON, "-m", "pgqueuer", "install", "--durability", "balanced"),
    producer=(PEERS_PYTHON, PROGRAMS / "with_pgqueuer.py"),
    worker=(PEERS_PYTHON, PROGRAMS / "with_pgqueuer.py", "work"),
    unfinished="pgqueuer",
)
POOLED_PGQUEUER = replace(PGQUEUER, name="PgQueuer, with a pool of 4,", worker=(*PGQUEUER.worker, "pooled"))
_PROCRASTINATE = (PEERS_PYTHON, "-m", "procrastinate", "--app", "with_procrastinate.app", "--log-level", "warning")
PROCRASTINATE = Contender(
    "Procrastinate",
    "psycopg 3, an `async def` task, `worker --concurrency 1 --delete-jobs successful`, logging only warnings.",
    install=(*_PROCRASTINATE, "schema", "--apply"),
    producer=(PEERS_PYTHON, PROGRAMS / "with_procrastinate.py"),
    worker=(*_PROCRASTINATE, "worker", "--concurrency", "1", "--delete-jobs", "successful"),
    unfinished="procrastinate_jobs WHERE status <> 'succeeded'",
)
PEERS = (HUEY, PGQUEUER, PROCRASTINATE)
