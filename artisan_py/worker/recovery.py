"""What becomes of a job whose run ended without an outcome."""

from collections.abc import Iterator
from dataclasses import replace

from artisan_py.model.job import Claim
from artisan_py.model.outcome import CANCELLED, Failure, Outcome, Settlement, Verdict
from artisan_py.queue.options import Exponential
from artisan_py.queue.run import failures

MOST_INTERRUPTIONS = 10
"""It may be the job that brings the database down, so only this many are free."""
_AFTER_INTERRUPTION = Exponential(1, max=300)


def never_started(claim: Claim) -> Settlement:
    return Settlement(claim, Outcome.RELEASED, entered=False, verdict=claim.verdict)


def handed_back(claim: Claim) -> Settlement:
    """It was stopped through no fault of its own, and keeps its place and its tries."""
    return never_started(claim) if claim.verdict else Settlement(claim, Outcome.RELEASED, reason="handed back")


def interrupted(claim: Claim, entered: bool, error: BaseException) -> Settlement:
    reason = "interrupted by the database: " + failures.describe(error).message.partition("\n")[0]
    delay = _AFTER_INTERRUPTION.delay(claim.interruptions + 1)
    return Settlement(claim, Outcome.RELEASED, entered, delay, reason, interrupted=True)


def unknown(claim: Claim, error: BaseException, pause: float) -> Settlement:
    """This worker does not know its code."""
    failure = failures.describe(error)._replace(traceback="")
    reason = "waits for a newer worker"
    return Settlement(claim, Outcome.RELEASED, False, pause, reason, failure, verdict=claim.verdict, refused=True)


def lesser_outcomes(refused: Settlement, error: BaseException) -> Iterator[Settlement]:
    """What to try in place of an outcome that cannot be stored, the smallest loss first."""
    claim, (kind, message, trace) = refused.claim, failures.describe(error)
    if refused.result:
        lost = failures.lost_result(error)
        yield replace(refused, result=refused.result._replace(text=lost, for_history=lost))
    failure = Failure(kind, f"The job's outcome, {refused.outcome.value}, could not be stored: {message}", trace)
    yield Settlement(claim, Outcome.FAIL, refused.entered, failure=failure)
    if claim.batch_id or claim.chain_id:
        yield Settlement(claim._replace(batch_id=None, chain_id=None), Outcome.FAIL, refused.entered, failure=failure)


def condemned(claim: Claim, verdict: Verdict) -> Settlement:
    """Its outcome needs the job's own code, such as `failed`, so the next worker to claim it draws the conclusion."""
    has_run = claim.verdict is None or (verdict.kind == CANCELLED.kind and claim.verdict == CANCELLED.dump())
    return Settlement(claim, Outcome.RELEASED, entered=has_run, verdict=verdict.dump())


def crashed(claim: Claim, cause: str) -> Settlement:
    crashes = claim.crashes + 1
    if crashes < failures.MOST_CRASHES:
        reason = f"its worker {cause}"
        return Settlement(
            claim, Outcome.RETRY, claim.verdict is None, reason=reason, crashed=True, verdict=claim.verdict
        )
    verdict = Verdict("crash", f"The job's process died under it {crashes} times. The last time it {cause}.")
    if crashes > failures.MOST_CRASHES:
        # Even drawing the conclusion crashes, perhaps as the job's module is imported.
        return Settlement(claim, Outcome.FAIL, entered=False, failure=failures.describe(failures.error_for(verdict)))
    settlement = condemned(claim, verdict)
    settlement.crashed = True
    return settlement


def must_run_alone(claim: Claim) -> bool:
    """Its next crash would fail it, so it must be certain whose crash that is."""
    return claim.crashes >= failures.MOST_CRASHES - 1 and claim.verdict is None
