"""Random chains and batches end alike in a worker and with QUEUE_CONNECTION=sync."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import delete

from artisan_py import DB, Bus, Job, ManuallyFailedError, Queue
from tests.queue.flows.jobs import NeedsNote, seen
from tests.support.models import Note, create_tables, saved

SEEDS = range(25)


@dataclass
class Act(Job):
    """`plan` is what it does besides running: a list of (deed, plan of the job that the deed is about)."""

    text: str
    plan: list

    def handle(self):
        caught = self.caught()
        seen.append((self.text, caught and caught.exception))
        for number, (deed, plan) in enumerate(self.plan):
            other = Act(f"{self.text}.{number}", plan)
            if deed in ("prepend", "append"):
                getattr(self, f"{deed}_to_chain")(other)
            elif deed == "add":
                self.batch().add([other])
            elif deed == "cancel":
                self.batch().cancel()
            elif deed == "raise":
                raise ValueError("broken")
            else:
                getattr(self, deed)()


class Flows:
    """A worker takes members in turns, and sync runs each chain to its end. So which jobs a halt catches is the same
    only where members are single jobs, or where there is just one chain.
    """

    def __init__(self, seed, missing):
        self.chance, self.missing, self.count = random.Random(seed), missing, seed * 1000

    def plan(self, deeds, depth=2):
        chosen = [deed for deed in deeds if self.chance.random() < 0.15]
        return [[deed, self.plan(deeds, depth - 1)] for deed in chosen] if depth else []

    def jobs(self, deeds):
        jobs = []
        for _ in range(self.chance.randint(0, 5)):
            self.count += 1
            is_missing = self.chance.random() < 0.1
            jobs.append(NeedsNote(self.missing) if is_missing else Act(str(self.count), self.plan(deeds)))
        return jobs

    def chain(self, deeds=()):
        jobs = self.jobs(["prepend", "append", "delete", *deeds, "fail", "raise"])
        return Bus.chain(jobs).catch(Act(f"catch {self.count}", []))

    def batches(self):
        yield Bus.batch([self.chain(["cancel"])]).allow_failures(self.chance.random() < 0.5)
        yield Bus.batch(self.jobs(["add", "cancel", "fail", "raise"])).allow_failures(self.chance.random() < 0.5)
        yield Bus.batch([self.chain(["add"]), self.chain(), *self.jobs(["add", "append", "raise"])]).allow_failures()


@dataclass
class Callback(Job):
    text: str

    def handle(self):
        seen.append((self.text, self.caught() is not None))


def all_flows(missing):
    for seed in SEEDS:
        flows = Flows(seed, missing)
        yield flows.chain()
        link = Bus.batch(flows.jobs(["add", "cancel", "raise"])).name(f"{seed}/link").allow_failures(seed % 2 == 0)
        link.before(Callback(f"before {seed}")).finally_(Callback(f"finally {seed}"))
        yield Bus.chain([*flows.jobs([]), link, *flows.jobs(["raise"])]).catch(Callback(f"catch {seed}"))
        for number, batch in enumerate(flows.batches()):
            then, catch, finally_ = (Callback(f"{moment} {seed}/{number}") for moment in ("then", "catch", "finally"))
            yield batch.name(f"{seed}/{number}").then(then).catch(catch).finally_(finally_)


def test_flows_end_alike_in_a_worker_and_synchronously(boot, work):
    def ending(connection):
        boot(queue_connection=connection)
        create_tables()
        missing = saved(Note())
        with DB.transaction() as session:
            session.execute(delete(Note))
        seen.clear()
        for flow in all_flows(missing):
            with suppress(ValueError, ManuallyFailedError):
                flow.dispatch()
        work()
        assert Queue.size() == 0
        batches = Bus.batches(1000)
        assert all(batch.finished for batch in batches)
        return Counter(seen), {
            one.name: (one.total_jobs, one.done_jobs, one.failed_jobs, one.cancelled) for one in batches
        }

    ran, batches = ending("database")
    assert ending("sync") == (ran, batches)
    links = [name for name in batches if name.endswith("link")]
    assert (set(ran.values()), len(batches) - len(links)) == ({1}, 3 * len(SEEDS))
    assert len(links) > len(SEEDS) / 2
    # The seeds reach every ending, and jobs that were added by added jobs.
    assert len({(failed > 0, cancelled) for _, _, failed, cancelled in batches.values()}) == 4
    assert any(text.count(".") == 2 for text, _ in ran)
