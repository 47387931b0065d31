"""Dispatches the jobs, and remembers what each must leave behind."""

import importlib
import os
import sys

from artisan_py import DB, Bus, Queue

KEYS = 12
WEIGHTS = {
    "plain": 50,
    "key": 20,
    "unique": 5,
    "chain": 2,
    "batch": 1,
    "parent": 8,
    "gather": 4,
    "release": 6,
    "hang": 1,
    "steps": 5,
}


class Producer:
    def __init__(self, jobs, folder, random, has_one_writer):
        self._jobs, self._folder, self._random, self._has_one_writer = jobs, folder, random, has_one_writer
        self._to_cancel, self._to_approve = {}, []
        self.count = 0
        self.increments = 0
        self.parts = {"parent": {}, "gather": {}, "hang": {}, "release": {}, "steps": {}}
        """The traces that each job of a kind must leave, by its number."""
        self.doomed = {}
        """The exception that each hung job must fail with, by its id."""
        self.load_release(1)
        with DB.transaction() as session:
            self._counters = [jobs.Counter() for _ in range(KEYS)]
            session.add_all(self._counters)

    def load_release(self, release):
        os.environ["RELEASE"] = str(release)
        sys.modules.pop("app.releases", None)
        self._release = importlib.import_module("app.releases")

    def dispatch_until(self, total):
        with DB.transaction():
            while self.count < total:
                [kind] = self._random.choices(list(WEIGHTS), list(WEIGHTS.values()))
                getattr(self, f"_dispatch_{kind}")()

    def cancel_hung(self):
        """Only once they have written and dispatched."""
        for number in list(self._to_cancel):
            if (self._folder / f"witness/hung-{number}").exists():
                Queue.cancel(self._to_cancel.pop(number))

    def approve_some(self):
        """From outside a job, each in a transaction of its own."""
        while self._to_approve:
            with DB.transaction():
                self._jobs.Approved(self._to_approve[-1], "the producer").dispatch()
            self._to_approve.pop()

    def _dispatch_plain(self):
        plain = [self._jobs.Write, self._jobs.WriteEarly, self._jobs.WriteAsync, self._jobs.WriteAtSecondTry]
        self._job(self._random.choices(plain, [10, 4, 5, 1])[0]).dispatch()

    def _dispatch_key(self):
        self._increment().dispatch()

    def _dispatch_unique(self):
        Queue.bulk([self._job(self._jobs.WriteUnique)] * 3)

    def _dispatch_chain(self):
        Bus.chain([self._job(self._jobs.Write), self._increment(), self._job(self._jobs.WriteAsync)]).dispatch()

    def _dispatch_batch(self):
        write = self._jobs.Write
        members = [self._job(write) for _ in range(8)] + [self._increment()]
        Bus.batch(members).allow_failures().then(self._job(write)).finally_(self._job(write)).dispatch()

    def _dispatch_parent(self):
        self._job(self._jobs.Parent, self._random.random() < 0.3).dispatch()
        self.parts["parent"][self.count] = ["before", "after"]

    def _dispatch_gather(self):
        raising = self._random.randrange(3)
        self._job(self._jobs.Gather, raising).dispatch()
        kept = {0, 1, 2} - {raising}
        self.parts["gather"][self.count] = [f"{what} {task}" for task in kept for what in ("task", "child of task")]

    def _dispatch_steps(self):
        self._job(self._random.choice([self._jobs.WithSteps, self._jobs.WithAsyncSteps])).dispatch()
        number, by = self.count, self._random.choice(["a job", "the producer"])
        if by == "a job":
            self._job(self._jobs.Approve, number).dispatch()
        else:
            self._to_approve.append(number)
        parts = [f"part {part}" for part in range(3)]
        self.parts["steps"][number] = ["first step", "child of a step", *parts, f"{', '.join(parts)}, approved by {by}"]

    def _dispatch_release(self):
        release = self._release
        if release.RELEASE == 1:
            job, parts = self._job(release.Purge), ["purged"]
        elif self._random.random() < 0.5:
            job, parts = self._job(release.Purge, True), ["spared"]
        else:
            job, parts = self._job(release.Archive), []
        job.dispatch()
        self.parts["release"][self.count] = parts

    def _dispatch_hang(self):
        self.count += 1
        kind, is_cancelled = self._random.choice([self._jobs.Hang, self._jobs.HangAsync]), self._random.random() < 0.5
        # A cancellation would wait for the write lock of the job that it is to stop.
        flushes = not (is_cancelled and self._has_one_writer)
        job_id = kind(self.count, 60 if is_cancelled else 0.3, flushes).dispatch()
        self.parts["hang"][self.count] = []
        self.doomed[job_id] = "JobCancelledError" if is_cancelled else "JobTimeoutError"
        if is_cancelled:
            self._to_cancel[self.count] = job_id

    def _job(self, kind, *arguments):
        self.count += 1
        return kind(self.count, 1 if self._random.random() < 0.005 else self._random.uniform(0, 0.06), *arguments)

    def _increment(self):
        self.increments += 1
        counter = self._random.choice(self._counters)
        if self._random.random() < 0.25:
            return self._job(self._jobs.IncrementWithTwoKeys, counter, self._random.randrange(KEYS))
        return self._job(self._jobs.Increment, counter)
