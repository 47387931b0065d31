"""Our side's jobs with steps."""

import os
from dataclasses import dataclass

from stamps import stamp

from app.jobs import Nothing
from artisan_py import Dispatchable, ShouldWakeJobs, Steps


@dataclass
class Arrived(Dispatchable, ShouldWakeJobs):
    number: int
    place: int

    def wake_id(self) -> int:
        return self.number


class FiveSteps(Nothing):
    def handle(self, steps: Steps) -> None:
        for number in range(5 * self.number, 5 * self.number + 5):
            steps.run(f"step {number % 5}", stamp, number)


class ManySteps(Nothing):
    def handle(self, steps: Steps) -> None:
        for number in range(int(os.environ["STEPS"])):
            steps.run(f"step {number}", stamp, number)


class Waits(Nothing):
    def handle(self, steps: Steps) -> None:
        stamp(steps.wait_for(Arrived, self.number).place)
