"""How much one statement about chains and batches may touch, however large they are."""

from collections.abc import Iterable
from typing import Any

ROWS = 500
BYTES = 1 << 20


def fitting(sized: Iterable[Any], most: int) -> list[Any]:
    """Of (key, size) pairs, the first keys whose sizes fill `most`. One that is larger by itself is taken too."""
    keys = []
    for key, size in sized:
        keys.append(key)
        if (most := most - size) <= 0:
            break
    return keys
