"""What becomes of a job whose run ended without an outcome."""

from artisan_py.model.job import Claim
from artisan_py.model.outcome import Outcome, Settlement, Verdict
from artisan_py.queue.run import failures


def never_started(claim: Claim) -> Settlement:
    return Settlement(claim, Outcome.RELEASED, entered=False, verdict=claim.verdict)


def handed_back(claim: Claim) -> Settlement:
    """It was stopped through no fault of its own, and keeps its place and its tries."""
    return never_started(claim) if claim.verdict else Settlement(claim, Outcome.RELEASED, reason="handed back")


def condemned(claim: Claim, verdict: Verdict) -> Settlement:
    """Its outcome needs the job's own code, such as `failed`, so the next worker to claim it draws the conclusion."""
    return Settlement(claim, Outcome.RELEASED, entered=claim.verdict is None, verdict=verdict.dump())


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
