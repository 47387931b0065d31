"""Our producer. What `bulk` queues arrives in one commit."""

import itertools
from importlib import import_module

from app import events, jobs
from app.models import Order
from producing import produce
from sqlalchemy import select

from artisan_py import DB, Bus, Queue

_waiters = itertools.count()


def find(name):
    return getattr(jobs if hasattr(jobs, name) else import_module("app.resuming"), name)


def one_by_one(name, numbers):
    dispatch = arrive if name == "Arrived" else find(name).dispatch
    for number in numbers:
        dispatch(number)


def arrive(place):
    """Each call is for another of the waiting jobs."""
    find("Arrived").dispatch(next(_waiters), place)


def bulk(name, numbers):
    plain = jobs.AsyncNothing if name.startswith("Async") else jobs.Nothing
    if name.endswith("OrderPaid"):
        with DB.transaction() as session:
            for order in session.scalars(select(Order).order_by(Order.id)).all():
                getattr(events, name).dispatch(order)
    elif name.endswith("Batch"):
        Bus.batch(map(plain, numbers)).dispatch()
    elif name.endswith("Chains"):
        with DB.transaction():
            for first in numbers[::5]:
                Bus.chain([plain(number) for number in range(first, first + 5)]).dispatch()
    else:
        Queue.bulk(map(find(name), numbers))


produce(one_by_one, bulk, clear=lambda name, numbers: Queue.clear())
