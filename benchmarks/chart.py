"""The real job's rates, as an SVG. It has no background, and its colours read on white and on black."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.contenders import OURS
from benchmarks.results import Row

_WIDTH, _MARGIN, _BARS_START, _LONGEST_BAR = 760, 16, 250, 420
_HEADER, _TITLE, _BAR, _STEP, _GAP = 40, 22, 16, 22, 12
_OUR_COLOUR, _GREY = "#2f81f7", "#768390"


def svg(rows: Sequence[Row]) -> str:
    """Each row's work reads `DATABASE, JOB, HOW`. A database's bars are ours, then the rivals'."""
    groups: dict[str, dict[str, float]] = {}
    for row in rows:
        database, _, how = row.work.split(", ", 2)
        groups.setdefault(database, {})[f"{OURS.name}, {how}"] = row.ours
    for row in rows:
        groups[row.work.partition(",")[0]][row.rival] = row.theirs
    fastest = max(max(rates.values()) for rates in groups.values())
    title = "Jobs a second, where each loads a model and changes it. Longer is better."
    lines, top = [f"<title>{title}</title>", f'<text x="{_MARGIN}" y="22">{title}</text>'], _HEADER
    for database, rates in groups.items():
        lines += _group(database, rates, top, fastest)
        top += _TITLE + _STEP * len(rates) + _GAP
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{top}" viewBox="0 0 {_WIDTH} {top}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{_GREY}">'
    )
    return "\n".join([opening, *lines, "</svg>\n"])


def _group(database: str, rates: dict[str, float], top: int, fastest: float) -> Iterator[str]:
    yield f'<text x="{_MARGIN}" y="{top + 12}" font-size="14" font-weight="600">{database}</text>'
    for index, (name, rate) in enumerate(rates.items()):
        y, width = top + _TITLE + index * _STEP, _LONGEST_BAR * rate / fastest
        colour = _OUR_COLOUR if name.startswith(OURS.name) else _GREY
        yield f'<text x="{_MARGIN}" y="{y + 13}">{escape(name)}</text>'
        yield f'<rect x="{_BARS_START}" y="{y}" width="{width:.1f}" height="{_BAR}" rx="2" fill="{colour}"/>'
        yield f'<text x="{_BARS_START + width + 8:.1f}" y="{y + 13}">{rate:,.0f}/s</text>'
