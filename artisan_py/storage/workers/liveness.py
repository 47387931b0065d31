"""Proof that a worker on this host is dead: the operating system has dropped its lock on a file.

The files are empty SQLite databases, whose locking works alike on every system and is not inherited by children.
"""

import getpass
import os
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from artisan_py.errors import ConfigurationError
from artisan_py.storage.database import Database

_OLD_AFTER = 86_400


class LifeLocks:
    def __init__(self, database: Database) -> None:
        # Beside the database if possible, so that containers which share it also share the proof.
        self._folder = database.backend.liveness_folder() or _temporary_folder()

    def hold(self, worker_id: int) -> sqlite3.Connection:
        """Keep the worker alive in everyone's eyes until the result is closed. Several processes may do so."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = sqlite3.connect(self._path(worker_id), isolation_level=None, check_same_thread=False, timeout=30)
        except (OSError, sqlite3.Error) as error:
            raise ConfigurationError(f"A worker needs to create a lock file in {self._folder}: {error}.") from None
        lock.execute("BEGIN")
        lock.execute("SELECT count(*) FROM sqlite_master").fetchall()
        return lock

    def probe(self, worker_id: int) -> Literal["alive", "dead", "unknown"]:
        """There is no telling for a worker on another host, or whose file somebody has deleted."""
        path = self._path(worker_id)
        if not os.path.exists(path):
            return "unknown"
        try:
            with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA journal_mode=OFF")
                # A write is needed: on a file that this user may only read, BEGIN EXCLUSIVE succeeds without a lock.
                probe.executescript("BEGIN EXCLUSIVE; PRAGMA user_version=1; ROLLBACK")
        except sqlite3.Error:
            return "alive"
        return "dead"

    def remove(self, worker_id: int) -> None:
        with suppress(OSError):
            for file in self._folder.glob(f"{worker_id}.*"):  # with its notes about the write lock
                file.unlink()

    def prune(self) -> None:
        """Remove the old files of dead workers that another host has struck off."""
        with suppress(OSError, ValueError):
            for file in self._folder.glob("*.lock"):
                if time.time() - file.stat().st_mtime > _OLD_AFTER and self.probe(int(file.stem)) == "dead":
                    file.unlink()

    def _path(self, worker_id: int) -> Path:
        return self._folder / f"{worker_id}.lock"


def _temporary_folder() -> Path:
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    return Path(tempfile.gettempdir(), f"artisan-py-workers-{user}")
