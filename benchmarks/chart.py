"""The rates beside the peers', as an SVG. It has no background, and its colours read on white and on black."""

from collections.abc import Iterator, Sequence
from html import escape

from benchmarks.contenders import OURS, PEERS
from benchmarks.results import Row

_WIDTH, _MARGIN, _BARS_START, _LONGEST_BAR = 760, 16, 116, 540
_HEADER, _GROUP, _BAR = 44, 72, 16
_OUR_COLOUR, _GREY = "#2f81f7", "#768390"


def charted(rows: Sequence[Row]) -> list[Row]:
    peers = {peer.name for peer in PEERS}
    return [row for row in rows if row.unit == "/s" and row.rival in peers and row.theirs is not None]


def svg(rows: Sequence[Row]) -> str:
    height = _HEADER + _GROUP * len(rows)
    title = "Jobs a second. Longer is better; each pair has its own scale."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="13" fill="{_GREY}">',
        f"<title>{title}</title>",
        f'<text x="{_MARGIN}" y="22">{title}</text>',
        *(line for index, row in enumerate(rows) for line in _pair(row, _HEADER + index * _GROUP)),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _pair(row: Row, top: int) -> Iterator[str]:
    yield (
        f'<text x="{_MARGIN}" y="{top + 10}" font-size="14" font-weight="600">{escape(row.work.replace("`", ""))}'
        f'<tspan dx="10" fill="{_OUR_COLOUR}">{row.ratio:.2f}&#215;</tspan></text>'
    )
    for index, (name, rate, colour) in enumerate(((OURS.name, row.ours, _OUR_COLOUR), (row.rival, row.theirs, _GREY))):
        y, width = top + 18 + index * (_BAR + 4), _LONGEST_BAR * rate / max(row.ours, row.theirs)
        yield f'<text x="{_MARGIN}" y="{y + 13}">{escape(name)}</text>'
        yield f'<rect x="{_BARS_START}" y="{y}" width="{width:.1f}" height="{_BAR}" rx="2" fill="{colour}"/>'
        yield f'<text x="{_BARS_START + width + 8:.1f}" y="{y + 13}">{row.amount(rate)}</text>'
