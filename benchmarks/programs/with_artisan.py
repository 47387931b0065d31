"""Our producer: `ACTION COUNT JOB`."""

import sys

from app import jobs
from producing import produce

from artisan_py import Queue

job = getattr(jobs, sys.argv[3])


def one_by_one(numbers):
    for number in numbers:
        job.dispatch(number)


produce(one_by_one, lambda numbers: Queue.bulk(job(number) for number in numbers))
