"""What the end of a run means for the job's chain and batch."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection

from artisan_py.model.job import CLEARED, Caught, Outcome, Settlement
from artisan_py.payload import display_name
from artisan_py.storage.flows.batches import BATCH_CANCELLED, BatchChange, Batches
from artisan_py.storage.flows.chains import Chains, new_id


def follow(connection: Connection, batches: Batches, settled: Sequence[Settlement]) -> None:
    changes: defaultdict[str, BatchChange] = defaultdict(BatchChange)
    for settlement in settled:
        claim = settlement.claim
        change = changes[claim.batch_id] if claim.batch_id else BatchChange()
        if claim.verdict != BATCH_CANCELLED and settlement.reason != CLEARED:
            change.ran[claim.id] = claim.chain_id
        if settlement.outcome is Outcome.FAIL:
            _after_failure(connection, batches.chains, settlement, change)
        elif settlement.outcome in (Outcome.DONE, Outcome.SKIPPED):
            _after_end(connection, batches.chains, settlement, change)
    batches.apply(connection, changes)


def _after_failure(connection: Connection, chains: Chains, settlement: Settlement, change: BatchChange) -> None:
    claim, failure = settlement.claim, settlement.failure
    assert failure is not None
    caught = Caught(claim.id, display_name(claim.name), failure.exception, failure.message)
    change.caught = change.caught or caught
    change.failed += 1
    change.pending -= 1
    if claim.chain_id:
        chains.catch(connection, claim.chain_id, claim.batch_id, caught)
        if claim.batch_id:
            change.pending -= chains.remaining(connection, claim.chain_id)


def _after_end(connection: Connection, chains: Chains, settlement: Settlement, change: BatchChange) -> None:
    claim, chain_id = settlement.claim, settlement.claim.chain_id
    change.pending -= 1
    # Work that was thrown away must not be reported as a success.
    change.cancels |= settlement.ends_chain and settlement.reason == CLEARED
    if settlement.ends_chain or claim.verdict == BATCH_CANCELLED:
        change.pending -= chains.end(connection, chain_id) if chain_id else 0
        return
    if settlement.links:
        chain_id = change.ran[claim.id] = chain_id or new_id()
        chains.extend(connection, chain_id, claim.batch_id, settlement.links)
        change.total += len(settlement.links)
        change.pending += len(settlement.links)
    if chain_id:
        change.pending -= chains.advance(connection, chain_id)
