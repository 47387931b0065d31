"""What a job or a step returned, as it is stored."""

import json
from contextlib import suppress
from typing import NamedTuple

from artisan_py.model import records


class Returned(NamedTuple):
    encrypted: bool
    value: str
    """A payload."""
    error: str | None = None
    """Why it could not be stored."""
    not_kept: str | None = None
    """Why history does without it."""

    def dump(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value is not None})

    @classmethod
    def load(cls, text: str) -> "Returned":
        return records.load(cls, text)

    @classmethod
    def for_showing(cls, text: str | None) -> "Returned":
        """A page must open even if this is corrupt."""
        with suppress(*records.UNREADABLE):
            return cls.load(text or "")
        return NOTHING


NOTHING = Returned(False, "null")
