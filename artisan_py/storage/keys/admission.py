"""Which claimed jobs may start. The others wait for their key or are turned away."""

from collections import Counter

from sqlalchemy import Connection

from artisan_py.model.guards import Guards, Key
from artisan_py.model.job import Claim
from artisan_py.model.outcome import DUPLICATE, Outcome, Settlement
from artisan_py.storage.keys.lines import Crowd, Keys
from artisan_py.storage.keys.unique import Uniqueness


class Admission:
    def __init__(self, keys: Keys, uniqueness: Uniqueness) -> None:
        self._keys, self._uniqueness = keys, uniqueness

    def admit(self, connection: Connection, claims: list[Claim]) -> tuple[list[Claim], list[Settlement]]:
        """Decides as if one by one, in order. The caller holds the locks of the claims' guards."""
        guarded = {claim.id: Guards.load(claim.guards) for claim in claims if claim.guards and not claim.verdict}
        needs = [(claim, key) for claim in claims if claim.id in guarded for key in guarded[claim.id].keys]
        crowds = self._keys.crowds(connection, needs)
        standing = self._uniqueness.standing(connection, [job_id for job_id, each in guarded.items() if each.unique])
        admitted, turned_away, parked = [], [], []
        taken: Counter[int | tuple[int, str]] = Counter()
        owners: dict[int, tuple[int, bool]] = {}
        for claim in claims:
            keys, unique = guarded.get(claim.id) or Guards()
            is_current, is_duplicate = standing.get(claim.id, (False, False))
            if key := _blocking(claim, keys, crowds, taken):
                if key.waits:
                    parked.append((claim, key))
                else:
                    outcome, reason = Outcome.SKIPPED if key.drop else Outcome.RELEASED, f"key [{key.label}] is held"
                    turned_away.append(Settlement(claim, outcome, False, key.release_after, reason))
            elif unique and (is_duplicate or (is_current and unique.number in owners)):
                turned_away.append(Settlement(claim, Outcome.SKIPPED, entered=False, reason=DUPLICATE.message))
            else:
                admitted.append(claim)
                for key in keys:
                    taken.update([key.number, (key.number, claim.queue)])
                if unique and is_current:
                    owners[unique.number] = claim.id, unique.until_processing
        self._keys.hold(connection, [(claim.id, guarded[claim.id].keys) for claim in admitted if claim.id in guarded])
        self._uniqueness.take_over(connection, owners)
        self._keys.park(connection, parked)
        return admitted, turned_away


def _blocking(
    claim: Claim, keys: tuple[Key, ...], crowds: dict[tuple[int, int], Crowd], taken: Counter[int | tuple[int, str]]
) -> Key | None:
    """The key that keeps this job from starting. One that the job will not wait for comes first."""
    for key in sorted(keys, key=lambda key: key.waits):
        holders, ahead = crowds[claim.id, key.number]
        # Only a holder turns a job away. Those ahead of it may be waiting for some other key.
        still_ahead = max(ahead - taken[key.number, claim.queue], 0) if key.waits else 0
        if holders + taken[key.number] + still_ahead >= key.limit:
            return key
    return None
