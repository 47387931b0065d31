"""Jobs and events for the tests of steps."""

from dataclasses import dataclass

from artisan_py import DB, Dispatchable, Job, Queue, ShouldWakeJobs, Steps
from tests.support.models import Note

seen = []
broken = set()
scripts = {}
DAY = 86400


@dataclass
class Paid(Dispatchable, ShouldWakeJobs):
    order: object
    amount: int = 0

    def wake_id(self):
        return self.order


class PaidInCash(Paid):
    pass


class Ping(Paid):
    wake_for = 600


@dataclass
class Scripted(Job):
    """Does what `scripts` has under its name."""

    script: str

    def handle(self, steps: Steps):
        return scripts[self.script](steps, self)


class AsyncScripted(Scripted):
    async def handle(self, steps: Steps):
        return await scripts[self.script](steps, self)


@dataclass
class Double(Job):
    number: int

    def handle(self):
        if self.number in broken:
            raise ValueError(f"{self.number} is broken")
        seen.append(self.number)
        return 2 * self.number


class Elsewhere(Double):
    queue = "elsewhere"


def scripted(function, kind=Scripted):
    scripts[function.__name__] = function
    return kind(function.__name__)


def start(function, kind=Scripted, **options):
    return scripted(function, kind).dispatch(**options)


def do(what):
    if what in broken:
        raise ValueError(f"{what} is broken")
    seen.append(what)
    return what


def write(title):
    DB.session().add(note := Note(title=title))
    return note


def error_of(job_id):
    status = Queue.find(job_id)
    assert status.state == "failed"
    return status.error
