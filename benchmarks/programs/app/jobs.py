"""Our side's jobs. One that takes time stamps twice, at its start and at its end."""

import asyncio
import time
from dataclasses import dataclass

from stamps import stamp

from artisan_py import Job, WithoutOverlapping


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


class Keyed(Nothing):
    def middleware(self):
        return [WithoutOverlapping("the key")]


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


class KeyedSleep10(Keyed):
    def handle(self) -> None:
        stamp(2 * self.number)
        time.sleep(0.01)
        stamp(2 * self.number + 1)


class EveryTenthFails(Nothing):
    def handle(self) -> None:
        stamp(self.number)
        if self.number % 10 == 0:
            raise RuntimeError(f"Job {self.number} fails on purpose.")


class HangsOnce(Nothing):
    def handle(self) -> None:
        stamp(self.attempts() - 1)
        if self.attempts() == 1:
            time.sleep(3600)
