"""The command line that all producers share, `ACTION COUNT`, so that every side is timed by the same code."""

import json
import random
import sys
import time
from collections.abc import Callable, Iterable, Iterator

Send = Callable[[Iterable[int]], object]


def produce(one_by_one: Send, bulk: Send) -> None:
    action, count = sys.argv[1], int(sys.argv[2])
    if action == "fill":
        bulk(range(count))
    elif action == "paced":
        sent_at: list[float] = []
        one_by_one(_paced(count, sent_at))
        print(json.dumps(sent_at))
    else:
        send = {"one-by-one": one_by_one, "bulk": bulk}[action]
        send(range(1))  # Connecting and lazy imports are start-up.
        started = time.perf_counter()
        send(range(1, count))
        print((count - 1) / (time.perf_counter() - started))


def _paced(count: int, sent_at: list[float]) -> Iterator[int]:
    """Uneven gaps, the same for every side, so that no poller falls into step with them."""
    gaps = random.Random(0)
    for number in range(count):
        time.sleep(gaps.uniform(0.1, 0.25))
        sent_at.append(time.monotonic())
        yield number
