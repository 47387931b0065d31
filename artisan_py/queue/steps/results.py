"""What a step or a gathered job returned, on its way into the database and back."""

from functools import partial
from typing import Any

from artisan_py import payload, runtime
from artisan_py.model.returned import NOTHING
from artisan_py.orm import models
from artisan_py.queue.run import failures
from artisan_py.queue.run.run import Run


def encode(value: object, name: str) -> str:
    return payload.encode(value, models.References(runtime.application().queue.sessions.source), name=name)


def decode(run: Run, text: str) -> Any:
    return payload.decode(text, partial(_load, run))


def for_parent(run: Run) -> str:
    """A gathered job has done its work, so a result that cannot be stored is its parent's error."""
    try:
        text = encode(run.result, "the value that handle returned")
        return runtime.application().queue.cipher.seal(text, run.handler.options.encrypted)
    except Exception as error:
        cause = failures.describe(error).message
        return NOTHING._replace(error=f"The result of {run.name} (job {run.job_id}) is lost: {cause}").dump()


def _load(run: Run, model: type, key: models.Key) -> object:
    return models.load(run.session(), model, key, run.handler.cls.with_relations)
