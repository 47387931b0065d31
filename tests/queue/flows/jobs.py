"""Jobs for the tests of chains and batches."""

from dataclasses import dataclass

from sqlalchemy import func, select

from artisan_py import DB, Job, ShouldBeUnique, WithoutOverlapping, runtime
from tests.support.models import Note

seen = []
broken = set()
actions = {}


@dataclass
class Step(Job):
    """Does what `actions` has for its text, and raises while its text is in `broken`."""

    text: str

    def handle(self):
        if self.text in actions:
            actions[self.text](self)
        if self.text in broken:
            raise ValueError(f"{self.text} is broken")
        seen.append(self.text)


class UniqueStep(Step, ShouldBeUnique):
    pass


class KeyedStep(Step):
    def middleware(self):
        return [WithoutOverlapping("key")]


@dataclass
class NeedsNote(Job):
    note: Note
    delete_when_missing_models = True

    def handle(self):
        seen.append("note")


def steps(texts):
    return [Step(text) for text in texts]


def write_note(title):
    DB.session().add(Note(title=title))
    DB.session().flush()


def failed_jobs():
    return runtime.application().monitor.control


def rows(table):
    database = runtime.application().database
    counting = select(func.count()).select_from(getattr(database.tables, table))
    return database.read(lambda connection: connection.scalar(counting))


def counts(batch):
    batch = batch.fresh()
    return batch.total_jobs, batch.pending_jobs, batch.failed_jobs


def ends(batch):
    batch = batch.fresh()
    return batch.done_jobs, batch.failed_jobs, batch.skipped_jobs


def left_after_pruning():
    failed_jobs().prune_batches(0)
    return rows("job_batches") + rows("skipped_jobs") + rows("job_links")


def with_callbacks(pending):
    return pending.then(Step("then")).catch(Step("catch")).finally_(Step("finally"))
