"""Durations, counted in fixed buckets. Counts from any workers and minutes add up, and still give percentiles."""

import json
import math
from bisect import bisect
from collections.abc import Mapping
from typing import Self

from artisan_py.wording import duration

_SHORTEST, _STEP = 0.0001, 2**0.25
BOUNDS = tuple(_SHORTEST * _STEP**number for number in range(127))
"""From 0.1 ms to over three days. `bisect(BOUNDS, seconds)` is a duration's bucket. Stored counts depend on them."""
BUCKETS = len(BOUNDS) + 1


class Histogram(dict[str, int]):
    """The count of each bucket that has any, under its number. As text, so that stored JSON needs no converting."""

    @classmethod
    def of(cls, seconds: float, count: int = 1) -> Self:
        return cls({str(bisect(BOUNDS, seconds)): count})

    @classmethod
    def load(cls, text: str) -> Self:
        return cls(json.loads(text))

    def dump(self) -> str:
        return json.dumps(self, separators=(",", ":"))

    def add(self, other: Mapping[str, int]) -> Self:
        known = self.get
        for bucket, count in other.items():
            self[bucket] = known(bucket, 0) + count
        return self

    def percentile(self, percent: float) -> float | None:
        """The middle of its bucket, and so right to within 9%."""
        left = sum(self.values()) * percent / 100
        for bucket in sorted(self, key=int):
            if (left := left - self[bucket]) <= 0:
                return _SHORTEST * math.pow(_STEP, int(bucket) - 0.5)
        return None


def roughly(percentile: float | None) -> str:
    """With no more digits than a bucket can tell."""
    if percentile is not None and percentile < _SHORTEST:
        return f"< {_SHORTEST * 1000:g} ms"
    return duration(percentile and float(f"{percentile:.2g}"))
