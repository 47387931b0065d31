"""Which claimed jobs may start. The others wait for a key or a rate limit, or are turned away."""

from collections import Counter
from typing import NamedTuple

from sqlalchemy import Connection

from artisan_py.model.guards import Guards, Key
from artisan_py.model.job import Claim
from artisan_py.model.outcome import DUPLICATE, REPLACED, Outcome, Settlement
from artisan_py.storage.keys.debounce import Debouncing
from artisan_py.storage.keys.lines import Crowd, Keys
from artisan_py.storage.keys.rate_gate import RateGate
from artisan_py.storage.keys.unique import Uniqueness


class Decision(NamedTuple):
    admitted: list[Claim]
    turned_away: list[Settlement]
    has_readied: bool
    """Whether it woke jobs that idle workers should hear of."""


class Admission:
    def __init__(self, keys: Keys, uniqueness: Uniqueness, debouncing: Debouncing, rate_gate: RateGate) -> None:
        self._keys, self._uniqueness, self._debouncing, self._rate_gate = keys, uniqueness, debouncing, rate_gate

    def admit(self, connection: Connection, claims: list[Claim]) -> Decision:
        """Decides as if one by one, in order. The caller holds the locks of the claims' guards."""
        guarded = {claim.id: Guards.load(claim.guards) for claim in claims if claim.guards and not claim.verdict}
        needs = [(claim, key) for claim in claims if claim.id in guarded for key in guarded[claim.id].keys]
        crowds = self._keys.crowds(connection, needs)
        standing = self._uniqueness.standing(connection, [job_id for job_id, each in guarded.items() if each.unique])
        outdated = self._debouncing.outdated(connection, [job_id for job_id, each in guarded.items() if each.debounce])
        admitted, turned_away, parked = [], [], []
        taken: Counter[int | tuple[int, str]] = Counter()
        owners: dict[int, tuple[int, bool]] = {}
        for claim in claims:
            keys, unique, *_ = guarded.get(claim.id) or Guards()
            is_current, is_duplicate = standing.get(claim.id, (False, False))
            if claim.id in outdated:
                turned_away.append(Settlement(claim, Outcome.SKIPPED, entered=False, reason=REPLACED))
            elif key := _blocking(claim, keys, crowds, taken):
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
        limited, has_readied = self._rate_gate.admit(connection, claims, admitted)
        admitted = [claim for claim in admitted if claim.id not in limited]
        starting = {claim.id: guarded[claim.id] for claim in admitted if claim.id in guarded}
        self._keys.hold(connection, [(job_id, each.keys) for job_id, each in starting.items()])
        self._uniqueness.take_over(connection, {number: one for number, one in owners.items() if one[0] in starting})
        self._debouncing.start(connection, [job_id for job_id, each in starting.items() if each.debounce])
        self._keys.park(connection, parked)
        return Decision(admitted, turned_away, has_readied)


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
