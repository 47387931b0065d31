"""A job's steps, for people."""

from sqlalchemy import Connection, case, func, null, select

from artisan_py.model.steps import ChildState, Step
from artisan_py.storage.database import Database

MOST_LISTED = 200
_LONGEST_RESULT = 64 << 10
_MOST_NAMED = 10


def last_steps(database: Database, job_id: int) -> list[tuple[Step, bool]]:
    """Oldest first, each with whether its result is left out for its size."""
    steps = database.tables.job_steps
    is_large = func.length(steps.c.result) > _LONGEST_RESULT
    columns = (
        case((is_large, null()), else_=steps.c[name]) if name == "result" else steps.c[name] for name in Step._fields
    )
    listing = select(*columns, is_large).where(steps.c.job_id == job_id).order_by(steps.c.position.desc())
    rows = database.read(lambda connection: connection.execute(listing.limit(MOST_LISTED)).all())
    return [(Step._make(row[:-1]), bool(row[-1])) for row in reversed(rows)]


def pending_children(database: Database, job_id: int, step: Step) -> tuple[int, tuple[int, ...]]:
    """How many of the jobs that the step has gathered have not ended, and the first of them."""
    children = database.tables.gathered_jobs.c
    is_pending = children.job_id == job_id, children.step == step.position, children.state == ChildState.PENDING

    def read(connection: Connection) -> tuple[int, tuple[int, ...]]:
        first = select(children.child_id).where(*is_pending).order_by(children.position).limit(_MOST_NAMED)
        return connection.scalar(select(func.count()).where(*is_pending)) or 0, tuple(connection.scalars(first))

    return database.read(read)
