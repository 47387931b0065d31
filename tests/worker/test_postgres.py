import importlib
import signal
import socket
import threading
from contextlib import suppress

import psycopg
import pytest
from sqlalchemy import func, make_url, select

from artisan_py import DB, DatabaseUnavailableError, Queue
from artisan_py.storage.backends.statements import Prepared
from tests.conftest import migrate, new_postgres_database
from tests.support.postgres import PostgresServer

pytestmark = pytest.mark.only("postgres")


class TestRestarts:
    @pytest.fixture
    def server(self):
        with PostgresServer("fsync=off") as server:
            yield server

    @pytest.fixture
    def database_url(self, dialect, server, tmp_path):
        migrate(server.url, tmp_path)
        return server.url

    def test_a_worker_carries_on_when_idle_in_a_job_and_settling(self, server, project, probes, no_polling):
        worker = project.start("queue:work", "--sleep=600", "--concurrency=2")
        probes.Probe("before").dispatch()
        worker.wait_for_output("DONE")

        server.stop()
        worker.wait_for_output("keeps trying")
        server.start()
        worker.wait_for_output("is back")
        for count in (2, 3, 4):
            probes.Probe("after").dispatch()
            worker.wait_for_output("DONE", count)
        Queue.bulk([probes.Probe("settling", "wait"), probes.Probe("writing", "write", "wait")])
        worker.wait_until(lambda: probes.marks("settling") and probes.marks("writing-wrote"))

        server.stop(crash=True)
        probes.open_gate()
        worker.wait_until(lambda: probes.marks("settling-end") and probes.marks("writing-end"))
        worker.wait_for_output("keeps trying", 2)
        server.start()
        worker.wait_for_output("DONE", 6)
        assert (len(probes.marks("settling")), probes.writes(), Queue.size()) == (1, ["writing"], 0)
        assert "FAIL" not in worker.stdout
        assert len([line for line in worker.stderr.splitlines() if line.strip()]) == 4

        server.stop()
        worker.wait_for_output("keeps trying", 3)
        server.start()
        worker.signal(signal.SIGTERM)
        assert worker.wait() == 0


class Proxy:
    """Passes TCP on to the test's server until it is cut, and then holds everything back."""

    def __init__(self, url):
        self._target = url.host, url.port or 5432
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.set(host="127.0.0.1", port=self._listener.getsockname()[1]).render_as_string(False)
        self.connected = threading.Event()
        self.connected.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.connected.set()
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.create_connection(self._target)
                for ends in ((client, server), (server, client)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, sink):
        with suppress(OSError), source:
            while (data := source.recv(65536), self.connected.wait())[0]:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def proxy(database_url):
    proxy = Proxy(make_url(database_url))
    yield proxy
    proxy.close()


def test_a_worker_that_is_cut_off_stops_a_job_that_holds_a_key_before_the_takeover(project, probes, proxy, other_host):
    probes.Probe("job", "note_survivors", "sleep_once", key="k").dispatch()
    cut_off = project.start("queue:work", QUEUE_LEASE=2, DATABASE_URL=proxy.url)
    cut_off.wait_until(lambda: probes.marks("job"))
    proxy.connected.clear()
    assert project.start("queue:work", "--max-jobs=1", QUEUE_LEASE=1, **other_host).wait() == 0
    assert (len(probes.marks("job-end")), probes.marks("survivor")) == (1, [])
    proxy.connected.set()
    probes.Probe("next").dispatch()
    cut_off.wait_for_output("DONE")
    assert cut_off.stderr.count("a job that held a key was stopped") == 1


def test_everything_works_through_pgbouncer_in_transaction_mode(project, probes, pooled_url, workers):
    worker = project.start("queue:work", "--concurrency=4", "--sleep=600", DATABASE_URL=pooled_url)
    worker.wait_until(workers)
    project.python(
        """
        from app.jobs.probes import AsyncProbe, Probe
        for number in range(10):
            Probe("plain", "write").dispatch()
            Probe("keyed", "write", key="k").dispatch()
            AsyncProbe("async", "write").dispatch()
            Probe("idle").dispatch()
        Probe("failing", "write", "raise_error", tries=2).dispatch()
        """,
        DATABASE_URL=pooled_url,
    )
    worker.wait_until(lambda: Queue.size() == 0)
    worker.signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert probes.writes() == ["async"] * 10 + ["keyed"] * 10 + ["plain"] * 10
    assert [worker.stdout.count(word) for word in ("RUNNING", "DONE", "RETRY", "FAIL")] == [42, 40, 1, 1]
    assert "WARN" not in worker.stderr
    with psycopg.connect(pooled_url) as connection:
        for _ in range(3):
            assert connection.execute("SHOW enable_seqscan").fetchone() == ("on",)
            connection.commit()


def test_a_host_whose_clock_is_a_day_ahead_harms_nobody(project, probes, stored, other_host, tmp_path):
    (tmp_path / "other-host" / "sitecustomize.py").write_text(
        "import datetime, time\n"
        "time.time = lambda real=time.time: real() + 86_400\n"
        "class Wrong(datetime.datetime):\n"
        "    now = classmethod(lambda cls, tz=None: cls.fromtimestamp(time.time(), tz))\n"
        "datetime.datetime = Wrong\n"
    )
    probes.Probe("long", "wait").dispatch()
    healthy = project.start("queue:work", QUEUE_LEASE=2)
    healthy.wait_until(lambda: probes.marks("long"))
    delayed = probes.Probe("delayed").dispatch(delay=600)
    retried = probes.Probe("retried", "raise_error", tries=2, backoff=600).dispatch()
    probes.Probe("slow", "sleep", seconds=1.5).dispatch()
    wrong = project.run("queue:work", "--stop-when-empty", QUEUE_LEASE=1, PYTHONPATH=other_host["TMPDIR"], **other_host)
    assert "Recovered" not in wrong.stderr + healthy.stderr
    assert [len(probes.marks(label)) for label in ("long", "delayed", "retried", "slow")] == [1, 0, 1, 1]
    for job in map(stored, (delayed, retried)):
        assert 500 < job.available_at - job.now <= 600


def test_a_server_that_rounds_floats_loses_no_claim_token(project, probes, database_url):
    probes.execute(f"ALTER DATABASE {make_url(database_url).database} SET extra_float_digits = 0")
    probes.Probe("job", "exit", key="key").dispatch()
    project.run("queue:work", "--stop-when-empty")
    assert (len(probes.marks("job")), len(probes.marks("job-JobCrashedError")), Queue.size()) == (3, 1, 0)


@pytest.mark.parametrize("encoding", ["LATIN1", "SQL_ASCII"])
def test_a_database_that_cannot_store_every_character_is_refused(project, postgres_server_url, encoding):
    with new_postgres_database(postgres_server_url, "template0", f"ENCODING {encoding} LOCALE 'C'") as url:
        migrating = project.start("migrate", DATABASE_URL=url)
        assert migrating.wait() == 1
    assert f"has the encoding {encoding}" in " ".join(migrating.stderr.split())


def test_the_clients_encoding_does_not_limit_what_is_stored(project, probes):
    probes.Probe("job", key="☃").dispatch(queue="☃")
    project.run("queue:work", "--stop-when-empty", "--queue=☃", PGCLIENTENCODING="LATIN1")
    assert len(probes.marks("job-end")) == 1


def test_a_connection_that_breaks_under_a_prepared_statement_is_dropped_quietly(app, caplog):
    breaking = Prepared(select(func.pg_terminate_backend(func.pg_backend_pid())))
    with pytest.raises(DatabaseUnavailableError):
        app.database.read(lambda connection: breaking.ask(connection))
    assert (Queue.size(), caplog.records) == (0, [])


RENAMING = """
    from dataclasses import dataclass

    from sqlalchemy import text
    from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

    from artisan_py import Job

    class Base(DeclarativeBase): ...

    class Item(Base):
        __tablename__ = "items"
        id: Mapped[int] = mapped_column(primary_key=True)
        name: Mapped[str]

    @dataclass
    class Rename(Job):
        item: Item
        queries: bool
        timeout = 600

        def handle(self, session: Session):
            if self.queries:
                session.execute(text("SELECT 1"))
            self.item.name = "new"
"""


@pytest.mark.parametrize("queries", [False, True])
def test_cancel_stops_a_job_whose_last_commit_waits_for_a_row_lock(app, project, committed, queries):
    project.write("app/jobs/renaming.py", RENAMING)
    renaming = importlib.import_module("app.jobs.renaming")
    renaming.Base.metadata.create_all(DB.engine())
    with DB.transaction() as session:
        session.add(item := renaming.Item(id=1, name="old"))
    job_id = renaming.Rename(item, queries).dispatch()
    with psycopg.connect(project.database_url) as holder:
        holder.execute("SELECT 1 FROM items FOR UPDATE")
        worker = project.start("queue:work", QUEUE_LEASE=2)
        waiting = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
        worker.wait_until(lambda: committed(waiting))
        assert Queue.cancel(job_id)
        worker.wait_for_output("CANCELLED")
    worker.wait_until(lambda: Queue.find(job_id).state == "cancelled")
    assert committed("SELECT name FROM items FOR UPDATE") == ["old"]
