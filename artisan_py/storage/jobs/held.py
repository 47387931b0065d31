"""Copies of the parcels that processes hold back, so that their jobs start after all if such a process dies."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Connection, delete, func, insert, select, update

from artisan_py.model.flows import BatchOptions
from artisan_py.model.job import NewJob
from artisan_py.model.parcel import Parcel
from artisan_py.model.steps import WakeEvent
from artisan_py.storage.jobs.store import JobStore
from artisan_py.storage.jobs.transitions import Transitions
from artisan_py.storage.workers.liveness import LifeLocks

_DESCRIBING = ("is_flow", "batch_id", "batch_name", "dispatched_at")


class HeldJobs:
    """A parcel is known by its first id. Its first row describes it, and each further one holds a chunk."""

    def __init__(self, store: JobStore) -> None:
        self._store, self._database, self._held = store, store.database, store.database.tables.held_jobs
        self._lapsed_before: set[int] = set()

    def keep(self, connection: Connection, parcel: Parcel, owner_id: int, lease: float) -> None:
        about = {name: getattr(parcel, name) for name in _DESCRIBING}
        about |= {"ids": list(parcel.ids), "batch_options": parcel.batch_options and parcel.batch_options.dump()}
        about["event"] = parcel.event and parcel.event._asdict()
        chunks = ({"jobs": [job._asdict() for job in chunk]} for chunk in parcel.chunks)
        keeping = insert(self._held).values(id=parcel.ids[0], owner_id=owner_id, expires_at=self._database.now + lease)
        for position, record in enumerate(itertools.chain([about], chunks)):
            connection.execute(keeping, {"position": position, "record": json.dumps(record)})

    def take(self, connection: Connection, parcel_id: int) -> bool:
        """Delete the copy, and say whether it was still there. Whoever comes second finds it gone."""
        return connection.execute(delete(self._held).where(self._held.c.id == parcel_id)).rowcount > 0

    def renew(self, owner_id: int, lease: float) -> None:
        held = self._held
        renewing = update(held).where(held.c.owner_id == owner_id, held.c.position == 0)
        self._database.write_briefly(lambda c: c.execute(renewing.values(expires_at=self._database.now + lease)))

    def release_orphans(self) -> None:
        """Queue what dead processes held. On another host only a lapsed lease tells, and after an outage all have."""
        held, locks = self._held, LifeLocks(self._database)
        owners = select(held.c.owner_id, func.max(held.c.expires_at) < self._database.now).group_by(held.c.owner_id)
        rows = self._database.read(lambda connection: connection.execute(owners).all())
        suspects, self._lapsed_before = self._lapsed_before, {owner_id for owner_id, lapsed in rows if lapsed}
        for owner_id, lapsed in rows:
            life = locks.probe(owner_id)
            if life == "dead" or (life == "unknown" and lapsed and owner_id in suspects):
                while self._store.change(lambda transitions: self._release_one(transitions, owner_id)):  # noqa: B023
                    pass

    def _release_one(self, transitions: Transitions, owner_id: int) -> bool:
        held, connection = self._held, transitions.connection
        oldest = select(held.c.id, held.c.record).where(held.c.owner_id == owner_id, held.c.position == 0)
        row = connection.execute(oldest.order_by(held.c.id).limit(1).with_for_update(skip_locked=True)).first()
        if row is None:
            return False
        about = json.loads(row.record)
        options = about["batch_options"] and BatchOptions.load(about["batch_options"])
        described: Any = {name: about[name] for name in _DESCRIBING}
        described["event"] = about["event"] and WakeEvent(**about["event"])
        transitions.submit(
            [Parcel(self._chunks(connection, row.id), batch_options=options, ids=about["ids"], **described)]
        )
        return self.take(connection, row.id)

    def _chunks(self, connection: Connection, parcel_id: int) -> Iterator[list[NewJob]]:
        reading = select(self._held.c.record).where(self._held.c.id == parcel_id)
        for position in itertools.count(1):
            if (record := connection.scalar(reading.where(self._held.c.position == position))) is None:
                return
            yield [NewJob.load(json.dumps(job)) for job in json.loads(record)["jobs"]]
