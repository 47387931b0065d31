"""`Bus.fake`: records jobs, chains and batches in place of dispatching them."""

from collections.abc import Callable, Sequence
from typing import Any

from artisan_py.queue.flows.pending import PendingBatch, PendingChain
from artisan_py.queue.job import Job
from artisan_py.testing.fakes.assertions import Check, show, split_check
from artisan_py.testing.fakes.recorder import Recorded, Recorder, all_match, first_batch_of, matches

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True


class BusFake(Recorder):
    """It also keeps `dispatch_sync` from running its job. Queued listeners are `Queue.fake`'s business."""

    facade = "Bus"
    verb = "dispatched"

    def takes(self, kind: type, *, is_sync: bool = False) -> bool:
        return issubclass(kind, Job) and super().takes(kind)

    def _find_all(self, job: object, check: Check | None) -> list[Recorded]:
        """Those for the queue, and those that would have run synchronously."""
        return self._find(job, check) + self._find(job, check, is_sync=True)

    def dispatched(self, job: object, check: Check | None = None) -> list[Any]:
        return [entry.job for entry in self._find(job, check)]

    def batched(self, check: Callable[[PendingBatch], object] | None = None) -> list[PendingBatch]:
        return [batch for batch in self._batches if check is None or check(batch)]

    def assert_dispatched(self, job: object, check: Check | int | None = None) -> None:
        check, times = split_check(check)
        self._expect(self._find_all(job, check), times, job, check)

    def assert_dispatched_times(self, job: object, times: int) -> None:
        self._expect(self._find_all(job, None), times, job, None)

    def assert_dispatched_once(self, job: object, check: Check | None = None) -> None:
        self._expect(self._find_all(job, check), 1, job, check)

    def assert_dispatched_sync(self, job: object, check: Check | int | None = None) -> None:
        check, times = split_check(check)
        self._expect(self._find(job, check, is_sync=True), times, job, check, " synchronously")

    def assert_dispatched_without_chain(self, job: object, check: Check | None = None) -> None:
        found = [entry for entry in self._find(job, check) if not entry.chain]
        self._expect(found, None, job, check, " without a chain")

    def assert_not_dispatched(self, job: object, check: Check | None = None) -> None:
        self._expect(self._find_all(job, check), 0, job, check)

    def assert_nothing_dispatched(self) -> None:
        self._fail_if(self.recorded or self._batches, "Jobs were dispatched unexpectedly.")

    def assert_chained(self, jobs: Sequence[object]) -> None:
        found = any(all_match(chain.jobs, jobs) for chain in self._chains)
        self._fail_if(not found, f"The expected chain {show(jobs)} was not dispatched.")

    def assert_nothing_chained(self) -> None:
        self._fail_if(self._chains, "A chain was dispatched unexpectedly.")

    def assert_batched(self, wanted: Callable[[PendingBatch], object] | Sequence[object]) -> None:
        """`wanted` is a check that gets the pending batch, or all of its jobs in order."""
        self._fail_if(not self.batched(lambda batch: matches(batch, wanted)), "The expected batch was not dispatched.")

    def assert_batch_count(self, count: int) -> None:
        self._fail_if(len(self._batches) != count, f"Expected {count} batched in all, but found {len(self._batches)}.")

    def assert_nothing_batched(self) -> None:
        self._fail_if(self._batches, "A batch was dispatched unexpectedly.")

    def record_flow(self, flow: PendingChain | PendingBatch, heads: list[Recorded]) -> None:
        if batch := first_batch_of(flow):
            self._batches.append(batch)
        if isinstance(flow, PendingChain) and (batch or (heads and self.record(heads[0]))):
            self._chains.append(flow)
