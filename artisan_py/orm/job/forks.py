"""A process that a job forks is outside the job. It gets connections of its own, and leaves the parent's alone."""

import os
import sqlite3
from contextlib import closing, suppress

from artisan_py.model.scope import job_scope
from artisan_py.orm import blocks, write_lock
from artisan_py.orm.caller import joining, tracking
from artisan_py.orm.caller.transactions import open_work
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.sqlite.write_lock import gate

_QUIET_PATIENCE = 2.0

_databases: set[object] = set()
"""Those of the jobs that have forked. A pool may fork again later, from a thread that does not carry the job."""
_parents: list[object] = []
"""Never dropped: collecting a connection would roll back, over the socket or in the file that the parent uses."""


def _before() -> None:
    if scope := job_scope.get():
        _databases.update(scope.databases)
    gate.acquire()
    # A child believes for ever in whatever lock SQLite held in this process at this moment, so let neighbours finish.
    for file in _databases:
        if isinstance(file, str) and os.path.isfile(file) and not joining.lock_holders(file):
            with suppress(sqlite3.Error), closing(sqlite3.connect(file, timeout=_QUIET_PATIENCE)) as probe:
                probe.execute("BEGIN IMMEDIATE")


def _in_child() -> None:
    gate.release()
    _parents.extend([job_scope.get(), *open_work])
    write_lock.inherited.update(
        urls.identity(connection.engine) for connection, work in open_work.items() if write_lock.is_held_by(work)
    )
    for work in open_work.values():
        work.end(committed=False)
    job_scope.set(None)
    blocks.leave_all()
    tracking.forget_all()
    for engine in list(tracking.engines_seen):
        if urls.identity(engine) in _databases:
            _parents.append(engine.pool)
            engine.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=gate.release, after_in_child=_in_child)
