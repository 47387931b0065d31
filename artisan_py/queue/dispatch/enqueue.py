"""Chains and batches in the database."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sqlalchemy import Connection

from artisan_py.durations import Delay
from artisan_py.errors import DispatchError
from artisan_py.orm.transactions import autocommits
from artisan_py.queue.dispatch.members import Composer
from artisan_py.queue.dispatch.spool import Spool
from artisan_py.queue.flows.pending import Member, PendingBatch, PendingChain
from artisan_py.queue.manager import QueueManager
from artisan_py.storage.flows.batches import BatchOptions
from artisan_py.storage.flows.chains import new_id
from artisan_py.storage.reports.batches import BatchList, BatchRow

T = TypeVar("T")


class StoredBus:
    def __init__(self, manager: QueueManager) -> None:
        self._manager, self._database = manager, manager.store.database
        self._batches, self._list = manager.settler.batches, BatchList(self._database)

    def dispatch_chain(self, chain: PendingChain, session: Any) -> int | None:
        composer, chains = Composer(self._manager), self._batches.chains
        with Spool(composer.chain(chain)) as spool:
            return self._atomically(
                lambda connection: chains.insert(connection, spool).first_link, "a chain", session, composer
            )

    def dispatch_batch(self, batch: PendingBatch, session: Any) -> BatchRow:
        composer, batch_id = Composer(self._manager), new_id()
        options = composer.options(batch)

        def create(connection: Connection) -> BatchRow:
            self._batches.create(connection, batch_id, batch.batch_name, options, spool)
            row = self._list.find(connection, batch_id)
            assert row is not None
            return row

        with Spool(composer.members(batch.take_jobs(), batch_id, options.queue, batch.delay)) as spool:
            return self._atomically(create, "a batch", session, composer)

    def find(self, batch_id: str) -> BatchRow | None:
        return self._list.committed(batch_id) or self._if_uncommitted(lambda own: self._list.find(own, batch_id))

    def page(self, limit: int, before: str | None) -> list[BatchRow]:
        return self._list.page(limit, before)

    def add(self, batch_id: str, jobs: Iterable[Member], delay: Delay | None, session: Any) -> BatchRow | None:
        composer = Composer(self._manager)

        def read_options(connection: Connection) -> BatchOptions | None:
            return self._batches.options(connection, batch_id)

        def add(connection: Connection) -> BatchRow | None:
            # Making the jobs may have taken long, and what is added after a cancellation would pass for retried.
            if not (read_options(connection) or BatchOptions()).halted:
                self._batches.add(connection, batch_id, spool)
            return self._list.find(connection, batch_id)

        options = self._database.read(read_options) or self._if_uncommitted(read_options, session)
        if options is None:
            raise DispatchError(f"The batch [{batch_id}] was pruned or rolled back, so no job can be added to it.")
        if options.halted:
            return self.find(batch_id)
        with Spool(composer.members(jobs, batch_id, options.queue, delay)) as spool:
            return self._atomically(add, "jobs for a batch", session, composer)

    def cancel(self, batch_id: str) -> None:
        """It commits at once. In the caller's transaction it would hold up every other member until that ends."""

        def cancel(connection: Connection) -> bool:
            return self._batches.cancel(connection, batch_id)

        if not self._database.write(cancel):
            self._if_uncommitted(cancel)
        self._manager.store.bell.ring()

    def _atomically(self, operation: Callable[[Connection], T], what: str, session: Any, composer: Composer) -> T:
        caller = self._manager.sessions.caller(session, composer.references.sessions)
        if caller is None or not autocommits(caller.connection()):
            return self._manager.within_transaction(operation, what, session, composer.references)
        # There a worker could finish the first job before the others, and their count, are stored.
        result = self._database.write(operation)
        self._manager.store.bell.ring()
        return result

    def _if_uncommitted(self, operation: Callable[[Connection], T], session: Any = None) -> T | None:
        """For a batch that only the transaction which dispatched it can see so far."""
        caller = self._manager.sessions.caller(session)
        return operation(self._database.adopt(caller.connection())) if caller else None
