"""Our side's jobs. One that takes time stamps twice, at its start and at its end."""

import asyncio
import time
from dataclasses import dataclass

from stamps import stamp, stamp_next

from artisan_py import Cache, Job, RateLimited, ShouldBeUnique, WithoutOverlapping


@dataclass
class Nothing(Job):
    number: int

    def handle(self) -> None:
        stamp(self.number)


class AsyncNothing(Nothing):
    async def handle(self) -> None:
        stamp(self.number)


class Delayed(Nothing):
    delay = 86_400


class Elsewhere(Nothing):
    queue = "elsewhere"


class InTurn(Nothing):
    """For a backlog of which only the head is worked."""

    def handle(self) -> None:
        stamp_next()


class OwnKey(Nothing):
    def middleware(self):
        return [WithoutOverlapping(self.number)]


class Unique(Nothing, ShouldBeUnique):
    def unique_id(self):
        return self.number


class Limited(Nothing):
    def middleware(self):
        return [RateLimited("roomy")]


class SlowlyLimited(Nothing):
    def middleware(self):
        return [RateLimited("slow")]


class OwnGroup(Nothing):
    def fair_by(self):
        return self.number


class OneGroup(Nothing):
    def fair_by(self):
        return "the group"


class DelayedOwnGroup(OwnGroup, Delayed): ...


class AsyncOwnGroup(OwnGroup, AsyncNothing): ...


class AsyncOneGroup(OneGroup, AsyncNothing): ...


class AsyncDelayedOwnGroup(DelayedOwnGroup, AsyncNothing): ...


class AsyncOwnKey(OwnKey, AsyncNothing): ...


class AsyncUnique(Unique, AsyncNothing): ...


class AsyncLimited(Limited, AsyncNothing): ...


class KeptResult(Nothing):
    keep_result = 3600

    def handle(self) -> int:
        stamp(self.number)
        return self.number


class AsyncKeptResult(KeptResult):
    async def handle(self) -> int:
        return super().handle()


class Heard(Nothing):
    """Its listener stamps."""

    def handle(self) -> None: ...


class AsyncHeard(Nothing):
    async def handle(self) -> None: ...


class Fails(Nothing):
    def handle(self) -> None:
        stamp(self.number)
        raise RuntimeError(f"Job {self.number} fails on purpose.")


class AsyncFails(Fails):
    async def handle(self) -> None:
        super().handle()


class Counts(Nothing):
    def handle(self) -> None:
        Cache.increment("jobs")
        stamp(self.number)


class AsyncCounts(Nothing):
    async def handle(self) -> None:
        await Cache.aincrement("jobs")
        stamp(self.number)


class Sleep50(Nothing):
    def handle(self) -> None:
        stamp(2 * self.number)
        time.sleep(0.05)
        stamp(2 * self.number + 1)


class AsyncSleep50(Nothing):
    async def handle(self) -> None:
        stamp(2 * self.number)
        await asyncio.sleep(0.05)
        stamp(2 * self.number + 1)


class KeyedSleep10(Nothing):
    def middleware(self):
        return [WithoutOverlapping("the key")]

    def handle(self) -> None:
        stamp(2 * self.number)
        time.sleep(0.01)
        stamp(2 * self.number + 1)


class HangsOnce(Nothing):
    def handle(self) -> None:
        stamp(self.attempts() - 1)
        if self.attempts() == 1:
            time.sleep(3600)
