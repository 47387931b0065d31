"""The jobs of one database, and the transactions that change them."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection

from artisan_py.errors import DatabaseUnavailableError
from artisan_py.storage.database import Database
from artisan_py.storage.flows.batches import Batches
from artisan_py.storage.flows.chains import Chains
from artisan_py.storage.jobs.enqueue import Inserter
from artisan_py.storage.jobs.history import NO_HISTORY, Retention
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.keys.admission import Admission
from artisan_py.storage.keys.debounce import Debouncing
from artisan_py.storage.keys.lines import Keys
from artisan_py.storage.keys.rate_gate import RateGate
from artisan_py.storage.keys.unique import Uniqueness
from artisan_py.storage.steps.store import StepStore

T = TypeVar("T")


class Audience(Protocol):
    """Whoever turns transitions into events."""

    def wants_queued(self) -> bool: ...

    def hear(self, transitions: Transitions) -> None: ...


class JobStore:
    def __init__(self, database: Database, audience: Audience | None = None, retention: Retention = NO_HISTORY) -> None:
        self.database, self.audience, self.retention = database, audience, retention
        self.keys, self.uniqueness = Keys(database), Uniqueness(database)
        self.inserter, self.settler = Inserter(database), Settler(database, retention.seconds > 0)
        self.debouncing, self.rate_gate = Debouncing(database), RateGate(database)
        self.admission = Admission(self.keys, self.uniqueness, self.debouncing, self.rate_gate)
        self.chains = Chains(database)

    @cached_property
    def batches(self) -> Batches:
        return Batches(self.database, self.chains)

    @cached_property
    def steps(self) -> StepStore:
        return StepStore(self)

    def change(self, operation: Callable[[Transitions], T], write: Callable[..., Any] | None = None) -> T:
        """Run `operation` in a transaction of our own, then wake the workers and tell the audience.

        `write` is another of the database's ways to write, such as `write_briefly`.
        """
        transitions = Transitions(self)

        def run(connection: Connection) -> T:
            transitions.connection = connection
            return operation(transitions)

        result: T = (write or self.database.write)(run)
        transitions.wake_workers()
        transitions.announce()
        return result

    def ring(self) -> None:
        """Tell idle workers to look again."""
        if (statement := self.database.backend.wake_up()) is not None:
            with suppress(DatabaseUnavailableError):
                self.database.read(lambda connection: statement.ask(connection))
