"""Procrastinate's task and producer. Its own command line imports this."""

import os

from procrastinate import App, PsycopgConnector
from producing import produce
from stamps import stamp

app = App(connector=PsycopgConnector(conninfo=os.environ["DATABASE_URL"]))


@app.task(name="nothing")
async def nothing(number):
    stamp(number)


def one_by_one(numbers):
    for number in numbers:
        nothing.defer(number=number)


if __name__ == "__main__":
    with app.open():
        produce(one_by_one, lambda numbers: nothing.batch_defer(*({"number": number} for number in numbers)))
