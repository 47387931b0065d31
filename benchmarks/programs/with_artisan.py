"""Our producer. What `bulk` queues arrives in one commit."""

from app import events, jobs
from app.models import Order
from producing import produce
from sqlalchemy import select

from artisan_py import DB, Bus, Queue


def one_by_one(name, numbers):
    job = getattr(jobs, name)
    for number in numbers:
        job.dispatch(number)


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
        Queue.bulk(map(getattr(jobs, name), numbers))


produce(one_by_one, bulk, clear=lambda name, numbers: Queue.clear())
