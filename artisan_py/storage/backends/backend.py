"""What the queue needs from a database. Other code asks a backend what it can do, and never for its name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeVar

from sqlalchemy import CTE, URL, ColumnElement, Connection, Select, Subquery, Table
from sqlalchemy.types import TypeEngine

from artisan_py.model.job import Claim
from artisan_py.storage.schema import Tables

if TYPE_CHECKING:
    from artisan_py.storage.backends.statements import Prepared

T = TypeVar("T")
Answer = Callable[[], list[Any]]
"""The rows of a statement. A backend may wait for them only once they are asked for."""
Columns = dict[str, type[TypeEngine[Any]]]


class SearchPath(NamedTuple):
    """The schemas in which our tables are looked for. They are made in the first preferred one that exists."""

    preferred: Sequence[str] = ()
    further: Sequence[str] = ()


def connection_tag(worker_id: int, job_id: int | None = None) -> str:
    """Marks a transaction as this worker's and job's, so that a takeover or a timeout can end it."""
    return f"artisan-py:{worker_id}:{job_id or ''}"


class Backend(ABC):
    now: ClassVar[ColumnElement[float]]
    """Seconds since 1970 on the database's clock."""
    row_address: ClassVar[ColumnElement[Any]]
    """Names one row of any table, for as long as nobody changes it."""
    keeps_snapshot: ClassVar[ColumnElement[bool]]
    """Whether the transaction is blind to what others have committed since it began."""
    has_one_writer: ClassVar[bool]
    """Whether a transaction that writes keeps all other writers out."""
    spans_hosts: ClassVar[bool]
    """Whether workers may be on other hosts, where only a lapsed lease shows their death."""
    works_apart: ClassVar[bool]
    """Whether a worker can get on with jobs while the database works."""
    migrates_itself: ClassVar[bool]
    writes_in_subqueries: ClassVar[bool] = False
    """Whether what a DELETE returns can feed an INSERT."""
    counts_changes: ClassVar[bool] = False
    """Whether a cursor at once tells how many rows it has changed, and the last id that it has inserted."""
    usual_isolation: ClassVar[str]

    def __init__(self, url: URL, tables: Tables) -> None:
        self.url, self.tables = url, tables
        self.before_waiting: Callable[[], None] = lambda: None
        """Called while another writer is in the way. It raises if the wait could never end."""

    def on_lent_connection(self) -> "Backend":
        """The backend for working inside a test's transaction."""
        return self

    # Schemas

    def search_path(self, connection: Connection) -> SearchPath:
        """The same in every process, whatever has been set on the connection."""
        return SearchPath()

    def find_tables(self, connection: Connection, path: SearchPath) -> None:
        """Tell the tables which schema they are in, or are to be made in."""

    def in_our_schema(self, connection: Connection) -> AbstractContextManager[object]:
        """A stretch of a transaction in which a table without a schema is one of ours."""
        return nullcontext()

    # Errors

    @abstractmethod
    def is_outage(self, error: BaseException) -> bool:
        """Whether the driver's error means an outage, though it is no operational error."""

    @abstractmethod
    def is_out_of_room(self, error: BaseException) -> bool: ...

    def has_lost_its_file(self) -> bool:
        """Whether the database was deleted or replaced since the first call. Open connections do not notice."""
        return False

    # Statements

    @abstractmethod
    def upsert(self, table: Table) -> Any:
        """An INSERT that has `on_conflict_do_update` and `on_conflict_do_nothing`."""

    def rarely(self, condition: ColumnElement[bool]) -> ColumnElement[bool]:
        """A condition that few rows meet, whatever the statistics say."""
        return condition

    @abstractmethod
    def holds(self, text: ColumnElement[str], piece: str) -> ColumnElement[bool]:
        """Whether the piece is in the text, in any case of its ASCII letters. It is quick enough for a million rows."""

    @abstractmethod
    def among(self, column: ColumnElement[Any], values: Select[Any]) -> ColumnElement[bool]:
        """`IN`, always by looking each value up."""

    @abstractmethod
    def for_each(self, rows: CTE, values: Select[Any]) -> Select[Any]:
        """All that `values` gives for each of `rows`. As a join, the planner could begin at the wrong end."""

    @abstractmethod
    def json_rows(self, text: ColumnElement[str], columns: Columns) -> Subquery:
        """A JSON list of lists as a table."""

    @abstractmethod
    def json_lookup(self, text: ColumnElement[str], key: ColumnElement[Any], columns: Columns) -> tuple[Any, list[Any]]:
        """For a JSON object of lists, or without `columns` a list: whether it has `key`, and the columns under it."""

    @abstractmethod
    def reserve_ids(self, connection: Connection, count: int) -> tuple[Sequence[int], float]:
        """Job ids that nobody else will get, and the time. For a count of 0, the last id that anybody got."""

    # Transactions and locks

    @abstractmethod
    def begin(self, connection: Connection, worker_id: int | None) -> None:
        """Begin a transaction that will write, on a connection of our own."""

    def join(self, connection: Connection) -> None:
        """Make the caller's open transaction ready for our writes."""

    def run_alone(self, statement: Callable[[], T]) -> T:
        """Run one statement that commits by itself."""
        return statement()

    def limit_waits(self, connection: Connection, seconds: float) -> None:
        """Keep this transaction from waiting long for a row and, if its process freezes, from keeping its own."""

    def reading_briefly(self, connection: Connection) -> AbstractContextManager[object]:
        """Reads of the application's tables, on a connection that autocommits. They raise rather than wait long."""
        return nullcontext()

    def lock(self, connection: Connection, numbers: Iterable[int]) -> Answer:
        """Lock numbers until the transaction ends, all at once and in order. Any true answer is `keeps_snapshot`."""
        return list

    def lock_migrations(self, connection: Connection) -> None:
        """Keep others from migrating until the transaction ends."""

    def along_indexes(self, connection: Connection) -> AbstractContextManager[object]:
        """A stretch of reads that walk indexes in their order, whatever the statistics say."""
        return nullcontext()

    # Waiting for a job's end

    def announcing(self, job_id: ColumnElement[int]) -> ColumnElement[int]:
        """The id of a job that is leaving the queue. Whoever waits for that gets a hint once it is committed."""
        return job_id

    def ends_listener(self, connection: Connection) -> "WakeUps":
        """Hears the hints about the jobs that are named to `listen_for`."""
        return self.listener(connection)

    # Workers

    def wake_up(self) -> "Prepared | None":
        """The statement that tells idle workers of new jobs, if one is needed now."""
        return None

    @abstractmethod
    def turns(self, connection: Any, worker_id: int) -> "Turns": ...

    @abstractmethod
    def listener(self, connection: Connection) -> "WakeUps": ...

    def liveness_folder(self) -> Path | None:
        """Where all that share the database can keep their lock files, if there is such a place."""
        return None

    def end_transactions_of(self, connection: Connection, worker_id: int, job_id: int | None = None) -> None:
        """So that a worker which was taken for dead, or its job which is stuck, changes nothing and holds no lock."""

    def vacuum(self, connection: Connection) -> None:
        """Clear away what slows claims down, such as finished jobs in the indexes, if that is due."""


class Turns(ABC):
    """The transactions of a worker's own connection."""

    @abstractmethod
    def begin(self, is_plain: bool) -> None:
        """A turn that `is_plain` only deletes and claims, and may commit with its claim."""

    @abstractmethod
    def commit(self) -> None:
        """After an error the connection is closed instead."""

    def be_brief(self) -> None:
        """The transaction goes on to the application's tables, and must raise rather than wait long for them."""

    def abandon(self) -> None:
        """Called before the connection is closed."""

    @abstractmethod
    def claim(self, queues: Sequence[str], free: int, meanwhile: Callable[[], None]) -> list[Claim]:
        """`meanwhile` is called while the database works."""

    def lock_guards(self, numbers: Collection[int], job_ids: Collection[int], *, may_go_on: bool) -> Collection[int]:
        """Lock the guards of claimed jobs, in a new transaction unless `may_go_on`. Returns the jobs still ours."""
        return job_ids


class WakeUps(ABC):
    """Hears hints that there may be new work. Polling is the truth: a lost hint costs time, never a job."""

    hints_mean_work: ClassVar[bool]
    """Whether a hint is about jobs, and not about just any commit."""
    retry_after: ClassVar[float]
    """How long to wait before claiming a due job that was locked."""

    @abstractmethod
    def patience(self) -> float:
        """How long the next wait may last before the worker looks without a hint."""

    def listen_for(self, job_ids: Collection[int]) -> None:
        """Of a listener for the ends of jobs: the jobs that are of interest from now on."""

    @abstractmethod
    def before_looking(self) -> None: ...

    @abstractmethod
    def wait(self, timeout: float, interrupt: int) -> bool:
        """Wait until there is a hint, `interrupt` is readable or the time is up. Says whether there was a hint."""

    def close(self) -> None:
        """Free what it holds beside the connection."""
