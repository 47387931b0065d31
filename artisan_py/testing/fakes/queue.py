"""`Queue.fake`: records jobs and queued listeners in place of storing them."""

from collections.abc import Sequence
from typing import Any

from artisan_py.queue.flows.pending import PendingBatch, PendingChain
from artisan_py.queue.options import QueueName, queue_name
from artisan_py.testing.fakes.assertions import Check, show, split_check
from artisan_py.testing.fakes.recorder import Recorded, Recorder, all_match

__unittest = True  # Keeps these frames out of unittest's tracebacks.
__tracebackhide__ = True


class QueueFake(Recorder):
    """A check gets the job or, for a queued listener, the event. `dispatch_sync` still runs its job."""

    facade = "Queue"
    verb = "pushed"

    def takes(self, kind: type, *, is_sync: bool = False) -> bool:
        return not is_sync and super().takes(kind)

    def pushed(self, job: object, check: Check | None = None) -> list[Any]:
        """The jobs that match or, for a queued listener, its events."""
        return [entry.arguments[0] if entry.arguments else entry.job for entry in self._find(job, check)]

    def assert_pushed(self, job: object, check: Check | int | None = None) -> None:
        check, times = split_check(check)
        self._expect(self._find(job, check), times, job, check)

    def assert_pushed_times(self, job: object, times: int) -> None:
        self._expect(self._find(job, None), times, job, None)

    def assert_pushed_once(self, job: object, check: Check | None = None) -> None:
        self._expect(self._find(job, check), 1, job, check)

    def assert_pushed_on(self, queue: QueueName, job: object, check: Check | None = None) -> None:
        queue = queue_name(queue)
        found = [entry for entry in self._find(job, check) if entry.row.queue == queue]
        self._expect(found, None, job, check, f" on [{queue}]")

    def assert_pushed_with_chain(self, job: object, chain: Sequence[object], check: Check | None = None) -> None:
        """`chain` are the links after `job`."""
        found = [entry for entry in self._find(job, check) if all_match(entry.chain, chain)]
        self._expect(found, None, job, check, f" with the chain {show(chain)}" if chain else " without a chain")

    def assert_pushed_without_chain(self, job: object, check: Check | None = None) -> None:
        self.assert_pushed_with_chain(job, (), check)

    def assert_not_pushed(self, job: object, check: Check | None = None) -> None:
        self._expect(self._find(job, check), 0, job, check)

    def assert_nothing_pushed(self) -> None:
        self._fail_if(self.recorded, "Jobs were pushed unexpectedly.")

    def assert_count(self, count: int) -> None:
        self._fail_if(len(self.recorded) != count, f"Expected {count} pushed in all, but found {len(self.recorded)}.")

    def record_flow(self, flow: PendingChain | PendingBatch, heads: list[Recorded]) -> None:
        for head in heads:
            self.record(head)
