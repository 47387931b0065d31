"""From the text that a listing shows, such as `order=Order(4711)`, to the text that a payload holds."""

import json
import re
from collections.abc import Callable, Iterator

from sqlalchemy import ColumnElement, and_, or_

_TERM = re.compile(
    r"""(?P<model>\w+)\((?P<key>[^()=]+)(?:(?P<closed>\))|$)
    | (?P<field>\w+)=(?P<number>-?\d[\d.]*)?
    | (?P<enum>[A-Z]\w*)\.(?P<member>\w+)
    | (?P<word>\w+)""",
    re.VERBOSE,
)
_MOST_TERMS = 20


def in_payload(text: str, holds: Callable[[str], ColumnElement[bool]]) -> ColumnElement[bool]:
    """`holds` tests for a piece of text in a payload, which is compact JSON in ASCII."""
    ways = list(map(holds, sorted(_spellings(text))))
    terms = list(_TERM.finditer(text))[:_MOST_TERMS]
    if any(not term["word"] for term in terms):
        ways.append(and_(*(or_(*map(holds, _ways_of(term))) for term in terms), *map(holds, _keys(terms))))
    # Every way has the text's words in it. Looking for the rarest first spares nearly all rows the other tests.
    words = sorted(re.findall("[A-Za-z0-9]+", text[: terms[-1].end()] if terms else ""), key=_rarity)
    return holds(words[-1]) & or_(*ways) if words and len(ways) > 1 else or_(*ways)


def escaped(text: str) -> str:
    return json.dumps(text)[1:-1]


def _rarity(word: str) -> tuple[bool, int]:
    return not word.isalpha(), len(word)


def _spellings(text: str) -> set[str]:
    """As part of a string, or as JSON with spaces."""
    spellings = {text, escaped(text)}
    if not text.isascii():  # No database can ignore the case of a letter that is stored as an escape.
        spellings |= {escaped(form) for form in (text.lower(), text.capitalize(), text.title(), text.upper())}
    pieces = re.split(r'(?<!\\)"', re.sub(r"[^\x00-\x7f]+", lambda match: escaped(match[0]), text))
    # The text may begin inside a string or outside one.
    for outside in (0, 1):
        compact = pieces.copy()
        compact[outside::2] = [re.sub(r"\s*([][{}:,])\s*", r"\1", piece) for piece in pieces[outside::2]]
        spellings.add('"'.join(compact))
    return spellings


def _ways_of(term: re.Match[str]) -> list[str]:
    """How it is stored, and how it stands in a record that was abridged."""
    if term["model"]:
        numbers = term["key"].replace(" ", "") + "]" * bool(term["closed"]) if _is_numeric(term) else ""
        return [f'{escaped(term["model"])}","key":[{numbers}', escaped(term[0])]
    if term["field"]:
        return [f'{escaped(term["field"])}":{term["number"] or ""}']
    if term["enum"]:
        return [f'{escaped(term["enum"])}","value":"{escaped(term["member"])}', escaped(term[0])]
    return [escaped(term[0])]


def _keys(terms: list[re.Match[str]]) -> Iterator[str]:
    """The parts of keys that are not plain numbers. Each type is stored in its own way."""
    for term in terms:
        if term["model"] and not _is_numeric(term):
            yield from (escaped(part.strip()) for part in term["key"].split(",")[:_MOST_TERMS])


def _is_numeric(term: re.Match[str]) -> bool:
    return bool(re.fullmatch(r"[0-9, ]+", term["key"]))
