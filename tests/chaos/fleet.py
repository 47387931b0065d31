"""The workers, and the harm that is done to them."""

import os
import re
import signal
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress

import psycopg

from tests.support.proxy import Proxy
from tests.support.waiting import wait_until

LEASE = 3
# A worker that comes back needs a heartbeat to learn that it was taken for dead.
AFTERMATH = 3
SLOTS = (1, 40, 8)  # A loop runs one slot in its own thread, and settles many by halves.
WORKERS = len(SLOTS)
PRODUCER = "producer"
BRIEF = (0.1, 0.3)


class Fleet:
    """On Postgres, workers 0 and 1 share a host. Worker 2 is on another, and reaches the database through a proxy."""

    def __init__(self, project, server, producer, random):
        self._project, self._server, self._producer, self._random = project, server, producer, random
        self._releases = dict.fromkeys([*range(WORKERS), PRODUCER], 1)
        self._release, self._to_deploy = 1, []
        self._proxy = server and Proxy(server.port)
        # Workers start by the thousand, and would spend most of the run compiling.
        project.environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(project.root / ".bytecode")}
        self._recoveries = {}
        self._unhealthy = []
        self._all, self._retired, self._started, self._harmed = [], [], set(), set()
        self.faults = Counter()
        self.workers = [self._start(index) for index in range(WORKERS)]

    def strike(self, lightly):
        """A light fault is a spell far shorter than the lease, which is no reason to restart anything."""
        faults = {self.freeze: 4, self.stall: 1}
        if self._server:
            faults |= {self.cut_off: 2, self.read_only: 1, self.statement_timeout: 1}
        if not lightly:
            faults |= {self.kill_child: 6, self.kill_supervisor: 3, self.kill_both: 3, self.stop_twice: 2}
            faults |= {self.deploy: 4} | ({self.restart_postgres: 1, self.crash_postgres: 1} if self._server else {})
        [fault] = self._random.choices(list(faults), list(faults.values()))
        index = WORKERS - 1 if fault == self.cut_off else self._random.randrange(WORKERS)
        if fault == self.deploy:
            index = self._next_to_deploy()
        seconds = self._random.uniform(*BRIEF if lightly else (0.5, 2.5 * LEASE if self._server else 2))
        if index in self._recoveries:
            self._recoveries.pop(index).join()
        children = [] if index == PRODUCER else children_of(self.workers[index])
        if fault in (self.kill_child, self.kill_supervisor, self.kill_both, self.stop_twice):
            self._harmed.update(children)
        fault(index, children, seconds)
        self.faults[fault.__name__ + " (light)" * lightly] += 1

    def kill_child(self, index, children, seconds):
        send(children, signal.SIGKILL)

    def kill_supervisor(self, index, children, seconds):
        self.workers[index].kill()
        self.workers[index] = self._start(index)

    def kill_both(self, index, children, seconds):
        send(children, signal.SIGKILL)
        self.kill_supervisor(index, children, seconds)

    def stop_twice(self, index, children, seconds):
        self.workers[index].signal(signal.SIGTERM)
        # Signals that come very close together count as one, so keep on until it has ended.
        self.workers[index].wait_until(
            lambda: self.workers[index].signal(signal.SIGINT) or self.workers[index].returncode is not None
        )
        self.workers[index] = self._start(index)

    def deploy(self, index, children, seconds):
        """One step of a rolling deploy. The old worker finishes its jobs beside the new one."""
        self._releases[index] = self._release
        if index == PRODUCER:
            self._producer.load_release(self._release)
        else:
            self.workers[index].signal(signal.SIGTERM)
            self._retired.append(self.workers[index])
            self.workers[index] = self._start(index)

    def finish_on_newest_release(self):
        self._release = 2
        for index in range(WORKERS):
            if self._releases[index] != self._release:
                self.deploy(index, children_of(self.workers[index]), 0)

    def _next_to_deploy(self):
        """Once all have release 2, they go back to 1, and so on, each time in another order."""
        if not self._to_deploy:
            self._release = 3 - self._release
            self._to_deploy = self._random.sample(list(self._releases), len(self._releases))
        return self._to_deploy.pop()

    def freeze(self, index, children, seconds):
        pids = [self.workers[index].pid, *children]
        send(pids, signal.SIGSTOP)
        self._recover_later(index, "freeze", children, seconds, lambda: send(pids, signal.SIGCONT))

    def cut_off(self, index, children, seconds):
        retiring = [pid for worker in self._retired if worker.returncode is None for pid in worker.children()]
        self._proxy.cut()
        self._recover_later(index, "cut", children + retiring, seconds, self._proxy.mend)

    def restart_postgres(self, index, children, seconds, crash=False):
        self._wait_for_starts()
        self._server.stop(crash=crash)
        self._server.start()

    def crash_postgres(self, index, children, seconds):
        self.restart_postgres(index, children, seconds, crash=True)

    def stall(self, index, children, seconds):
        if not self._server:
            with closing(sqlite3.connect(self._project.root / "chaos.sqlite", timeout=60)) as connection:
                connection.execute("BEGIN IMMEDIATE")
                time.sleep(seconds)
            return
        # A job that waits to be cancelled can keep the lock from us. Our waiting then holds the others up as well.
        with suppress(psycopg.errors.LockNotAvailable), psycopg.connect(self._server.url) as connection:
            connection.execute(f"SET statement_timeout = 0; SET lock_timeout = {seconds * 1000:.0f}; LOCK TABLE jobs")
            time.sleep(seconds)

    def read_only(self, index, children, seconds):
        with self._setting("default_transaction_read_only", "on"):
            time.sleep(seconds)

    def statement_timeout(self, index, children, seconds):
        """The lock makes sure that statements do run into it."""
        with self._setting("statement_timeout", "100ms"):
            self.stall(index, children, seconds)

    @contextmanager
    def _setting(self, name, value):
        """For every connection, the open ones too."""

        def connect():
            return psycopg.connect(self._server.url, autocommit=True)

        def shown():
            with suppress(psycopg.errors.QueryCanceled), connect() as connection:
                return connection.execute(f"SHOW {name}").fetchone()[0]

        def change(connection, to):
            connection.execute(f"ALTER SYSTEM SET {name} = '{to}'")
            connection.execute("SELECT pg_reload_conf()")
            wait_until(lambda: shown() == to)

        self._wait_for_starts()
        usual = shown()
        with connect() as connection:
            connection.execute("SET statement_timeout = 0")
            change(connection, value)
            yield
            change(connection, usual)

    def _wait_for_starts(self):
        # A worker that cannot reach the database as it starts says so and ends.
        for worker in self.workers:
            if worker not in self._started:
                children_of(worker)
                self._started.add(worker)

    def processes(self):
        """Known by their folder, since a long run sees process ids used again."""
        found = []
        for pid in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError):
                if self._project.root.samefile(f"/proc/{pid}/cwd") and int(pid) != os.getpid():
                    found.append(pid)
        return found

    def times_logged(self, text):
        return self._errors().count(text)

    def needless_takeovers(self):
        recovered = re.findall(r"Recovered .*pid (\d+)\)", self._errors())
        # A child with a hung job is killed by its own supervisor.
        hung = [pid for file in self._project.root.glob("witness/hung-*") for pid in file.read_text().split()]
        return sorted(set(map(int, recovered)) - self._harmed - set(map(int, hung)))

    def breakdowns(self):
        """What the workers logged that no fault explains."""
        lines = (self._errors() + "".join(worker.stdout for worker in self._all)).splitlines()
        return [
            line for line in lines if re.search(r"exited with code|will be tried again|artisan_py/.*, line \d", line)
        ]

    def _errors(self):
        return "".join(worker.stderr for worker in self._all)

    def heal(self):
        while self._recoveries:
            self._recoveries.popitem()[1].join()

    def stop(self):
        """Returns the exit codes."""
        for worker in self.workers:
            children_of(worker)
            worker.signal(signal.SIGTERM)
        codes = [worker.wait() for worker in self.workers + self._retired]
        if self._proxy:
            self._proxy.close()
        return codes

    def excuses(self, overlap):
        """A frozen worker can stop nothing. One that is cut off must still stop the jobs that hold keys."""
        kinds = ("freeze",) if overlap["name"].startswith("key") else ("freeze", "cut")
        return self._server and any(
            kind in kinds and start <= overlap["at"] <= end and pids.intersection(overlap["pids"])
            for kind, pids, start, end in self._unhealthy
        )

    def _recover_later(self, index, kind, children, seconds, recover):
        now = time.monotonic()
        if seconds > max(BRIEF):
            self._harmed.update(children)
            self._unhealthy.append((kind, set(children), now, now + seconds + AFTERMATH))
        self._recoveries[index] = threading.Timer(seconds, recover)
        self._recoveries[index].start()

    def _start(self, index):
        environment = {"QUEUE_LEASE": LEASE, "RELEASE": self._releases[index]}
        if self._server and index == WORKERS - 1:
            host = self._project.root / ".other-host"
            host.mkdir(exist_ok=True)
            url = self._server.url.replace(str(self._server.port), str(self._proxy.port))
            environment |= {"TMPDIR": host, "DATABASE_URL": url}
        worker = self._project.start("queue:work", f"--concurrency={SLOTS[index]}", **environment)
        self._all.append(worker)
        return worker


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def children_of(worker):
    # Looking starts a process, which must not take the CPU from the worker that is waited for.
    return worker.wait_until(lambda: (hears_signals(worker) and worker.children()) or time.sleep(0.1), 60)


def hears_signals(worker):
    """A supervisor starts its first child while it is still loading, and a SIGTERM would then simply end it."""
    with open(f"/proc/{worker.pid}/status") as status:
        caught = next(line for line in status if line.startswith("SigCgt:"))
    return int(caught.split()[1], 16) >> (signal.SIGTERM - 1) & 1
