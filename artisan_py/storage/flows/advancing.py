"""What the end of a job means for its chain and its batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from artisan_py.model.flows import Caught, Link, Occasion, new_id
from artisan_py.model.outcome import BATCH_CANCELLED, CLEARED, Outcome, Settlement
from artisan_py.payload import display_name
from artisan_py.storage.flows.batches import BatchChange

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions

FailedRows = Sequence[tuple[int, str | None, str | None]]
"""Failed jobs as (job id, batch id, chain id)."""


def follow(transitions: "Transitions", settled: Sequence[Settlement]) -> None:
    connection, chains, halted = transitions.connection, transitions.store.chains, BATCH_CANCELLED.dump()
    changes: defaultdict[str | None, BatchChange] = defaultdict(BatchChange)
    batch_of: dict[str, str | None] = {}
    stopped: dict[str, Occasion] = {}
    extended: dict[str, Sequence[Link]] = {}
    ended, going_on = [], []
    for settlement in settled:
        claim, failure = settlement.claim, settlement.failure
        change, chain_id = changes[claim.batch_id], claim.chain_id
        if settlement.goes_back:
            pass
        elif settlement.outcome is Outcome.FAIL and failure:
            caught = Caught(claim.id, display_name(claim.name), failure.exception, failure.message)
            change.caught, change.failed = change.caught or caught, change.failed + 1
            stopped |= {chain_id: Occasion(claim.batch_id, caught)} if chain_id else {}
        elif settlement.ends_chain or claim.verdict == halted:
            # Work that was thrown away must not be reported as a success.
            change.cancels |= settlement.reason == CLEARED
            ended += [chain_id] if chain_id else []
        elif chain_id := chain_id or (new_id() if settlement.links else None):
            going_on.append(chain_id)
            extended |= {chain_id: settlement.links} if settlement.links else {}
            change.total += len(settlement.links)
            change.pending += len(settlement.links)
        change.pending -= not settlement.goes_back
        if chain_id:
            batch_of[chain_id] = claim.batch_id
        if claim.verdict != halted and settlement.reason != CLEARED:
            change.ran[claim.id] = chain_id

    dropped: Counter[str] = chains.remaining(connection, [one for one in (*stopped, *ended) if batch_of[one]])
    chains.catch(transitions, stopped)
    chains.end(connection, ended)
    chains.extend(connection, extended)
    dropped += chains.advance(transitions, {chain_id: batch_of[chain_id] for chain_id in going_on})[0]
    for chain_id, links in dropped.items():
        changes[batch_of[chain_id]].pending -= links
    transitions.store.batches.apply(transitions, {batch_id: change for batch_id, change in changes.items() if batch_id})


def after_retry(transitions: "Transitions", rows: FailedRows) -> None:
    """These jobs are queued again, and the links behind them pending again. Call it last in the transaction."""
    members = [(job_id, batch_id, chain_id or "") for job_id, batch_id, chain_id in rows if batch_id]
    links = transitions.store.chains.remaining(transitions.connection, [one for _, _, one in members if one])
    changes: defaultdict[str, BatchChange] = defaultdict(BatchChange)
    for job_id, batch_id, chain_id in members:
        changes[batch_id].retried.append(job_id)
        changes[batch_id].failed -= 1
        changes[batch_id].pending += 1 + links[chain_id]
    transitions.store.batches.apply(transitions, changes)
