"""Reading the query of a page's address."""

import json
import math
import re

from starlette.exceptions import HTTPException
from starlette.requests import Request

from artisan_py.model.job import LARGEST_ID
from artisan_py.model.records import storable
from artisan_py.model.states import LISTED
from artisan_py.monitor import Position

_LONGEST_PARAMETER = 1000


def text(request: Request, name: str) -> str:
    given = request.query_params.get(name, "").strip()
    if len(given) > _LONGEST_PARAMETER:
        raise HTTPException(400, f"[{name}] may be at most {_LONGEST_PARAMETER:,} characters long.")
    return storable(given, _LONGEST_PARAMETER)


def choice(request: Request, name: str, choices: list[str]) -> str:
    """The first choice is the default."""
    chosen = text(request, name).lower() or choices[0]
    if chosen not in choices:
        raise HTTPException(400, f"[{name}] must be one of {', '.join(filter(None, choices))}.")
    return chosen


def number(given: str) -> int | None:
    return int(given) if re.fullmatch(r"[0-9]{1,19}", given) else None


def position(request: Request) -> Position | None:
    if not (given := request.query_params.get("after")):
        return None
    try:
        state, queue, time, job_id = json.loads(given)
        if state in LISTED and math.isfinite(time) and 0 <= job_id <= LARGEST_ID:
            return Position(state, storable(str(queue), _LONGEST_PARAMETER), float(time), int(job_id))
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    raise HTTPException(400, "The link to this page is damaged. Start again from the first page.")
