"""Durations, counted in fixed buckets. Counts from any workers and minutes add up, and still give percentiles."""

import math
import struct
from bisect import bisect, bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

from artisan_py.wording import duration

_SHORTEST, _STEP = 0.0001, 2**0.25
BOUNDS = tuple(_SHORTEST * _STEP**number for number in range(127))
"""From 0.1 ms to over three days. `bisect(BOUNDS, seconds)` is a duration's bucket. Stored counts depend on them."""
BUCKETS = len(BOUNDS) + 1
_BITS = 32


@dataclass(slots=True)
class Histogram:
    packed: int = 0
    """The counts side by side in one integer, the first bucket's lowest. A page adds up thousands, each in one step."""

    @classmethod
    def of(cls, seconds: float, count: int = 1) -> Self:
        return cls(count << _BITS * bisect(BOUNDS, seconds))

    @classmethod
    def of_counts(cls, counts: Iterable[float]) -> Self:
        return cls(sum(int(count) << _BITS * bucket for bucket, count in enumerate(counts) if count))

    @classmethod
    def load(cls, text: str) -> Self:
        first, _, counts = text.partition(":")
        return cls(int(counts, 16) << _BITS * int(first) if text else 0)

    def dump(self) -> str:
        """The first bucket that has a count, and the counts from there on in hexadecimal."""
        first, counts = self._trimmed()
        return f"{first}:{counts:x}"

    def add(self, other: "Histogram") -> Self:
        self.packed += other.packed
        return self

    def percentile(self, percent: float) -> float | None:
        """The middle of its bucket, and so right to within about 9%."""
        if not self.packed:
            return None
        first, counts = self._trimmed()
        buckets = math.ceil(counts.bit_length() / _BITS)
        so_far = list(accumulate(struct.unpack(f"<{buckets}I", counts.to_bytes(buckets * _BITS // 8, "little"))))
        return _SHORTEST * math.pow(_STEP, first + bisect_left(so_far, so_far[-1] * percent / 100) - 0.5)

    def _trimmed(self) -> tuple[int, int]:
        first = max((self.packed & -self.packed).bit_length() - 1, 0) // _BITS
        return first, self.packed >> _BITS * first


def roughly(percentile: float | None) -> str:
    """With no more digits than a bucket can tell."""
    if percentile is not None and percentile < _SHORTEST:
        return f"< {_SHORTEST * 1000:g} ms"
    return duration(percentile and float(f"{percentile:.2g}"))
