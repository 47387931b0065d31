"""Huey's task and producer. Its own consumer imports this."""

import os

from huey import SqliteHuey
from producing import produce
from stamps import stamp

huey = SqliteHuey(
    filename=os.environ["DATABASE_URL"].removeprefix("sqlite:///"), journal_mode="wal", fsync=True, results=False
)


@huey.task()
def nothing(number):
    stamp(number)


def one_by_one(numbers):
    for number in numbers:
        nothing(number)


if __name__ == "__main__":
    # Tasks are named after their module, which must be the one that the consumer imports.
    import with_huey

    produce(with_huey.one_by_one, with_huey.nothing.map)
