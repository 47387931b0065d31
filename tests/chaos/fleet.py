"""The workers, and the harm that is done to them."""

import os
import re
import signal
import threading
import time
from collections import Counter
from contextlib import suppress

import psycopg

from tests.support.proxy import Proxy

LEASE = 3
# A worker that comes back needs a heartbeat to learn that it was taken for dead.
AFTERMATH = 3
SLOTS = (1, 40, 8)  # A loop runs one slot in its own thread, and settles many by halves.
WORKERS = len(SLOTS)


class Fleet:
    """On Postgres, workers 0 and 1 share a host. Worker 2 is on another, and reaches the database through a proxy."""

    def __init__(self, project, server, random):
        self._project, self._server, self._random = project, server, random
        self._proxy = server and Proxy(server.port)
        self._recoveries = {}
        self._unhealthy = []
        self._all, self._harmed = [], set()
        self.pids = set()
        self.faults = Counter()
        self.workers = [self._start(index) for index in range(WORKERS)]

    def strike(self):
        faults = {self.kill_child: 6, self.kill_supervisor: 3, self.kill_both: 3, self.stop_twice: 2, self.freeze: 4}
        if self._server:
            faults |= {self.restart_postgres: 1, self.crash_postgres: 1, self.cut_off: 2, self.stall: 1}
        [fault] = self._random.choices(list(faults), list(faults.values()))
        index = WORKERS - 1 if fault == self.cut_off else self._random.randrange(WORKERS)
        seconds = self._random.uniform(0.5, 2.5 * LEASE if self._server else 2)
        if index in self._recoveries:
            self._recoveries.pop(index).join()
        children = self.workers[index].wait_until(self.workers[index].children, 60)
        self.pids.update(children)
        if fault not in (self.stall, self.restart_postgres, self.crash_postgres):
            self._harmed.update(children)
        fault(index, children, seconds)
        self.faults[fault.__name__] += 1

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

    def freeze(self, index, children, seconds):
        pids = [self.workers[index].pid, *children]
        send(pids, signal.SIGSTOP)
        self._recover_later(index, "freeze", children, seconds, lambda: send(pids, signal.SIGCONT))

    def cut_off(self, index, children, seconds):
        self._proxy.cut()
        self._recover_later(index, "cut", children, seconds, self._proxy.mend)

    def restart_postgres(self, index, children, seconds, crash=False):
        # A worker that cannot reach the database as it starts says so and ends.
        for worker in self.workers:
            worker.wait_until(worker.children, 60)
        self._server.stop(crash=crash)
        self._server.start()

    def crash_postgres(self, index, children, seconds):
        self.restart_postgres(index, children, seconds, crash=True)

    def stall(self, index, children, seconds):
        with psycopg.connect(self._server.url) as connection:
            connection.execute("LOCK TABLE jobs")
            connection.execute("SELECT pg_sleep(%s)", [seconds])

    def needless_takeovers(self):
        recovered = re.findall(r"Recovered .*pid (\d+)\)", self._errors())
        return sorted(set(map(int, recovered)) - self._harmed)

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
            self.pids.update(worker.wait_until(worker.children))
            worker.signal(signal.SIGTERM)
        codes = [worker.wait() for worker in self.workers]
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
        self._unhealthy.append((kind, set(children), now, now + seconds + AFTERMATH))
        self._recoveries[index] = threading.Timer(seconds, recover)
        self._recoveries[index].start()

    def _start(self, index):
        environment = {"QUEUE_LEASE": LEASE}
        if self._server and index == WORKERS - 1:
            host = self._project.root / ".other-host"
            host.mkdir(exist_ok=True)
            url = self._server.url.replace(str(self._server.port), str(self._proxy.port))
            environment |= {"TMPDIR": host, "DATABASE_URL": url}
        worker = self._project.start("queue:work", f"--concurrency={SLOTS[index]}", **environment)
        self.pids.add(worker.pid)
        self._all.append(worker)
        return worker


def send(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
