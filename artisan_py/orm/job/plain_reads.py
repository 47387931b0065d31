"""Which statements surely write nothing. It matters only once their connection is dead, and cannot be asked."""

import functools
import re

_OPENING = re.compile(r"[\s(]*(select|with|set|show|savepoint|release|rollback)\b", re.IGNORECASE)
_WRITING = re.compile(r"\b(insert|delete|merge|into|(?<!for )(?<!key )update)\b|;\s*\S|/\*|--", re.IGNORECASE)
_BEFORE_A_BRACKET = re.compile(r'(\.?)\s*"?([\w$]+)"?\s*\(')
_HARMLESS = re.compile(
    "select|from|join|lateral|on|using|where|and|or|not|in|exists|any|all|as|by|having|over|filter|values|union|except"
    "|intersect|distinct|case|when|then|else|cast|extract|coalesce|nullif|greatest|least|count|sum|min|max|avg|round"
    "|lower|upper|length|concat|now|date_trunc|array_agg|string_agg|row_number|rank|set_config|pg_backend_pid|pg_sleep",
    re.IGNORECASE,
)


@functools.lru_cache(maxsize=1000)
def is_plain_read(statement: str) -> bool:
    """Any function that is not named here may write."""
    if not _OPENING.match(statement) or _WRITING.search(statement):
        return False
    return all(not schema and _HARMLESS.fullmatch(name) for schema, name in _BEFORE_A_BRACKET.findall(statement))
