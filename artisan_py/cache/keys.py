"""Keys of any length and content, as text that every store can index."""

import hashlib

from artisan_py.errors import CacheError

_DIGEST = "sha256:"
_LONGEST_PLAIN_KEY = 200


def stored_key(key: object) -> str:
    if not isinstance(key, str):
        raise CacheError(f"A cache key or a lock's name must be text, not {type(key).__name__}.")
    if len(key) <= _LONGEST_PLAIN_KEY and key.isascii() and key.isprintable() and not key.startswith(_DIGEST):
        return str.__str__(key)  # a driver would store an enum's member by its name
    return _DIGEST + hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()


def shown(key: object) -> str:
    text = repr(key)
    return text if len(text) <= 80 else text[:77] + "..."
