"""What all producers share, so that every side is timed by the same code.

A producer stays up. It reads lines of `ACTION COUNT JOB`, and answers each with a line of JSON.
"""

import json
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator

Send = Callable[[str, Iterable[int]], object]


def produce(one_by_one: Send, bulk: Send, **others: Send) -> None:
    for action, count, job in map(str.split, sys.stdin):
        answer, numbers = None, range(int(count))
        if action == "paced":
            answer = []
            one_by_one(job, _paced(numbers, answer))
        elif send := {"one-by-one": one_by_one, "bulk": bulk}.get(action):
            send(job, numbers[:1])  # Connecting and lazy imports are start-up.
            started = time.perf_counter()
            send(job, numbers[1:])
            answer = len(numbers[1:]) / (time.perf_counter() - started)
        else:
            {"fill": bulk, **others}[action](job, numbers)
        print(json.dumps(answer), flush=True)


def _paced(numbers: range, sent_at: list[float]) -> Iterator[int]:
    """Uneven gaps, the same for every side, so that no poller falls into step with them."""
    gaps = random.Random(0)
    for number in numbers:
        time.sleep(gaps.uniform(0.1, 0.25))
        sent_at.append(time.monotonic())
        yield number
