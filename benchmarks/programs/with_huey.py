"""Huey's tasks and producer. Its own consumer imports this."""

import os

import with_no_queue
from huey import SqliteHuey
from producing import produce
from stamps import stamp

huey = SqliteHuey(
    filename=os.environ["DATABASE_URL"].removeprefix("sqlite:///"), journal_mode="wal", fsync=True, results=False
)
TASKS = {"Nothing": huey.task()(stamp), "OrderPaid": huey.task()(with_no_queue.pay)}


def one_by_one(name, numbers):
    for number in numbers:
        TASKS[name](number)


if __name__ == "__main__":
    produce(one_by_one, lambda name, numbers: TASKS[name].map(numbers))
