"""`GROUP ROUNDS SCALE [PEERS' PACKAGES]`: prints the microseconds of each of a group's calls, round by round."""

import asyncio
import itertools
import json
import os
import sys
import timeit
from dataclasses import dataclass

from app.models import Order
from sqlalchemy import create_engine
from sqlalchemy.orm import sessionmaker

group, rounds, scale, *peers = sys.argv[1:]
rounds, scale = int(rounds), float(scale)
sys.path += peers
LISTENERS = 10


@dataclass(slots=True)
class Pinged:
    heard: int = 0


class Ponged(Pinged): ...


class Mailer: ...


def new_function():
    def hear(event):
        event.heard += 1

    return hear


def new_class():
    class Hear:
        def __init__(self, mailer: Mailer) -> None:
            self.mailer = mailer

        def handle(self, event) -> None:
            event.heard += 1

    return Hear


def time_calls(calls, count):
    """Gives the samples, and how often each was called."""
    count = max(2, round(count * scale))
    samples = {name: [] for name in calls}
    for call in calls.values():
        call()
    for _ in range(rounds):
        for name, call in calls.items():
            samples[name].append(timeit.timeit(call, number=count) / count * 1e6)
    return samples, 1 + rounds * count


def require(found, expected):
    if found != expected:
        sys.exit(f"The calls came to {found}, not {expected}.")


def events():
    from artisan_py import Event

    class ForFunctions(Pinged): ...

    first, second, functions = ForFunctions(), Ponged(), [new_function() for _ in range(LISTENERS)]
    for function in functions:
        Event.listen(ForFunctions, function)
        Event.listen(Ponged, new_class())
    calls = {"functions": lambda: Event.dispatch(first), "classes": lambda: Event.dispatch(second)}
    if peers:
        from blinker import Signal
        from pyee import EventEmitter

        emitter, signal = EventEmitter(), Signal()
        for function in functions:
            emitter.on("pinged", function)
            signal.connect(function, weak=False)
        calls |= {"pyee": lambda: emitter.emit("pinged", first), "blinker": lambda: signal.send(second)}
    samples, made = time_calls(calls, 10_000)
    require(first.heard + second.heard, made * len(calls) * LISTENERS)
    return samples


def cache():
    from artisan_py import Cache

    Cache.put("greeting", "hello")
    texts = map(str, itertools.count())  # SQLite syncs nothing for a value that is there already.
    calls = {
        "put": lambda: Cache.put("latest", next(texts)),
        "get": lambda: require(Cache.get("greeting"), "hello"),
        "increment": lambda: Cache.increment("visits"),
    }
    if peers:
        import diskcache

        disk = diskcache.Cache("diskcache", sqlite_synchronous=2)  # FULL, as ours is.
        disk.set("greeting", "hello")
        calls |= {
            "diskcache set": lambda: disk.set("latest", next(texts)),
            "diskcache get": lambda: require(disk.get("greeting"), "hello"),
            "diskcache incr": lambda: disk.incr("visits"),
        }
    samples, made = time_calls(calls, 1_000)
    require(Cache.get("visits"), made)
    return samples


def sessions():
    own = sessionmaker(create_engine(os.environ["DATABASE_URL"]))

    def get():
        with own() as session:
            require(session.get(Order, 0).status, "open")

    before, _ = time_calls({"Without": get}, 2_000)
    from artisan_py import Queue

    Queue.size()
    return before | time_calls({"booted": get}, 2_000)[0]


def transactions():
    from app.jobs import Nothing

    from artisan_py import DB, Queue

    def plain():
        with DB.transaction() as session:
            session.get(Order, 0).payments += 1
            Nothing.dispatch(0)

    async def awaited():
        async with DB.transaction() as session:
            (await session.get(Order, 0)).payments += 1
            await Nothing.adispatch(0)

    with asyncio.Runner() as runner:
        calls = {"The plain form": plain, "async": lambda: runner.get_loop().run_until_complete(awaited())}
        samples, made = time_calls(calls, 200)
    with DB.transaction() as session:
        require((Queue.size(), session.get(Order, 0).payments), (2 * made, 2 * made))
    return samples


print(json.dumps(globals()[group]()))
