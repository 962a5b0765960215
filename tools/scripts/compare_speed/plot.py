"""Results as one SVG plot. It has no background, and its colours read on white and on black."""

import math
from html import escape
from itertools import cycle
from statistics import median

from .processes import Failure
from .results import GENERATION, PROMPT, Results
from .summary import Comparison, compare, figure

INK = "#757d87"
OUR_COLOUR = "#2f81f7"
PEER_COLOURS = "#d9730d", "#2da44e"
PANELS = {PROMPT: "Prompt", GENERATION: "Generation"}

# In pixels.
MARGIN = 12
LETTER = 7.4  # a generous average width
AXIS = 440
VALUE_ROOM, RATIO_ROOM = 50, 50
BAR, BAR_GAP, GROUP_GAP = 15, 2, 14
GROUP = 2 * BAR + BAR_GAP + GROUP_GAP


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    """`y` is the middle of the line."""
    place = f'x="{x:.1f}" y="{y + 4.5:.1f}" text-anchor="{anchor}"'
    return f"<text {place} {style}>{escape(words)}</text>"


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}" fill-opacity="0.55"/>'


def ticks(largest: float) -> list[float]:
    """Round numbers from 0 to `largest` or a little more, in at most six steps."""
    power = 10.0 ** math.floor(math.log10(largest / 6))
    step = next(power * factor for factor in (1, 2, 5, 10) if largest <= 6 * power * factor)
    return [step * index for index in range(math.ceil(largest / step) + 1)]


def bar(left: float, top: float, scale: float, values: list[float], colour: str) -> list[str]:
    low, high, middle = left + scale * min(values), left + scale * max(values), top + BAR / 2
    whisker = f"M{low:.1f} {middle - 4}v8m0 -4H{high:.1f}m0 -4v8"
    return [
        box(left, top, scale * median(values), BAR, colour),
        f'<path d="{whisker}" fill="none" stroke="{colour}" stroke-width="1.5"/>',
        text(high + 6, middle, figure(median(values)), style='font-size="12"'),
    ]


def panel(
    rows: list[Comparison], left: float, top: float, colours: dict[str, str]
) -> tuple[list[str], float]:
    """Its shapes, and where it ends."""
    marks = ticks(max(value for row in rows for value in row.ours + row.peer))
    scale, right = AXIS / marks[-1], left + AXIS + VALUE_ROOM + RATIO_ROOM
    bold = 'font-weight="bold"'
    shapes = [
        text(left, top, f"{PANELS[rows[0].measure]}, tokens/s", style=bold),
        text(right, top, "Ratio", "end", bold),
    ]
    top += GROUP_GAP
    bottom = top + GROUP * len(rows)
    for mark in marks:
        x = left + scale * mark
        line = f'd="M{x:.1f} {top}V{bottom}" stroke-opacity="{0.22 if mark else 1}"'
        shapes.append(f'<path {line} stroke="{INK}"/>')
        shapes.append(text(x, bottom + 10, f"{mark:g}", "middle", 'font-size="11"'))
    for index, row in enumerate(rows):
        middle = top + GROUP * (index + 0.5)
        shapes.append(text(left - 8, middle, row.case, "end"))
        shapes += bar(left, middle - BAR - BAR_GAP / 2, scale, row.ours, OUR_COLOUR)
        shapes += bar(left, middle + BAR_GAP / 2, scale, row.peer, colours[row.results.peer])
        shapes.append(text(right, middle, f"{row.ratio:.2f}×", "end", bold))
    return shapes, bottom + 20


def legend(left: float, y: float, colours: dict[str, str]) -> list[str]:
    shapes = []
    for name, colour in {"Tandem": OUR_COLOUR, **colours}.items():
        shapes += [box(left, y - 6, 12, 12, colour), text(left + 18, y, name)]
        left += 38 + LETTER * len(name)
    return shapes


def svg(files: list[Results]) -> str:
    rows = [each for results in files for each in compare(results) if each.measure in PANELS]
    if not rows:
        raise Failure("these results have no prompt or generation speed to plot")
    colours = dict(zip(dict.fromkeys(row.results.peer for row in rows), cycle(PEER_COLOURS)))
    left = MARGIN + 8 + LETTER * max(len(row.case) for row in rows)
    y: float = MARGIN + 6
    shapes = legend(left, y, colours)
    for measure in PANELS:
        if own := [row for row in rows if row.measure == measure]:
            drawn, y = panel(own, left, y + 28, colours)
            shapes += drawn
    note = "Bars are medians and whiskers the range. The peer has its best flags."
    shapes.append(text(left, y + 14, note, style='font-size="11"'))
    width, height = round(left + AXIS + VALUE_ROOM + RATIO_ROOM + MARGIN), round(y + 20 + MARGIN)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
        f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    title = f"<title>Tokens a second of Tandem and {escape(' and '.join(colours))}</title>"
    return "\n".join([opening, title, *shapes, "</svg>", ""])
