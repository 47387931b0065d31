"""What the end of a job means for its chain and its batch."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

from artisan_py.model.flows import Caught, Link, Occasion, batch_awaiting, new_id, spared, spared_from
from artisan_py.model.job import NewJob
from artisan_py.model.outcome import CLEARED, Outcome, Settlement
from artisan_py.payload import display_name
from artisan_py.storage.flows.batches import BatchChange
from artisan_py.storage.flows.chains import Baton

if TYPE_CHECKING:
    from artisan_py.storage.jobs.transitions import Transitions

FailedRows = Sequence[tuple[str | None, str | None, bool]]
"""Failed jobs as (batch id, chain id, whether it was cancelled)."""


def follow(transitions: "Transitions", settled: Sequence[Settlement]) -> None:
    connection, chains = transitions.connection, transitions.store.chains
    changes: defaultdict[str | None, BatchChange] = defaultdict(BatchChange)
    batch_of: dict[str, str | None] = {}
    stopped: dict[str, Occasion] = {}
    extended: dict[str, Sequence[Link]] = {}
    going_on: dict[str, Baton] = {}
    ended, halted = [], []
    for settlement in settled:
        claim, failure, is_cleared = settlement.claim, settlement.failure, settlement.reason == CLEARED
        change, chain_id, spared_from_one = changes[claim.batch_id], claim.chain_id, spared_from(claim)
        change.spared_from.add(spared_from_one)
        if settlement.goes_back:
            continue
        change.pending -= 1
        if awaiting := batch_awaiting(chain_id):
            changes[awaiting].ended_before.append(claim.id)
            changes[awaiting].cancels |= is_cleared
        if settlement.outcome is Outcome.FAIL and failure:
            caught = Caught(claim.id, display_name(claim.name), failure.exception, failure.message)
            change.failures.append(caught)
            change.failed += 1
            change.cancelled += settlement.is_cancelled
            stopped |= {chain_id: Occasion(claim.batch_id, caught)} if chain_id else {}
        elif settlement.is_halted:
            change.has_skipped = True
            halted += [chain_id] if chain_id else []
        elif settlement.ends_chain:
            # Work that was thrown away must not be reported as a success.
            change.clears |= is_cleared
            change.passed += not is_cleared
            ended += [chain_id] if chain_id else []
        else:
            change.passed += 1
            change.done += settlement.outcome is Outcome.DONE
            if chain_id := chain_id or (new_id() if settlement.links else None):
                parent_id = claim.id if transitions.store.retention.seconds else None
                going_on[chain_id] = Baton(claim.batch_id, spared_from_one, parent_id=parent_id)
                extended |= {chain_id: settlement.links} if settlement.links else {}
                change.total += len(settlement.links)
                change.pending += len(settlement.links)
        if chain_id:
            batch_of[chain_id] = claim.batch_id

    dropped: Counter[str] = chains.remaining(connection, [one for one in (*stopped, *halted, *ended) if batch_of[one]])
    chains.catch(transitions, stopped)
    chains.end(connection, ended)
    chains.extend(connection, extended)
    dropped += chains.advance(transitions, going_on)[0]
    for chain_id, links in dropped.items():
        changes[batch_of[chain_id]].pending -= links
    transitions.store.batches.apply(transitions, {batch_id: change for batch_id, change in changes.items() if batch_id})


def before_retry(transitions: "Transitions", jobs: Sequence[NewJob]) -> list[NewJob]:
    """A job that is retried runs, though its batch is cancelled. It does not if that is cancelled again."""
    cancellations = transitions.store.batches.cancellations(transitions.connection, (job.batch_id for job in jobs))
    return [spared(job, cancellations.get(job.batch_id)) for job in jobs]


def after_retry(transitions: "Transitions", rows: FailedRows) -> None:
    """These jobs are queued again, and the links behind them pending again. Call it last in the transaction."""
    members = [(batch_id, chain_id or "", cancelled) for batch_id, chain_id, cancelled in rows if batch_id]
    links = transitions.store.chains.remaining(transitions.connection, [one for _, one, _ in members if one])
    changes: defaultdict[str, BatchChange] = defaultdict(BatchChange)
    for batch_id, chain_id, cancelled in members:
        changes[batch_id].failed -= 1
        changes[batch_id].cancelled -= cancelled
        changes[batch_id].pending += 1 + links[chain_id]
    transitions.store.batches.apply(transitions, changes)
