"""What a button asks before it changes jobs. Each question counts the jobs that the answer will touch."""

import re
from collections.abc import Callable
from typing import NamedTuple

from starlette.exceptions import HTTPException

from artisan_py.dashboard import parameters
from artisan_py.model.job import LARGEST_ID
from artisan_py.model.states import QUEUED
from artisan_py.monitor import Impact, Monitor
from artisan_py.payload import display_name
from artisan_py.wording import counted, duration

Form = dict[str, str]


class Question(NamedTuple):
    title: str
    verb: str
    impact: Impact
    consequences: list[str]


def cancel(monitor: Monitor, form: Form) -> Question | None:
    job = monitor.jobs.find(job_id(form))
    if not job or job.state not in QUEUED:
        return None
    impact = monitor.impact.of_cancelling(job)
    said = ["It is stopped, and what it has not committed is rolled back."] if job.state == "running" else []
    kept = monitor.history_seconds
    said += [f"It can be retried for {duration(kept)}." if kept else "History is off, so it is deleted for good."]
    said += _if(impact.gathered, "gathered job", "It takes {} along.")
    said += _if(impact.members, "other job", "Its batch is cancelled with it, which skips {}.")
    said += _if(impact.links, "later link", "Its chain stops, so {} will not run.")
    return Question(f"Cancel {display_name(job.name)} #{job.id}?", "Cancel", impact, said)


def retry(monitor: Monitor, form: Form) -> Question | None:
    ids, selectors = chosen(form)
    impact = monitor.impact.of_retrying(ids, **selectors)
    said = _if(impact.jobs, "job", "This queues {} again, with fresh tries.")
    said += _if(impact.gathered, "gathered job", "{} will run again too.")
    said += _if(impact.links, "later link", "{} will follow.")
    return Question(f"Retry {_subject(form)}?", "Retry", impact, said) if impact.jobs else None


def forget(monitor: Monitor, form: Form) -> Question | None:
    ids, selectors = chosen(form)
    impact = monitor.impact.of_forgetting(ids, **selectors)
    said = _if(impact.jobs, "job", "This deletes {} for good.")
    said += _if(impact.links, "later link", "It also deletes {}, which can then never run.")
    return Question(f"Forget {_subject(form)}?", "Forget", impact, said) if impact.jobs else None


def cancel_batch(monitor: Monitor, form: Form) -> Question | None:
    batch = monitor.batch_details(field(form, "batch"))
    if not batch or batch.row.cancelled_at or batch.row.finished_at:
        return None
    impact = monitor.impact.of_cancelling_batch(batch)
    said = [
        f"This skips {counted(impact.jobs, 'job')}, until the batch is retried. Those that are running will finish."
    ]
    said += _if(impact.links, "later link", "Its chain stops, so {} will not run.")
    return Question(f"Cancel the batch [{batch.row.name or batch.row.id}]?", "Cancel", impact, said)


def retry_batch(monitor: Monitor, form: Form) -> Question | None:
    if not (batch := monitor.batch_details(field(form, "batch"))):
        return None
    impact = monitor.impact.of_retrying_batch(batch)
    said = ["This lifts the batch's cancellation."] if batch.row.cancelled_at else []
    said += _if(impact.jobs, "failed job", "{} will run again.")
    said += _if(impact.members, "skipped job", "{} will run.")
    said += _if(impact.gathered, "gathered job", "{} will run again too.")
    said += _if(impact.links, "later link", "{} will follow.")
    return Question(f"Retry the batch [{batch.row.name or batch.row.id}]?", "Retry", impact, said) if said else None


BY_ACTION: dict[str, Callable[[Monitor, Form], Question | None]] = {
    ask.__name__: ask for ask in (cancel, retry, forget, cancel_batch, retry_batch)
}
"""Each gives None if there is nothing left to do."""


def field(form: Form, name: str) -> str:
    if name not in form:
        raise HTTPException(400, f"The form has no [{name}].")
    return form[name]


def number(form: Form, name: str) -> int:
    if (given := parameters.number(field(form, name))) is None or given > LARGEST_ID:
        raise HTTPException(400, f"[{name}] must be a whole number.")
    return given


def job_id(form: Form) -> int:
    return number(form, "job")


def chosen(form: Form) -> tuple[list[int] | None, dict[str, str | None]]:
    """One job's id, or a group's selectors. A form that names neither must never mean every job."""
    if "job" in form:
        return [job_id(form)], {}
    if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,20})?", form.get("until", "0")):
        raise HTTPException(400, "[until] must be a number of seconds.")
    return None, {"name": field(form, "name"), "exception": field(form, "exception"), "until": form.get("until")}


def _subject(form: Form) -> str:
    if "job" in form:
        return f"job {job_id(form)}"
    return f"the {display_name(form['name'])} jobs that failed with {form['exception']}"


def _if(count: int, noun: str, sentence: str) -> list[str]:
    return [sentence.format(counted(count, noun))] if count else []
