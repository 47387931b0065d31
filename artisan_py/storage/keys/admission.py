"""Which claimed jobs may start. The others are parked for their key or turned away, in the same transaction."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection

from artisan_py.model.job import Claim, Guards, Outcome, Settlement
from artisan_py.storage.jobs.settle import Settler
from artisan_py.storage.keys import unique


class Turn(NamedTuple):
    claims: list[Claim]
    fetched: int
    """How many rows were claimed, including those that then had to wait for a key."""
    turned_away: Sequence[Settlement] = ()
    lost: Sequence[int] = ()


class Admission:
    def __init__(self, settler: Settler, connection: Connection, worker_id: int) -> None:
        self._settler, self._connection, self._worker_id = settler, connection, worker_id
        self._keys, self._database = settler.store.keys, settler.store.database

    def admit(self, claims: list[Claim], lost: Sequence[int], holding: Collection[int] = ()) -> Turn:
        """The caller holds the locks of the claims' guards. The jobs in `holding` have their keys already."""
        admitted, turned_away = [], []
        for claim in claims:
            if claim.guards is None or claim.verdict is not None or claim.id in holding:
                admitted.append(claim)
                continue
            answer = self._admit_guarded(claim, Guards.load(claim.guards))
            if isinstance(answer, Settlement):
                if not claim.batch_id:
                    self._settler.settle(self._connection, [answer], self._worker_id)
                turned_away.append(answer)
            elif answer:
                admitted.append(claim)
        # Together and last, so that their batches are locked in order.
        if turned_away and (members := [settlement for settlement in turned_away if settlement.claim.batch_id]):
            self._settler.settle(self._connection, members, self._worker_id)
        return Turn(admitted, len(claims), turned_away, lost)

    def _admit_guarded(self, claim: Claim, guards: Guards) -> Settlement | bool:
        """True to run the job, False if it was parked, or how it ends without running."""
        connection = self._connection
        if key := self._keys.blocking(connection, claim, guards.keys):
            if key.waits:
                self._keys.park(connection, claim, key)
                return False
            outcome = Outcome.SKIPPED if key.drop else Outcome.RELEASED
            return Settlement(
                claim, outcome, entered=False, delay=key.release_after, reason=f"key [{key.label}] is held"
            )
        if guards.unique and not unique.admit(connection, self._database, claim, guards.unique):
            return Settlement(claim, Outcome.SKIPPED, entered=False, reason=unique.DUPLICATE.message)
        self._keys.hold(connection, claim.id, guards.keys)
        return True
