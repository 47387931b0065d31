"""For work that is put off, such as a deferred event, and must still belong to the `DB` block in which it arose."""

from collections.abc import Callable

from sqlalchemy.orm import Session

from artisan_py.orm import joining
from artisan_py.orm.transactions import work_of

Resume = Callable[[Callable[[], object]], object]


def remember_block() -> Resume:
    """The result runs a function in the block's transaction, or after its commit, but not after its rollback."""
    target, blocks = joining.enclosing_block(), joining.enclosing_blocks()
    if target is None:
        return lambda function: function()
    session = target if isinstance(target, Session) else None
    work = work_of(joining.Caller(session, joining.binds_of(target)[0], implicit=False).begun_connection())

    def resume(function: Callable[[], object]) -> None:
        if any(block.has_raised for block in blocks):
            return
        if work.open:
            with joining.block(target):
                function()
        elif work.committed:
            function()

    return resume
