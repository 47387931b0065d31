"""SQLite's one write lock on the application's connections: who holds it, and taking it without a hopeless wait."""

import math
import sqlite3
import threading
import time
from collections import defaultdict
from contextlib import closing, suppress
from typing import Any
from weakref import WeakKeyDictionary, ref

from sqlalchemy import Connection

from artisan_py import bridge
from artisan_py.errors import DispatchError
from artisan_py.model.scope import job_scope, off_the_clock
from artisan_py.orm import internals
from artisan_py.orm.caller import tracking
from artisan_py.orm.caller.transactions import Work, current_visit, driver_of, open_work, work_of
from artisan_py.orm.fair_lock import FairLock
from artisan_py.orm.open_results import OpenResult
from artisan_py.storage.backends import urls
from artisan_py.storage.backends.sqlite import write_lock

_PARENT_PATIENCE = 10.0
_QUEUE_PATIENCE = 30
_MOST_STATEMENTS = 2000
_RESULTS = "artisan_results"

# SQLite's own waiting is by sleeping and trying again, in which many jobs of one process starve each other.
_queues: defaultdict[object, FairLock] = defaultdict(FairLock)
_turns: WeakKeyDictionary[Work, FairLock] = WeakKeyDictionary()
_writing_statements: dict[str, bool] = {}
queue_databases: set[object] = set()
inherited: set[object] = set()
"""The databases whose lock this process's parent held as it forked. SQLite here believes that it still does."""


def is_open(work: Work) -> bool:
    """Whether the transaction has begun in SQLite itself, and so holds a snapshot or the lock."""
    connection = work.live_connection() if work.is_sqlite else None
    try:
        return connection is not None and bool(driver_of(connection).in_transaction)
    except (sqlite3.ProgrammingError, ValueError):
        return False  # Another task's connection, which its timeout is closing. SQLAlchemy learns of that last.


def is_held_by(work: Work) -> bool:
    """As far as is known without trying."""
    return is_open(work) and (work.locked_at < math.inf or work.has_writes())


def try_in_snapshot(work: Work) -> bool:
    """Take the lock in a transaction that has begun, or find that it has it. False if its snapshot is out of date."""
    if (connection := work.live_connection()) and not is_held_by(work):
        with (
            suppress(connection.dialect.loaded_dbapi.OperationalError),
            closing(connection.connection.cursor()) as cursor,
        ):
            cursor.execute("PRAGMA incremental_vacuum(1)")  # It needs the lock, and changes no row.
            cursor.fetchall()
            work.locked_at = time.monotonic()
    return is_held_by(work)


def commit_underneath(work: Work) -> None:
    end_underneath(work, "COMMIT")


def end_underneath(work: Work, ending: str) -> None:
    """End what we alone have written in the caller's transaction, and leave it its savepoints and a snapshot."""
    if is_open(work) and (connection := work.live_connection()):
        savepoints = [f"SAVEPOINT {name}" for name in internals.savepoint_names(connection)]
        _send(connection, ending, "BEGIN", *savepoints, "PRAGMA schema_version")
        work.locked_at = math.inf
        work.forget_writes()


def take(connection: Connection) -> None:
    work, database = work_of(connection), urls.identity(connection.engine)

    def before_waiting() -> None:
        _let_go_of_results(connection)
        refuse_hopeless_wait(database)

    if is_held_by(work):
        return
    if work.is_jobs and is_open(work):
        # The driver begins each transaction by itself, and could not write once another had committed.
        _send(connection, "COMMIT")
    if not is_open(work):
        scope = job_scope.get()
        if scope and work.session and work.session() is scope.opened_session:
            _queue_up(work, database)
        write_lock.take_write_lock(connection, before_waiting)
        work.locked_at, work.user = time.monotonic(), current_visit()
        names, work.unsent_savepoints = work.unsent_savepoints, ()
        _send(connection, *(f"SAVEPOINT {name}" for name in names))


def give_turn_back(work: Work) -> None:
    """Let the next job of this process try for the lock. Only the first call counts."""
    if turn := _turns.pop(work, None):
        turn.give_back()


def watch_result(connection: Connection, context: Any) -> None:
    """For a query whose rows may still be read as the connection comes to write."""
    context.cursor = result = OpenResult(context.cursor)
    earlier = map(ref, _open_results(connection)) if hasattr(connection, _RESULTS) else ()
    setattr(connection, _RESULTS, (ref(result), *earlier))


def before_unmanaged_statement(connection: Connection, statement: str, parameters: Any, context: Any) -> None:
    """We have committed beside this connection, which must not fail its next write."""
    if _open_results(connection) and ((context and context.is_crud) or _writes(connection, statement, parameters)):
        _let_go_of_results(connection)


def before_statement(connection: Connection, statement: str, parameters: Any, context: Any) -> str:
    """Take the lock ahead of the first write, since a transaction that has read fails at once if it must wait."""
    work = work_of(connection)
    if work.locked_at < math.inf:
        return statement
    if work.lent_at and _is_put_off(work, statement):
        return ""
    if statement[:5].lower() == "begin":
        # Many applications send this as each transaction opens. It could not write once another had committed.
        if _writes(connection, statement, ()):
            take(connection)
        return ""
    # SQLite has no FOR UPDATE, for which the lock stands in. A savepoint outside a transaction would commit by itself.
    locks = internals.locks_rows(getattr(context, "invoked_statement", None)) or statement[:9].lower() == "savepoint"
    if locks or (context and context.is_crud) or _writes(connection, statement, parameters):
        take(connection)
    return statement


def refuse_hopeless_wait(database: object) -> None:
    """Raise if the lock's holder is this very caller, or is likely to be waiting for it."""
    if database in inherited:
        raise DispatchError(
            "This process was forked while its parent held SQLite's write lock, and can never take it. "
            "Start processes before the job writes, or commit the job's session first."
        )
    visit, blocks_loop = current_visit(), bridge.current_task() is not None
    for reference in open_work.keyrefs():
        connection = reference()
        work = open_work.get(connection) if connection else None
        if not (
            connection and work and work.user and urls.identity(connection.engine) == database and is_held_by(work)
        ):
            continue
        if blocks_loop and work.user.thread == visit.thread and not bridge.can_suspend():
            raise DispatchError(
                "Another task of this event loop holds SQLite's write lock, and a plain call would wait for it for "
                "ever. Use the async form, such as `await job.adispatch()`."
            )
        if work.user is visit:
            raise DispatchError(
                "Another session of this thread holds SQLite's write lock. Commit it first, or put the code in "
                "`with DB.join(that_session):`."
            )
        work.locked_at = min(work.locked_at, time.monotonic())
        if time.monotonic() - work.locked_at > _PARENT_PATIENCE:
            _refuse_if_awaited(work, is_parent=work.user is visit.parent or _is_inherited(work))


def _send(connection: Connection, *statements: str) -> None:
    for statement in statements:
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute(statement)


def _is_put_off(work: Work, statement: str) -> bool:
    """A job that another one runs must not take the lock for its savepoint, if it only reads."""
    verb, _, name = statement.rpartition(" ")
    if verb == "SAVEPOINT" and work.depth in work.lent_at:
        work.unsent_savepoints += (name,)
    elif verb.endswith("SAVEPOINT") and name in work.unsent_savepoints:
        work.unsent_savepoints = work.unsent_savepoints[: work.unsent_savepoints.index(name)]
    else:
        return False
    return True


def _open_results(connection: Connection) -> list[OpenResult]:
    return [result for one in getattr(connection, _RESULTS, ()) if (result := one()) and result.is_open]


def _let_go_of_results(connection: Connection) -> None:
    for result in _open_results(connection):
        result.let_go()


def _is_inherited(work: Work) -> bool:
    """Its last statement may have been a sibling task's, in the place of their parent."""
    return any(work is record or work in getattr(record, "works", ()) for _, _, record in tracking.inherited())


def _refuse_if_awaited(holder: Work, *, is_parent: bool) -> None:
    if is_parent:
        raise DispatchError(
            "The code that started this thread or task holds SQLite's write lock, and seems to be waiting for it. "
            "Dispatch from that code itself, with `await job.adispatch()` if it is async, await its tasks together, "
            "or commit first."
        )
    thread = threading.current_thread()
    is_ours = thread is threading.main_thread() or thread.name.startswith("artisan-")
    if holder.is_jobs and job_scope.get() is None and not is_ours:
        raise DispatchError(
            "A job holds SQLite's write lock, and seems to be waiting for this thread, which does not carry its "
            "context. Start the thread's work with `contextvars.copy_context().run`, or commit the job's session first."
        )


def _queue_up(work: Work, database: object) -> None:
    queue = _queues[database]

    def keep_waiting(waited: int) -> bool:
        if waited:
            refuse_hopeless_wait(database)
        # A caller that blocks the event loop would keep the holder from finishing.
        return waited < _QUEUE_PATIENCE and (bridge.can_suspend() or bridge.current_task() is None)

    with off_the_clock():
        if queue.take(keep_waiting):
            _turns[work] = queue
            work.when_settled.insert(0, lambda: give_turn_back(work))


def _writes(connection: Connection, statement: str, parameters: Any) -> bool:
    """SQLite says so itself: the statement's program opens the main database for writing."""
    if (known := _writing_statements.get(statement)) is not None:
        return known
    try:
        with closing(connection.connection.cursor()) as cursor:
            cursor.execute(f"EXPLAIN {statement}", parameters[0] if isinstance(parameters, list) else parameters)
            writes = any(step[1] == "Transaction" and step[2] == 0 and step[3] for step in cursor.fetchall())
    except connection.dialect.loaded_dbapi.Error:
        return False  # The statement itself will say what is wrong with it.
    if len(_writing_statements) >= _MOST_STATEMENTS:
        _writing_statements.clear()
    return _writing_statements.setdefault(statement, writes)
