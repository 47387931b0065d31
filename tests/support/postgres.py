"""A throwaway Postgres from the installed binaries."""

import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import make_url

from tests.support.waiting import wait_until


def unavailable(reason):
    """CI installs everything that the tests need, so there a missing program is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def find_binaries():
    patterns = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin", "/opt/homebrew/opt/postgresql*/bin")
    folders = [folder for pattern in patterns for folder in sorted(glob.glob(pattern), reverse=True)]
    initdb = shutil.which("initdb") or shutil.which("initdb", path=os.pathsep.join(folders))
    return initdb and Path(initdb).resolve().parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def unprivileged():
    """Arguments for `subprocess`: Postgres and PgBouncer refuse to run as root."""
    return {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}


def server_folder():
    folder = Path(tempfile.mkdtemp(prefix="artisan-test-"))
    if os.geteuid() == 0:
        shutil.chown(folder, "nobody")
    return folder


class PostgresServer:
    def __init__(self, *settings):
        self.binaries = find_binaries()
        if not self.binaries:
            unavailable("Postgres is not installed, and TEST_DATABASE_URL is not set.")
        self.port = free_port()
        self.url = f"postgresql://artisan@127.0.0.1:{self.port}/postgres"
        self._settings = ("max_connections=300", "unix_socket_directories=", "listen_addresses=127.0.0.1", *settings)

    def __enter__(self):
        self._folder = server_folder()
        initdb = [self.binaries / "initdb", "-D", "data", "-U", "artisan", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--locale=C"], cwd=self._folder, check=True, capture_output=True, **unprivileged())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [self.binaries / "postgres", "-D", "data", "-p", str(self.port), *(f"-c{s}" for s in self._settings)]
        log = self._folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(command, cwd=self._folder, stdout=output, stderr=output, **unprivileged())
        wait_until(self._accepts, describe=log.read_text)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()

    def _accepts(self):
        try:
            psycopg.connect(self.url).close()
        except psycopg.OperationalError:
            return False
        return True


@contextmanager
def pgbouncer(database_url):
    """The same database behind a pooler in transaction mode."""
    program = shutil.which("pgbouncer", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin"]))
    if not program:
        unavailable("PgBouncer is not installed.")
    url, port, folder = make_url(database_url), free_port(), server_folder()
    password = f"password={url.password}" if url.password else ""
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={url.host} port={url.port or 5432} user={url.username} {password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
    )
    pooled = url.set(host="127.0.0.1", port=port).render_as_string(False)

    def accepts():
        with suppress(psycopg.OperationalError), psycopg.connect(pooled):
            return True

    with (folder / "log").open("w") as log:
        process = subprocess.Popen([program, "pgbouncer.ini"], cwd=folder, stderr=log, **unprivileged())
    try:
        wait_until(accepts, describe=(folder / "log").read_text)
        yield pooled
    finally:
        process.kill()
        process.wait()
        shutil.rmtree(folder)
