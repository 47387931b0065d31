"""Names a job that keeps all other SQLite writers waiting, and takes the lock from one that is stuck or cancelled."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from artisan_py.orm.job.commit_guard import break_off, write_lock_of
from artisan_py.queue.run.run import active_runs
from artisan_py.storage.workers.lock_notes import LockNotes
from artisan_py.worker.board import Board, stuck

logger = logging.getLogger("artisan_py.worker")

_TOO_LONG, _INTERVAL = 2.0, 0.5


@contextmanager
def watching_write_lock(board: Board, notes: LockNotes, worker_id: int) -> Iterator[None]:
    stop = threading.Event()
    threading.Thread(
        target=_watch, args=[board, notes, worker_id, stop], name="artisan-lock-watch", daemon=True
    ).start()
    try:
        yield
    finally:
        stop.set()


def _watch(board: Board, notes: LockNotes, worker_id: int, stop: threading.Event) -> None:
    warn_at: dict[object, float | None] = {}
    while not stop.wait(_INTERVAL):
        now = time.monotonic()
        runs = reversed(active_runs.copy().values())  # A job answers for those that it runs with `dispatch_sync`.
        holders = {lock: run for run in runs if (lock := write_lock_of(run.opened_session))}
        notes.show_holders(worker_id, [run.claim.id for lock, run in holders.items() if lock in warn_at])
        warn_at = {lock: warn_at.get(lock, now + _TOO_LONG) for lock in holders}
        stuck_jobs = {reading.job_id for reading in stuck(board.readings(), now)} if board.is_draining else ()
        for lock, run in holders.items():
            if notes.take_request_to_stop(run.claim):
                for reading in board.readings():
                    if reading.job_id == run.claim.id:
                        reading.slot.cancel(reading.job_id)
            if run.claim.id in stuck_jobs:
                with suppress(Exception):  # The job's thread may be doing anything. The next round tries again.
                    if break_off(run.opened_session):
                        warn_at[lock] = None
            if (due := warn_at[lock]) is not None and now >= due:
                warn_at[lock] = None
                logger.warning(
                    "%s (job %s) has held SQLite's write lock for over %g s, and every other writer waits. "
                    "Write after the slow part, or commit the job's session before it.",
                    *(run.name, run.claim.id, _TOO_LONG),
                )
        del holders
    notes.show_holders(worker_id, [])
